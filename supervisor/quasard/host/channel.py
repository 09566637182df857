"""The interface between the data path and each platform's sockets and pipes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol


class Channel(Protocol):
    """A two-way byte stream whose reads are pushed to a callback, and whose writes never wait."""

    @property
    def backlog(self) -> int:
        """How many written bytes the system has not taken yet."""

    async def pump(self, receive: Callable[[bytes], None]) -> None:
        """Hand each chunk to `receive` until end of input or `close`. Its errors surface here."""

    def write(self, data: bytes) -> None:
        """Queue `data`. It is dropped if the other end has gone."""

    def rest(self, seconds: float) -> None:
        """Pause reading, so that a peer that floods slows only itself."""

    def hung_up(self) -> bool:
        """After end of input: whether the other end has stopped reading too."""

    async def flush(self) -> None:
        """Wait until the backlog is empty or the other end has gone."""

    def close_output(self) -> bytes:
        """Signal end of input to the other end, and return the backlog that was never sent."""

    def close(self) -> None:
        """Release both directions at once. May be called twice."""
