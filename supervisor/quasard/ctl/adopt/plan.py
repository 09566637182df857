"""What a command will do, worked out in full before anything is written."""

from __future__ import annotations

import os
import stat

from attrs import Factory, define, field

from quasard.ctl.adopt.records import AdoptionRecord

_SHARED_BITS = stat.S_IRWXG | stat.S_IRWXO


@define
class Write:
    """One planned replacement of a file."""

    path: str
    before: bytes | None = field(repr=False)
    after: bytes = field(repr=False)
    mode: int | None = None  # None: as it is.


@define
class Plan:
    """Owns a command's planned writes, with the lines and errors to show the user."""

    lines: list[str] = Factory(list)
    errors: list[str] = Factory(list)
    writes: list[Write] = Factory(list)  # In an order that leaves every client working.
    record: AdoptionRecord | None = None  # Its new state, if it changes.

    def keep_private(self, write: Write, sources: list[str]) -> None:
        """Tighten the written file's mode to that of the `sources`, whose secrets it receives."""
        if write.before is None:
            return
        status = os.stat(write.path)
        mode = stat.S_IMODE(status.st_mode)
        for source in map(os.stat, sources):
            shared = _SHARED_BITS if source.st_gid == status.st_gid else stat.S_IRWXO
            mode &= stat.S_IRWXU | (source.st_mode & shared)
        if mode != stat.S_IMODE(status.st_mode):
            write.mode = mode
            self.lines.append(f"{write.path} gets mode {mode:o}, as private as its values were.")
