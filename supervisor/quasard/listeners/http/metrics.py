"""`/metrics`. The counters live in routing, so a daemon that nobody scrapes pays nothing."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import TYPE_CHECKING

import trio
from attrs import frozen

from quasard.host.memory import tree_rss
from quasard.routing.router import Router
from quasard.routing.servers.counters import BUCKET_SECONDS
from quasard.routing.servers.status import ServerStatus

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"


async def scrape(router: Router) -> bytes:
    rows = router.status(router.registry.entries)
    # The import and the walk through the process table would each hold up calls.
    return await trio.to_thread.run_sync(_Snapshot(rows, len(router.clients)).render)


@frozen
class _Snapshot:
    """The values of one scrape, which a worker thread may read."""

    rows: list[ServerStatus]
    clients: int

    def render(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge
        from prometheus_client.core import HistogramMetricFamily as Histogram

        rows = self.rows
        memory = tree_rss(pid for row in rows for pid in row.pids)
        table: list[tuple[type[Counter | Gauge], str, str, list[int]]] = [
            (Counter, "calls", "Requests routed to it", [row.counters.calls for row in rows]),
            (
                Counter,
                "errors",
                "Those that ended in an error",
                [row.counters.errors for row in rows],
            ),
            (
                Counter,
                "restarts",
                "Times that it ended unasked",
                [r.counters.restarts for r in rows],
            ),
            (Gauge, "clients", "Clients that use its processes", [row.clients for row in rows]),
            (Gauge, "open_calls", "Requests that it has now", [row.open_calls for row in rows]),
            (Gauge, "processes", "Its processes", [len(row.pids) for row in rows]),
            (
                Gauge,
                "memory_bytes",
                "Resident memory of its process trees",
                [sum(memory[pid] for pid in row.pids) for row in rows],
            ),
        ]
        for kind, name, meaning, values in table:
            family = kind(f"quasar_server_{name}", meaning, labels=["server"])
            for row, value in zip(rows, values, strict=True):
                family.add_metric([_label(row)], value)
            yield family

        states = Gauge(
            "quasar_server_state", "1 for the state it is in", labels=["server", "state"]
        )
        latency = Histogram("quasar_server_call_seconds", "Time to an answer", labels=["server"])
        bounds = [*map(str, BUCKET_SECONDS), "+Inf"]
        for row in rows:
            states.add_metric([_label(row), row.state], 1)
            buckets = list(zip(bounds, accumulate(row.counters.buckets), strict=True))
            latency.add_metric([_label(row)], buckets, row.counters.seconds)
        yield states
        yield latency
        yield Gauge("quasar_clients", "Clients connected now, by any means", self.clients)


def _label(row: ServerStatus) -> str:
    return row.name.encode(errors="replace").decode()
