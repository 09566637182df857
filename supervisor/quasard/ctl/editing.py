"""Reads and locks the config file for the commands that edit it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from attrs import field, frozen

from quasard.config import edit, jsonc, layout, load
from quasard.config.spec import EntryError
from quasard.ctl.failure import Failure
from quasard.host import lock
from quasard.host.paths import Places

_LOCK_TIMEOUT_SECONDS = 30


@frozen
class Editable:
    """The config file as read for an edit: its bytes, parsed document and entries."""

    path: str
    on_disk: bytes | None = field(repr=False)
    data: bytes = field(repr=False)  # An empty list of servers, if there is no file yet.
    document: dict[str, Any] = field(repr=False)
    entries: dict[str, layout.Found] = field(repr=False)

    def additions(self, entries: dict[str, dict[str, Any]]) -> dict[layout.Path, Any]:
        changes = {}
        for earlier, (name, entry) in enumerate(entries.items()):
            place, needed = layout.insertion_point(self.document, name, earlier)
            changes[place] = needed | entry
        return changes

    def edited(self, changes: edit.Changes) -> bytes:
        data = edit.apply(self.data, changes)
        if len(data) > load.MAX_FILE_BYTES:
            raise Failure(f"{self.path} would pass the limit of 4 MiB; nothing was changed")
        return data


def read_editable(path: str) -> Editable:
    """Raises Failure or ConfigError for a file that is not understood well enough to edit."""
    return editable(path, load.read(path) if os.path.exists(path) else None)


def editable(path: str, on_disk: bytes | None) -> Editable:
    data = edit.EMPTY if on_disk is None else on_disk
    try:
        document = jsonc.parse(jsonc.decode(data)[0])
        entries = layout.entries(document, lambda _: None)
    except (jsonc.Unparsable, EntryError) as error:
        raise Failure(f"{path}: {error}; nothing was changed") from None
    return Editable(path, on_disk, data, document, entries)


@contextmanager
def edit_lock(places: Places) -> Iterator[None]:
    """Serializes concurrent commands, so that none overwrites another's edit."""
    places.prepare()
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while (held := lock.acquire(os.path.join(places.state, "edit.lock"))) is None:
        if time.monotonic() > deadline:
            raise Failure(f"another quasarctl is still editing {places.config}")
        time.sleep(0.01)
    try:
        yield
    finally:
        held.release()
