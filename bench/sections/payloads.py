"""Large results and large arguments."""

from __future__ import annotations

import contextlib
import statistics
from time import perf_counter

from bench.client import Client
from bench.entrants import QUASAR, Bridge, Direct, Socket
from bench.peers import ANY_PEER
from bench.results import Metric, Target
from bench.run import Run, all_running, running
from bench.server import filler

_MB = 1_000_000
_COMPARED = (1, 16)
_NEAR_THE_LIMIT = 60  # Escaped, it comes to just under 64 MiB.
_METRICS = {
    (kind, size): Metric("Large messages", f"{size} MB {kind}", "ms")
    for size in (*_COMPARED, _NEAR_THE_LIMIT)
    for kind in ("result", "argument")
}
RESULT_16 = _METRICS["result", 16]


def _target(kind: str, size: int, name: str) -> Target:
    metric = _METRICS[kind, size]
    if size in _COMPARED:
        return Target(metric, name, "half of the best peer", 0.5, ANY_PEER)
    rule = "linear: 1.5 × the time a byte at 16 MB"
    return Target(metric, name, rule, 1.5 * size / 16, (name,), measured_as=_METRICS[kind, 16])


TARGETS = tuple(_target(*case, way.name) for case in _METRICS for way in (Socket, Bridge))


def measure(run: Run) -> None:
    with all_running([Direct, *QUASAR, *run.peers]) as entrants, contextlib.ExitStack() as spares:
        for (kind, size), metric in _METRICS.items():
            places = [
                place
                for place, entrant in enumerate(entrants)
                if size in _COMPARED or entrant.name not in ANY_PEER
            ]
            for place in run.interleaved(places, rounds=5 if size == 1 else 3):
                entrant = entrants[place]
                if (metric, entrant.name) in run.results.failures:
                    continue
                with run.attempt(entrant.name, metric, seconds=15):
                    with contextlib.closing(entrant.connect()) as client:
                        seconds = time_message(client.handshake(), kind, size * _MB)
                    run.results.add(metric, entrant.name, seconds)
                    entrant.wait_idle()
                if (metric, entrant.name) in run.results.failures:
                    entrant.close()  # It may have lost its server, and must not fail the next row.
                    entrants[place] = spares.enter_context(running(type(entrant)()))


def time_message(client: Client, kind: str, size: int) -> float:
    """The first is the warm-up, unless it took so long that one would not matter."""
    client.echo()
    times = [_once(client, kind, size)]
    if times[0] < 1:
        times = [_once(client, kind, size) for _ in range(5 if size == _MB else 1)]
    return statistics.median(times)


def _once(client: Client, kind: str, size: int) -> float:
    """From the request's first byte to the reply's last. The client's own JSON is not timed."""
    if kind == "result":
        request, wanted = client.compose_call("produce", size=size), filler(size)
    else:
        request, wanted = client.compose_call("consume", text=filler(size)), str(size)
    start = perf_counter()
    client.link.send(request)
    while True:
        messages = client.link.receive()
        seconds = perf_counter() - start
        if client.take(messages):
            client.expect(wanted)
            return seconds
