"""The hook for `quasarctl trace`. Callers test `listeners` first, so that it is free when off."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

Direction = Literal["in", "out"]


class Tap:
    """Owns the list of callbacks that see every message."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[str, str | None, Direction, bytes], None]] = []

    def emit(self, party: str, server: str | None, direction: Direction, line: bytes) -> None:
        for listener in self.listeners:
            listener(party, server, direction, line)
