"""A server behind a URL. A second daemon's listener plays it, being the quickest one at hand."""

from __future__ import annotations

from bench import load, usage
from bench.entrants import SERVER, Http, Socket
from bench.results import Metric, Target
from bench.run import Run, running
from bench.sections.payloads import time_message

_TABLE = "A remote server"
P50 = Metric(_TABLE, "One client, p50", "µs")
RATE = Metric(_TABLE, "Calls, 16 clients", "/s")
CPU = Metric(_TABLE, "Daemon CPU a call, 16 clients", "µs")
LARGE = Metric(_TABLE, "7 MB result", "ms")

TARGETS: tuple[Target, ...] = ()


def measure(run: Run) -> None:
    with running(Http()) as far:
        entry = {"url": f"http://127.0.0.1:{far.port}/mcp/{SERVER}", "headers": far.headers}
        with running(Socket({SERVER: entry})) as near:
            for name, entrant in run.interleaved(
                [("straight to it", far), ("through Quasar", near)]
            ):
                with run.attempt(name, P50, RATE, LARGE):
                    clients = [entrant.client() for _ in range(load.CLIENTS)]
                    run.results.add(P50, name, load.typical(clients[0].echo, run.seconds(0.2)))
                    daemon = near.own_processes()
                    before = usage.cpu_seconds(daemon)
                    calls, seconds = load.saturate(clients, run.seconds(0.4))
                    run.results.add(RATE, name, calls / seconds)
                    if entrant is near:
                        run.results.add(CPU, name, (usage.cpu_seconds(daemon) - before) / calls)
                    run.results.add(LARGE, name, time_message(clients[0], "result", 7_000_000))
