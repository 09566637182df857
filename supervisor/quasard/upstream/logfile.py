"""Private, rotated logs that a full disk or a deleted folder cannot turn into a failure."""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Callable

from loguru import logger

from quasard.host.paths import make_private, open_private
from quasard.upstream.masking import Masker

_TAIL_BYTES = 4096
_LONGEST_LINE = 64 * 1024
_COMPLAINT = re.compile(r"error|exception|fatal|cannot|can't|not found|missing|required", re.I)


class RotatedFile:
    """Owns `path` and the older `path.1`, which together stay within the limit."""

    def __init__(self, path: str, limit: Callable[[], int]) -> None:
        self.path = path
        self._limit = limit

    def append(self, data: bytes) -> None:
        half = self._limit() // 2
        data, size = data[-half:], 0
        with contextlib.suppress(OSError):
            try:
                size = os.stat(self.path).st_size
                if size + len(data) > half:
                    os.replace(self.path, self.path + ".1")
            except FileNotFoundError:
                make_private(os.path.dirname(self.path))
            except PermissionError:  # Windows renames no file that a reader has open.
                if size > 2 * half:
                    return
            # Opened each time: 200 quiet servers then hold no descriptors for their logs.
            with open(self.path, "ab", buffering=0, opener=open_private) as file:
                file.write(data)


class StderrTail:
    """Owns the end of one process's stderr. Another process's may be another agent's business."""

    def __init__(self) -> None:
        self._data = b""

    def add(self, lines: bytes) -> None:
        self._data = (self._data + lines + b"\n")[-_TAIL_BYTES:]

    def lines(self) -> list[str]:
        return self._data.decode(errors="replace").splitlines()[-20:]

    def likely_cause(self) -> str:
        """The line that most likely says why the process failed."""
        lines = [line.strip() for line in self.lines() if line.strip()]
        telling = [line for line in lines if _COMPLAINT.search(line) and not line.startswith("at ")]
        return (telling or lines or [""])[-1][:300]


class ServerLog:
    """Owns one server's log, which has its stderr and the daemon's notes, and the log's tail."""

    def __init__(self, name: str, file: RotatedFile) -> None:
        self.name = name
        self.path = file.path
        self.masker = Masker()
        self._batching = False
        self._batch: list[bytes] = []
        self._file = file
        self._latest = StderrTail()

    def stderr(self, tail: StderrTail, held: bytes, data: bytes) -> bytes:
        """Log the whole lines of `held + data`, and return the rest. No data means the end."""
        lines, newline, rest = (held + data).rpartition(b"\n")
        if not data or len(rest) > _LONGEST_LINE + 2 * self.masker.longest:
            # A secret may straddle any cut, so cut only after masking, and keep enough back.
            whole = self.masker.data(lines + newline + rest)
            cut = len(whole) - (self.masker.longest if data else 0)
            lines, rest = whole[:cut], whole[cut:]
        if lines:
            lines = self.masker.data(lines)
            tail.add(lines)
            self._latest = tail
            self._write(lines)
        return rest

    def note(self, text: str) -> None:
        self.note_bytes(text.encode(errors="replace"))

    def note_bytes(self, data: bytes) -> None:
        masked = self.masker.data(data[: _LONGEST_LINE + self.masker.longest])
        cut = _LONGEST_LINE if len(data) <= _LONGEST_LINE else len(masked) - self.masker.longest
        self._write(b"[quasar] " + masked[:cut].rstrip())

    def event(self, text: str, level: str = "INFO") -> None:
        """Something that belongs in the daemon's log too."""
        self.note(text)
        logger.log(level, "{} {}", self.name, self.masker.text(text))

    def tail(self) -> list[str]:
        """The last lines of stderr, from the process that wrote some last."""
        return self._latest.lines()

    def _write(self, lines: bytes) -> None:
        stamp = time.strftime("%Y-%m-%d %H:%M:%S ").encode()
        stamped = stamp + lines.replace(b"\n", b"\n" + stamp) + b"\n"
        if self._batching:
            self._batch.append(stamped)
        else:
            self._file.append(stamped)

    def begin_batch(self) -> None:
        """Keep entries back, so that a flood of them costs one write."""
        self._batching = True

    def end_batch(self) -> int:
        """Write the entries that were kept back, and return how many there were."""
        self._batching, count = False, len(self._batch)
        if count:
            self._file.append(b"".join(self._batch))
            self._batch.clear()
        return count
