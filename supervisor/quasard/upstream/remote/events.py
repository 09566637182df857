"""Cuts a stream of server-sent events into messages, in linear time and bounded memory.

httpx2's own reader decodes payloads to text, and ends the stream at an event that is too large,
which would fail every call on it.
"""

from __future__ import annotations

from typing import NamedTuple

from quasard.wire.codec import BOM
from quasard.wire.framing import EDGE_BYTES, Framer, Oversize

_FIELD_BYTES = len(b"data: ")


class Event(NamedTuple):
    """One server-sent event."""

    kind: bytes
    data: bytes | Oversize
    id: bytes = b""  # Only if it has one of its own.


class EventParser:
    """Owns the parse state and last event id of one stream, across the responses that resume it."""

    def __init__(self, limit: int) -> None:
        self.last_id = b""
        self.retry_seconds: float | None = None
        self._limit = limit
        self.restart()

    def restart(self) -> None:
        """Start on a new response, and discard any event that the last one left unfinished."""
        self._lines = Framer(self._limit + _FIELD_BYTES)
        self._after_return = False
        self._first = True
        self._clear()

    def _clear(self) -> None:
        self._type = b""
        self._id: bytes | None = None
        self._data = bytearray()
        self._oversize: Oversize | None = None

    def feed(self, data: bytes) -> list[Event]:
        """The events that `data` completes. The lines of each are joined by spaces."""
        if not data:
            return []
        if self._after_return:
            data = data.removeprefix(b"\n")
        self._after_return = data.endswith(b"\r")
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        found: list[Event] = []
        for line in self._lines.feed(data):
            if isinstance(line, Oversize):
                if line.head.startswith(b"data:"):
                    self._overflow(line.head[5:], line.tail, line.size - _FIELD_BYTES)
                continue
            if self._first:
                line, self._first = line.removeprefix(BOM), False
            if line != b"\n":
                name, _, value = line[:-1].partition(b":")
                self._field(name, value.removeprefix(b" "))
                continue
            if self._id is not None:
                self.last_id = self._id
            if payload := self._oversize or bytes(self._data).strip():
                found.append(Event(self._type or b"message", payload, self._id or b""))
            self._clear()
        return found

    def _field(self, name: bytes, value: bytes) -> None:
        if name == b"data":
            if self._data or self._oversize:
                value = b" " + value
            if self._oversize or len(self._data) + len(value) > self._limit:
                self._overflow(value, value, len(value))
            else:
                self._data += value
        elif name == b"event":
            self._type = value
        elif name == b"id" and b"\0" not in value:
            self._id = value
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _overflow(self, head: bytes, tail: bytes, size: int) -> None:
        if self._oversize is None:
            kept, self._data = self._data, bytearray()
            front = bytes(kept[:EDGE_BYTES]) + head[:EDGE_BYTES]
            self._oversize = Oversize(front, bytes(kept[-EDGE_BYTES:]), len(kept))
        self._oversize.tail = (self._oversize.tail + tail[-EDGE_BYTES:])[-EDGE_BYTES:]
        self._oversize.size += size
