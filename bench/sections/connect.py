"""A new client, from nothing to its tool list, with the gateway running."""

from __future__ import annotations

import statistics
from functools import partial

from bench import install, load
from bench.entrants import QUASAR, Bridge, Direct, Entrant, Socket
from bench.peers import ANY_PEER
from bench.results import Metric, Target
from bench.run import Run, all_running
from bench.server import OWN_TOOLS

NEW_CLIENT = Metric("Starting", "New client to its tool list", "ms")
PYTHON = Metric("Starting", 'python -c "import socket, json"', "ms")

TARGETS = (
    Target(NEW_CLIENT, Socket.name, "half of the best peer", 0.5, ANY_PEER),
    Target(NEW_CLIENT, Bridge.name, "1.5 × Python's start", 1.5, (Bridge.name,), 0, PYTHON),
)


def measure(run: Run) -> None:
    bare = [str(install.QUASAR_BIN / "python"), "-c", "import socket, json"]
    with all_running([Direct, *QUASAR, *run.peers]) as entrants:
        for entrant in run.interleaved(entrants):
            with run.attempt(entrant.name, NEW_CLIENT):
                times = [_time_new_client(entrant) for _ in range(7)]
                run.results.add(NEW_CLIENT, entrant.name, statistics.median(times))
            if isinstance(entrant, Bridge):
                start = load.typical(partial(entrant.sandbox.run, bare), 0.1)
                run.results.add(PYTHON, entrant.name, start)


def _time_new_client(entrant: Entrant) -> float:
    seconds = load.time_new_client(entrant.connect, lambda client: client.list_tools(OWN_TOOLS))
    entrant.wait_idle()  # Or this client's leaving would be charged to the next.
    return seconds
