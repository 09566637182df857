"""The daemon's CPU for a call that it translates between the protocol's eras."""

from __future__ import annotations

from bench import load, usage
from bench.client import Client
from bench.entrants import SERVER, Socket
from bench.results import Metric, Target
from bench.run import Run, running
from bench.sandbox import entry

CPU = Metric("Client's era → server's era", "Daemon CPU a call", "µs")
_PLAIN = ("legacy → legacy", "modern → modern")
_TRANSLATED = ("legacy → modern", "modern → legacy")

TARGETS = tuple(Target(CPU, pair, "2 × the cheaper plain call", 2, _PLAIN) for pair in _TRANSLATED)


def measure(run: Run) -> None:
    servers = {SERVER: entry(), "legacy": entry(), "modern": entry(era="modern")}
    with running(Socket(servers)) as quasar:
        daemon = quasar.own_processes()
        for pair in run.interleaved([*_PLAIN, *_TRANSLATED]):
            ours, theirs = pair.split(" → ")
            with run.attempt(pair, CPU):
                clients = [
                    Client(quasar.dial(), f"{theirs}__", modern=ours == "modern").handshake()
                    for _ in range(load.CLIENTS)
                ]
                load.saturate(clients, 0.02)
                before = usage.cpu_seconds(daemon)
                calls, _ = load.saturate(clients, run.seconds(0.3))
                run.results.add(CPU, pair, (usage.cpu_seconds(daemon) - before) / calls)
                for client in clients:
                    client.close()
