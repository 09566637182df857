"""1,000 clients, 200 servers and 10,000 tools, against a tenth of each."""

from __future__ import annotations

import contextlib
from functools import partial
from time import perf_counter

from bench import load, usage
from bench.client import Client
from bench.entrants import SERVER, Socket
from bench.results import Metric, Target
from bench.run import Run
from bench.sandbox import entry
from bench.sections.reload import save

_TOOLS_EACH, _CLIENTS_EACH = 50, 5
_TENTH, _FULL = "100 clients, 20 servers, 1,000 tools", "1,000 clients, 200 servers, 10,000 tools"
_SERVERS = {_TENTH: 20, _FULL: 200}

START = Metric("Scale", "Launch until every server answers", "ms")
START_CPU = Metric("Scale", "Daemon CPU for that launch", "ms")
FIRST_LIST = Metric("Scale", "The merged list, the first time", "ms")
LIST = Metric("Scale", "The merged list again", "ms")
CONNECT = Metric("Scale", "Every client connects and calls", "ms")
CONNECT_CPU = Metric("Scale", "Daemon CPU for those clients", "ms")
CALL_CPU = Metric("Scale", "Daemon CPU a call, all clients calling", "µs")
MEMORY = Metric("Scale", "Daemon's resident memory", "MiB")
STATUS = Metric("Scale", "quasarctl status", "ms")
ONE = Metric("Scale", "A save that changes one server", "ms")
ALL = Metric("Scale", "A save that changes every server", "ms")
ALL_CPU = Metric("Scale", "Daemon CPU for that save", "ms")
_GROWING = (
    *(START, START_CPU, FIRST_LIST, LIST, CONNECT, CONNECT_CPU),
    *(MEMORY, STATUS, ONE, ALL, ALL_CPU),
)

# In proportion is ten times; gaps under 1.5 are within a shared machine's noise.
TARGETS = (
    *(Target(metric, _FULL, "15 × a tenth of the size", 15, (_TENTH,)) for metric in _GROWING),
    Target(CALL_CPU, _FULL, "1.5 × a tenth of the size", 1.5, (_TENTH,)),
)


def measure(run: Run) -> None:
    for label in run.interleaved(list(_SERVERS), rounds=3):
        names = [SERVER, *(f"s{number}" for number in range(1, _SERVERS[label]))]
        with (
            contextlib.closing(Socket(dict.fromkeys(names, entry(tools=_TOOLS_EACH)))) as quasar,
            run.attempt(label, *_GROWING, CALL_CPU, seconds=120),
        ):
            _measure(run, label, quasar)


def _measure(run: Run, label: str, quasar: Socket) -> None:
    def note(metric: Metric, value: float) -> None:
        run.results.add(metric, label, value)

    def wait_for_all(tag: str) -> None:
        for name in quasar.servers:
            probe.prefix = f"{name}__"
            load.until_tagged(probe, tag)

    def connect_all() -> None:
        for name in list(quasar.servers) * _CLIENTS_EACH:
            clients.append(client := quasar.client())
            client.prefix = f"{name}__"
            client.echo()

    clients: list[Client] = []
    start = perf_counter()
    quasar.launch()
    probe = load.retry(quasar.client)
    wait_for_all("")
    note(START, perf_counter() - start)
    daemon = usage.tree(quasar.pid)[:1]
    note(START_CPU, usage.cpu_seconds(daemon))

    for metric in (FIRST_LIST, LIST):
        note(metric, load.timed(partial(probe.list_tools, len(quasar.servers) * _TOOLS_EACH)))
    before = usage.cpu_seconds(daemon)
    note(CONNECT, load.timed(connect_all))
    note(CONNECT_CPU, usage.cpu_seconds(daemon) - before)
    before = usage.cpu_seconds(daemon)
    calls, _ = load.saturate(clients, run.seconds(0.5))
    note(CALL_CPU, (usage.cpu_seconds(daemon) - before) / calls)
    note(MEMORY, usage.resident(daemon))
    note(STATUS, load.timed(lambda: quasar.sandbox.run(quasar.ctl("status"), "ready")))

    note(ONE, save(quasar, clients[0], "one"))
    changed = dict.fromkeys(quasar.servers, entry(tools=_TOOLS_EACH, tag="all"))
    before = usage.cpu_seconds(daemon)
    quasar.sandbox.write(quasar.config, quasar.document(changed))
    note(ALL, load.timed(lambda: wait_for_all("all")))
    note(ALL_CPU, usage.cpu_seconds(daemon) - before)
