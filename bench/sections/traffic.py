"""Other traffic than small calls: progress storms and resource reads."""

from __future__ import annotations

import contextlib
from functools import partial

from bench import load
from bench.client import Client
from bench.entrants import QUASAR, Direct
from bench.errors import WrongReply
from bench.results import Metric, Target
from bench.run import Run, all_running
from bench.server import RESOURCE, RESOURCE_BYTES, filler

_STORMS = {
    steps: Metric("Other traffic", f"A call with {steps:,} progress notices", "ms")
    for steps in (3_000, 30_000)
}
READ = Metric("Other traffic", "Reading a 37 kB resource, p50", "µs")

TARGETS = tuple(
    Target(_STORMS[30_000], way.name, "15 × a tenth as many", 15, (way.name,), 0, _STORMS[3_000])
    for way in QUASAR
)


def measure(run: Run) -> None:
    with all_running([Direct, *QUASAR]) as entrants:
        for entrant in run.interleaved(entrants):
            with (
                run.attempt(entrant.name, *_STORMS.values(), READ),
                contextlib.closing(entrant.connect()) as client,
            ):
                client.handshake().echo()
                for steps, metric in _STORMS.items():
                    run.results.add(metric, entrant.name, load.timed(partial(storm, client, steps)))
                run.results.add(READ, entrant.name, load.typical(partial(_read, client), 0.1))


def storm(client: Client, steps: int) -> None:
    client.progress.clear()
    params = {"name": f"{client.prefix}count", "arguments": {"steps": steps}}
    client.ask("tools/call", params | {"_meta": {"progressToken": "storm"}})
    client.expect("done")
    heard = [(notice["progressToken"], notice["progress"]) for notice in client.progress]
    if heard != [("storm", step) for step in range(steps)]:
        raise WrongReply(f"{len(heard)} of {steps} notices came, or not as they were sent")


def _read(client: Client) -> None:
    client.ask("resources/read", {"uri": RESOURCE})
    if client.wait().get("contents") != [{"uri": RESOURCE, "text": filler(RESOURCE_BYTES)}]:
        raise WrongReply("the resource was changed on its way")
