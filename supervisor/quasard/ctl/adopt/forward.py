"""Plans `import` and `adopt`."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from quasard.config import edit, layout, load
from quasard.config.fields import Entry
from quasard.config.spec import EntryError, Unusable
from quasard.ctl.adopt import convert, files, records, scopes
from quasard.ctl.adopt.files import CannotEdit, ClientEntry, ClientFile, FileLocation
from quasard.ctl.adopt.matching import ServerMatcher
from quasard.ctl.adopt.plan import Plan, Write
from quasard.ctl.editing import read_editable
from quasard.ctl.failure import Failure
from quasard.host.paths import Places, launcher

Environ = Callable[[], Mapping[str, str]]

_LAUNCHERS = ("npx", "bunx", "uvx", "node", "python", "python3")


def plan(places: Places, clients: Sequence[str], environ: Environ, *, rewrite: bool) -> Plan:
    """With `rewrite`, the clients' entries are pointed at the daemon too."""
    return _Planner(places, environ, rewrite).plan(clients)


def field_changes(
    file: ClientFile, listed: ClientEntry, launch: dict[str, Any]
) -> dict[layout.Path, Any]:
    """The changes that give an entry these launch fields and no others."""
    raw = listed.found.raw
    gone = {key: edit.REMOVE for key in raw if key in file.dialect.launch}
    wanted = gone | launch
    return {
        (*listed.place, key): value
        for key, value in wanted.items()
        if key not in raw or raw[key] != value
    }


class _Planner:
    """Owns the plan of one `import` or `adopt` while the clients' files are read."""

    def __init__(self, places: Places, environ: Environ, rewrite: bool) -> None:
        self._places = places
        self._environ = environ
        self._rewrite = rewrite
        self._ours = read_editable(places.config)
        self._matcher = ServerMatcher(self._ours.entries)
        self._connect = [*launcher("quasarctl"), "--config", places.config, "connect"]
        self._plan = Plan()
        self._sources: list[str] = []
        self._edited: list[records.EditedFile] = []

    def plan(self, clients: Sequence[str]) -> Plan:
        for location in files.locate(clients, self._places.config):
            try:
                self._plan_file(location)
            except CannotEdit as reason:
                self._plan.errors.append(f"{location.path} was left alone: {reason}")
        matcher, ours = self._matcher, self._ours
        changes = ours.additions(matcher.added)
        changes |= {(*ours.entries[name].path, "scope"): "client" for name in matcher.rescoped}
        after = ours.edited(changes)
        if changes:
            if why := files.why_not_editable(ours.path):
                raise Failure(f"{ours.path} is not edited: {why}. Name another with --config")
            self._describe_ours()
            write = Write(ours.path, ours.on_disk, after)
            self._plan.keep_private(write, self._sources)
            self._plan.writes.insert(0, write)
        if self._edited:
            record = records.Store(self._places).read()
            own = _edited(ours.path, ours.data, after)
            record.runs.append(
                records.Run(own, list(matcher.added), self._edited, old_scopes=False)
            )
            self._plan.record = record
        return self._plan

    def _plan_file(self, location: FileLocation) -> None:
        file = files.read(location.dialect, location.path)
        listed = [entry for entry in file.entries() if not convert.is_bridge(entry.found.raw)]
        if not listed:
            return
        lines = self._plan.lines
        lines.append(f"{file.dialect.title}: {file.path}")
        if reason := self._why_skip(location):
            lines.append(f"  all stay: {reason}")
            return
        changes: dict[layout.Path, Any] = {}
        moved = []
        before = len(self._matcher.added)
        for entry in listed:
            try:
                moved.append(self._move(file, entry, changes))
            except EntryError as reason:
                lines.append(f"  {entry.label} stays: {reason}")
        if len(self._matcher.added) > before:
            self._sources.append(file.path)
        if self._rewrite and moved:
            after = file.edited(changes)
            self._plan.writes.append(Write(file.path, file.data, after))
            self._edited.append(_edited(file.path, file.data, after, file.dialect.id, moved))

    def _why_skip(self, location: FileLocation) -> str | None:
        if self._rewrite:
            return files.why_not_editable(location.path)
        if location.in_project and files.is_tracked(location.path):
            return "git tracks it, and what comes with a repository is not run unasked"
        return None

    def _move(
        self, file: ClientFile, listed: ClientEntry, changes: dict[layout.Path, Any]
    ) -> records.MovedEntry:
        dialect, name, raw = file.dialect, listed.found.name, listed.found.raw
        if listed.found.problem or listed.off:
            raise EntryError(listed.found.problem or "it is switched off")
        converted = convert.to_quasar(dialect, raw)
        per_agent = scopes.needs_own_scope(
            self._places, dialect, file.path, listed.project, converted.entry
        )
        self._validate(converted.entry | ({"scope": "client"} if per_agent else {}))
        source = (file.path, listed.project)
        server = self._matcher.server_for(
            name,
            dialect.id,
            source,
            converted,
            with_policy=not self._rewrite,
            per_agent=per_agent,
        )
        verb = "will connect to" if self._rewrite else "is"
        self._plan.lines.append(f"  {listed.label} {verb} {server}")

        launch = convert.bridge(dialect, raw, converted.entry, [*self._connect, server])
        changes |= field_changes(file, listed, launch)
        original = {key: value for key, value in raw.items() if key in dialect.launch}
        return records.MovedEntry(name, listed.project, server, original, converted.entry, launch)

    def _validate(self, entry: Entry) -> None:
        """An entry that worked in the client must not turn up as invalid here."""
        text = json.dumps({"mcpServers": {"it": entry}})
        environ = self._environ() if "${" in text else {}
        server = load.interpret(text.encode(), self._places.config, environ).servers["it"]
        if isinstance(server, Unusable):
            raise EntryError(server.reason)

    def _describe_ours(self) -> None:
        lines = self._plan.lines
        lines.append(f"Quasar: {self._ours.path}")
        for name, entry in self._matcher.added.items():
            scope = ", one for each agent" if "scope" in entry else ""
            lines.append(f"  add {name} ({_summary(entry)}){scope}")
        lines += (f"  {name} gets one process for each agent" for name in self._matcher.rescoped)


def _edited(
    path: str,
    before: bytes,
    after: bytes,
    client: str = "",
    moved: Sequence[records.MovedEntry] = (),
) -> records.EditedFile:
    backup = records.backup_name(path, before)
    return records.EditedFile(path, backup, records.digest(after), client, list(moved))


def _summary(entry: Entry) -> str:
    """Enough to recognise a server by. Other arguments, and a URL's path, may be secrets."""
    if "url" in entry:
        try:
            return urlsplit(entry["url"]).hostname or "remote"
        except ValueError:
            return "remote"
    program = os.path.basename(entry["command"])
    first = next((word for word in entry.get("args", ()) if word not in ("-y", "--yes", "-m")), "-")
    runs_another = program.removesuffix(".exe").removesuffix(".cmd") in _LAUNCHERS
    return f"{program} {first}" if runs_another and not first.startswith("-") else program
