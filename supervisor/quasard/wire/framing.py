"""Cuts a byte stream into lines, in linear time and bounded memory. Standard library only."""

from __future__ import annotations

import json
from io import BytesIO

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

EDGE_BYTES = 4096  # How much is kept of each end of an oversize line.


def message_line(fields: dict[str, Any]) -> bytes:
    """A JSON-RPC message as one line, for clients that cannot afford to import `codec`."""
    return json.dumps({"jsonrpc": "2.0", **fields}).encode() + b"\n"


class Oversize:
    """What is kept of a line past the limit: enough of each end to find its id."""

    def __init__(self, head: bytes, tail: bytes, size: int) -> None:
        self.head = head
        self.tail = tail
        self.size = size


class Framer:
    """Owns the unfinished last line of one stream."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        # BytesIO returns its bytes without a copy, and allocation is most of a long line's cost.
        self._kept = BytesIO()
        self._size = 0
        self._head: bytes | None = None

    def feed(self, data: bytes) -> list[bytes | Oversize]:
        """The lines that `data` completes, each with its newline. The limit does not count it."""
        if not self._size and data[-1:] == b"\n" and len(data) <= self.limit:
            return [*BytesIO(data)]
        lines: list[bytes | Oversize] = []
        start = 0
        while end := data.find(b"\n", start) + 1:
            if self._size or end - start > self.limit:
                self._keep(data[start:end])
                lines.append(self._take())
            else:
                lines.append(data[start:end])
            start = end
        if start < len(data):
            self._keep(data[start:])
        return lines

    def finish(self) -> list[bytes | Oversize]:
        """At end of input: the last line, if it had no newline."""
        return self.feed(b"\n") if self._size else []

    def _keep(self, part: bytes) -> None:
        self._size += self._kept.write(part)
        if self._size > self.limit + 1 or self._head is not None:
            kept, self._kept = self._kept.getvalue(), BytesIO()
            if self._head is None:
                self._head = kept[:EDGE_BYTES]
            self._kept.write(kept[-EDGE_BYTES:])

    def _take(self) -> bytes | Oversize:
        kept = self._kept.getvalue()
        line = kept if self._head is None else Oversize(self._head, kept, self._size - 1)
        self._kept, self._size, self._head = BytesIO(), 0, None
        return line
