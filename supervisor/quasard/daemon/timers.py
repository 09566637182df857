"""Routing's timers, on one trio task."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from itertools import count

import trio
from loguru import logger


class Timer:
    """Owns one action until it is due or cancelled."""

    __slots__ = ("action",)

    def __init__(self, action: Callable[[], None]) -> None:
        self.action: Callable[[], None] | None = action

    def cancel(self) -> None:
        self.action = None


class Timers:
    """Owns the heap of timers."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Timer]] = []
        self._order = count()
        self._sleep = trio.CancelScope()
        self._sweep_at = 1024

    def later(self, seconds: float, action: Callable[[], None]) -> Timer:
        if len(self._heap) > self._sweep_at:  # Most deadlines are cancelled long before they come.
            self._heap = [entry for entry in self._heap if entry[2].action is not None]
            heapq.heapify(self._heap)
            self._sweep_at = 2 * len(self._heap) + 1024
        timer, due = Timer(action), trio.current_time() + seconds
        heapq.heappush(self._heap, (due, next(self._order), timer))
        if due < self._sleep.deadline:
            self._sleep.deadline = due
        return timer

    async def run(self) -> None:
        while True:
            self._sleep = trio.CancelScope(deadline=self._heap[0][0] if self._heap else math.inf)
            with self._sleep:
                await trio.sleep_forever()
            now = trio.current_time()
            while self._heap and self._heap[0][0] <= now:
                action = heapq.heappop(self._heap)[2].action
                try:
                    if action is not None:
                        action()
                except Exception:  # noqa: BLE001 - Every other timer still has to fire.
                    logger.exception("a timer hit a bug")
