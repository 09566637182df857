"""From launching a gateway that has never run to the answer of a tool."""

from __future__ import annotations

import contextlib
from time import perf_counter

from bench import load
from bench.entrants import QUASAR, Bridge, Direct, Entrant, Http, Socket
from bench.peers import HUB
from bench.results import Metric, Target
from bench.run import Run

LAUNCH = Metric("Starting", "Launch to first answer", "ms")

TARGETS = tuple(Target(LAUNCH, way.name, "mcp-hub", 1, HUB) for way in (Socket, Bridge, Http))


def measure(run: Run) -> None:
    kinds: list[type[Entrant]] = [Direct, *QUASAR, *run.peers]
    for kind in run.interleaved(kinds):
        with contextlib.closing(kind()) as entrant, run.attempt(kind.name, LAUNCH):
            run.results.add(LAUNCH, kind.name, _first_answer(entrant))


def _first_answer(entrant: Entrant) -> float:
    start = perf_counter()
    if isinstance(entrant, Bridge):  # As under an agent, the bridge starts the daemon.
        entrant.sandbox.callback(entrant.sandbox.run, entrant.ctl("down"))
    else:
        entrant.launch()
    load.retry(lambda: entrant.client().echo())
    return perf_counter() - start
