"""Plans `adopt --undo`: the recorded runs, from the last to the first."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from quasard.config import edit, fields, layout, loops
from quasard.config.fields import Entry
from quasard.config.spec import EntryError
from quasard.ctl.adopt import convert, files, records
from quasard.ctl.adopt.dialects import DIALECTS
from quasard.ctl.adopt.files import CannotEdit, ClientEntry, ClientFile
from quasard.ctl.adopt.forward import field_changes
from quasard.ctl.adopt.plan import Plan, Write
from quasard.ctl.editing import editable, read_editable
from quasard.host.paths import Places


def plan(places: Places, clients: Sequence[str]) -> Plan:
    return _Planner(places).plan(clients)


def _with_later_env(
    launch: dict[str, Any], listed: ClientEntry, moved: records.MovedEntry
) -> dict[str, Any]:
    """Keeps the variables that the user has set on the bridge's entry since."""
    present, written = listed.found.raw.get("env"), moved.written.get("env", {})
    if not isinstance(present, dict) or "command" not in launch:
        return launch
    later = {name: value for name, value in present.items() if written.get(name) != value}
    return launch | {"env": (launch.get("env") or {}) | later} if later else launch


class _Planner:
    """Owns the plan of one `adopt --undo` while the recorded runs are reversed."""

    def __init__(self, places: Places) -> None:
        self._store = records.Store(places)
        self._ours = read_editable(places.config)
        self._plan = Plan()
        self._writes: dict[str, Write] = {}
        self._updated: set[str] = set()  # Files that get values from ours.
        # Servers to keep in our file, since they have settings that no client gets back.
        self._kept: set[str] = set()

    def plan(self, clients: Sequence[str]) -> Plan:
        record = self._store.read()
        for run in reversed(record.runs):
            run.theirs = [
                edited
                for edited in run.theirs
                if (clients and edited.client not in clients) or not self._restore(edited)
            ]
        self._plan.writes += self._writes.values()
        for path in sorted(self._updated):
            self._plan.keep_private(self._writes[path], [self._ours.path])
        self._remove_unused_servers(record.runs)
        record.runs = [run for run in record.runs if run.theirs or run.added]
        self._plan.record = record
        return self._plan

    def _restore(self, edited: records.EditedFile) -> bool:
        """Whether nothing is left to undo in that file."""
        if not os.path.exists(edited.path):
            self._kept.update(moved.server for moved in edited.moved)
            return True
        dialect = DIALECTS[edited.client]
        try:
            if reason := files.why_not_editable(edited.path):
                raise CannotEdit(reason)
            if write := self._writes.get(edited.path):
                file = files.parse(dialect, edited.path, write.after)
            else:
                file = files.read(dialect, edited.path)
            after = self._restored(file, edited)
        except CannotEdit as reason:
            self._plan.errors.append(f"{edited.path} was left alone: {reason}")
            return False
        if after != file.data:
            self._writes.setdefault(file.path, Write(file.path, file.data, after)).after = after
        return True

    def _restored(self, file: ClientFile, edited: records.EditedFile) -> bytes:
        moves = {(moved.project, moved.name): moved for moved in edited.moved}
        by_server = {moved.server: moved for moved in edited.moved}
        changes: dict[layout.Path, Any] = {}
        lines, updated, unclaimed = [], False, dict(by_server)
        for listed in file.entries():
            # Match an entry by its server, since the entry may have been renamed or copied.
            server = self._server_of(listed)
            if server is None or server not in by_server:
                continue
            moved = moves.get((listed.project, listed.found.name), by_server[server])
            moved = moved if moved.server == server else by_server[server]
            unclaimed.pop(server, None)
            launch, remark = self._launch(file, moved)
            updated |= launch != moved.original
            changes |= field_changes(file, listed, _with_later_env(launch, listed, moved))
            lines.append(f"  {listed.label} is put back{remark}")
        self._kept.update(unclaimed)
        if not lines:
            return file.data
        earlier = None if updated else self._store.before(edited, file.data)
        after = file.edited(changes) if earlier is None else earlier
        self._plan.lines += [f"{file.dialect.title}: {file.path}", *lines]
        if updated:
            self._updated.add(file.path)
        return after

    def _server_of(self, listed: ClientEntry) -> str | None:
        raw = listed.found.raw
        bridge = loops.bridge_arguments(convert.words_of(raw)) if isinstance(raw, dict) else None
        return bridge[1] if bridge and bridge[0] == self._ours.path else None

    def _launch(self, file: ClientFile, moved: records.MovedEntry) -> tuple[dict[str, Any], str]:
        found = self._ours.entries.get(moved.server)
        if found is None:
            return moved.original, " as it was"
        try:
            if found.problem:
                raise EntryError(found.problem)
            present: Entry = fields.normalize(found.raw, lambda _: None)
            now = {name: present[name] for name in convert.LAUNCH if present.get(name)}
            launch = convert.to_client(file.dialect, moved.original, moved.carried, now)
        except EntryError as reason:
            self._kept.add(moved.server)
            return moved.original, f" as it was, without its later changes: {reason}"
        remark = "" if launch == moved.original else " with its present values"
        if present.get("disabled") or any(present.get(name) for name in convert.POLICY[:2]):
            self._kept.add(moved.server)
            remark += "; it is off or filtered in Quasar, and will not be in the client"
        return launch, remark

    def _remove_unused_servers(self, runs: list[records.Run]) -> None:
        """Takes out of our file the servers that `adopt` added and no client connects to now."""
        used = {moved.server for run in runs for edited in run.theirs for moved in edited.moved}
        if self._ours.on_disk is None or files.why_not_editable(self._ours.path):
            self._kept.update(self._ours.entries)
        ours = self._ours
        lines: list[str] = []
        for run in reversed(runs):
            spare = [name for name in run.added if name not in used and name in ours.entries]
            gone = [name for name in spare if name not in self._kept]
            earlier = self._store.before(run.ours, ours.data) if gone == run.added else None
            data = earlier or ours.edited({ours.entries[name].path: edit.REMOVE for name in gone})
            if gone or (earlier and not run.theirs and not self._kept):
                ours = editable(ours.path, data)
            lines += (f"  {'keep' if name in self._kept else 'remove'} {name}" for name in spare)
            run.added = [name for name in run.added if name in used]
        if ours.data != self._ours.data:
            self._plan.writes.append(Write(ours.path, self._ours.on_disk, ours.data))
        if lines:
            self._plan.lines += [f"Quasar: {ours.path}", *lines]
