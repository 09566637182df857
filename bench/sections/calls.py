"""Small calls: the time of one, and how many pass in a second."""

from __future__ import annotations

import statistics

from bench import load, usage
from bench.entrants import QUASAR, Bridge, Direct, Http, Socket
from bench.peers import HUB, STREAMABLE
from bench.results import Metric, Target
from bench.run import Run, all_running

P50 = Metric("Small calls", "One client, p50", "µs")
P99 = Metric("Small calls", "One client, p99", "µs")
RATE = Metric("Small calls", "Calls, 16 clients", "/s")
CPU = Metric("Small calls", "Gateway CPU a call, 16 clients", "µs")
BRIDGE_CPU = Metric("Small calls", "Bridge CPU a call, 16 clients", "µs")

TARGETS = (
    Target(RATE, Socket.name, "8 × mcp-hub", 8, HUB),
    Target(RATE, Bridge.name, "4.5 × mcp-hub", 4.5, HUB),
    Target(RATE, Http.name, "2 × the best Streamable HTTP peer", 2, STREAMABLE),
    Target(P50, Socket.name, "half of mcp-hub", 0.5, HUB),
    Target(P99, Socket.name, "half of mcp-hub", 0.5, HUB),
    Target(P50, Bridge.name, "half of mcp-hub", 0.5, HUB),
    Target(CPU, Socket.name, "fixed", plus=25e-6),
    Target(CPU, Bridge.name, "fixed", plus=25e-6),
)


def measure(run: Run) -> None:
    add = run.results.add
    with all_running([Direct, *QUASAR, *run.peers]) as entrants:
        clients_of = {}
        for entrant in entrants:
            with run.attempt(entrant.name, P50, P99, RATE, CPU):
                clients = [entrant.client() for _ in range(load.CLIENTS)]
                load.saturate(clients, run.seconds(2))  # Node compiles what runs often.
                clients_of[entrant] = clients
        for entrant, clients in run.interleaved(list(clients_of.items())):
            with run.attempt(entrant.name, P50, P99, RATE, CPU):
                times = load.repeat(clients[0].echo, run.seconds(0.4))
                add(P50, entrant.name, statistics.median(times))
                add(P99, entrant.name, load.p99(times))

                groups = {CPU: entrant.own_processes(), BRIDGE_CPU: entrant.bridges()}
                before = {metric: usage.cpu_seconds(group) for metric, group in groups.items()}
                calls, seconds = load.saturate(clients, run.seconds(0.6))
                add(RATE, entrant.name, calls / seconds)
                for metric, group in groups.items():
                    if group:
                        spent = usage.cpu_seconds(group) - before[metric]
                        add(metric, entrant.name, spent / calls)
