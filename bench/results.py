"""Samples, their medians, and the targets that they are held against. No I/O."""

from __future__ import annotations

import statistics
from collections import defaultdict
from typing import Literal

from attrs import frozen

MIB = 1 << 20
# Samples are in seconds, bytes and fractions; a unit is only how they are shown.
_UNITS = {"µs": 1e6, "ms": 1e3, "s": 1, "MiB": 1 / MIB, "%": 100, "/s": 1, "times": 1}


@frozen
class Metric:
    """One row of the report: its table, title and unit."""

    table: str
    title: str
    unit: str

    @property
    def more_is_better(self) -> bool:
        return self.unit == "/s"

    def number(self, value: float) -> str:
        value *= _UNITS[self.unit]
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    def show(self, value: float) -> str:
        return f"{self.number(value)}{'' if self.unit in ('/s', '%') else ' '}{self.unit}"


class Results:
    """Owns the samples and failures of each metric and entrant."""

    def __init__(self) -> None:
        self.samples: dict[Metric, dict[str, list[float]]] = defaultdict(dict)
        self.failures: dict[tuple[Metric, str], str] = {}

    def add(self, metric: Metric, entrant: str, value: float) -> None:
        self.samples[metric].setdefault(entrant, []).append(value)

    def fail(self, metric: Metric, entrant: str, reason: str) -> None:
        self.samples[metric].setdefault(entrant, [])
        self.failures.setdefault((metric, entrant), reason)

    def median(self, metric: Metric, entrant: str) -> float | None:
        """None if it was not measured, or if any round failed."""
        values = self.samples.get(metric, {}).get(entrant)
        if not values or (metric, entrant) in self.failures:
            return None
        return statistics.median(values)

    def best(self, metric: Metric, entrants: tuple[str, ...]) -> tuple[float, str] | None:
        found = [(m, name) for name in entrants if (m := self.median(metric, name)) is not None]
        return (max if metric.more_is_better else min)(found, default=None)


@frozen
class Target:
    """A bound on a metric: `times` the best figure among the entrants `of`, if any, plus `plus`."""

    metric: Metric
    entrant: str
    rule: str
    times: float = 1
    of: tuple[str, ...] = ()
    plus: float = 0
    measured_as: Metric | None = None  # The metric of `of`, where it is another.

    def bound(self, results: Results) -> float | None:
        if not self.of:
            return self.plus
        best = results.best(self.measured_as or self.metric, self.of)
        return None if best is None else self.times * best[0] + self.plus

    def verdict(self, results: Results) -> Literal["met", "missed", "not compared"]:
        if (self.metric, self.entrant) in results.failures:
            return "missed"
        value, bound = results.median(self.metric, self.entrant), self.bound(results)
        if value is None or bound is None:
            return "not compared"
        within = value >= bound if self.metric.more_is_better else value <= bound
        return "met" if within else "missed"
