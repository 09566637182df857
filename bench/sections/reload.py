"""From a save that changes a server's arguments to the new process's first answer."""

from __future__ import annotations

import json
import random
import time

from bench import load
from bench.client import Client
from bench.entrants import SERVER, Entrant, Socket
from bench.errors import Failed
from bench.peers import HUB, McpHub
from bench.results import Metric, Target
from bench.run import Run, running
from bench.sandbox import entry

FIRST = Metric("Saving the file", "First save to its effect", "ms")
NEXT = Metric("Saving the file", "Next save to its effect", "ms")
HALF = Metric("Saving the file", "Half-written file disturbed a server", "times")

TARGETS = (
    Target(FIRST, Socket.name, "half of mcp-hub", 0.5, HUB),
    Target(NEXT, Socket.name, "half of mcp-hub", 0.5, HUB),
    Target(HALF, Socket.name, "never"),
)


def measure(run: Run) -> None:
    chance = random.Random(0)
    kinds = [Socket, McpHub] if run.with_peers else [Socket]
    disturbed = dict.fromkeys(kinds, 0)
    # A new gateway for each round, since Quasar looks more often for a while after a save.
    for number, kind in enumerate(run.interleaved(kinds, rounds=7)):
        with running(kind()) as entrant, run.attempt(kind.name, FIRST, NEXT, HALF):
            client = entrant.client()
            for metric in (FIRST, NEXT):
                time.sleep(0.3 + chance.random() / 5)  # Out of step with any polling.
                run.results.add(metric, kind.name, save(entrant, client, metric.title))
            if number < len(kinds):
                disturbed[kind] += _save_slowly(entrant, client)
    for kind, count in disturbed.items():
        run.results.add(HALF, kind.name, count)


def save(entrant: Entrant, client: Client, tag: str) -> float:
    document = entrant.document({**entrant.servers, SERVER: entry(tag=tag)})
    entrant.sandbox.write(entrant.config, document)
    return load.timed(lambda: load.until_tagged(client, tag))


def _save_slowly(entrant: Entrant, client: Client) -> int:
    """Writes in place, and stalls with the file empty, half done, and one byte short."""
    text = json.dumps(entrant.document({SERVER: entry(tag="whole")}))
    half, before, disturbed = len(text) // 2, client.identify(), 0
    with entrant.config.open("w") as file:
        for piece in ("", text[:half], text[half:-1]):
            file.write(piece)
            file.flush()
            time.sleep(0.5)
            try:
                disturbed += client.identify() != before
            except Failed:
                disturbed += 1
        file.write(text[-1])
    load.until_tagged(client, "whole")
    return disturbed
