"""Finds, reads and edits the other clients' files."""

from __future__ import annotations

import glob
import os
import subprocess
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from quasard.config import edit, jsonc, layout
from quasard.config.spec import MIB, EntryError
from quasard.ctl.adopt import toml
from quasard.ctl.adopt.dialects import DIALECTS, Dialect
from quasard.host import trust
from quasard.host.paths import home

MAX_FILE_BYTES = 256 * MIB  # Claude Code keeps its history beside its servers.


class CannotEdit(Exception):
    """A file must be left as it is. The text says why."""


@frozen
class FileLocation:
    """The path of one client's config file."""

    dialect: Dialect
    path: str
    in_project: bool = False


@frozen
class ClientEntry:
    """An entry in a client's file."""

    found: layout.Found
    project: str | None  # The key, where the file has a list for each project.
    off: bool  # Switched off from outside the entry.

    @property
    def place(self) -> layout.Path:
        return (
            self.found.path
            if self.project is None
            else ("projects", self.project, *self.found.path)
        )

    @property
    def label(self) -> str:
        return self.found.name + (f" (in {self.project})" if self.project else "")


@frozen
class ClientFile:
    """One client's config file, as bytes and parsed."""

    dialect: Dialect
    path: str
    data: bytes = field(repr=False)
    document: dict[str, Any] = field(repr=False)

    def entries(self) -> Iterator[ClientEntry]:
        holders: dict[str | None, Any] = {None: self.document}
        if self.dialect.id == "claude-code":
            holders.update(_object(self.document.get("projects")))
        for project, holder in holders.items():
            key = next((key for key in self.dialect.keys if _object(holder).get(key)), None)
            if key is None:
                continue
            try:
                members = list(layout.members(key, holder[key]))
            except EntryError as error:
                raise CannotEdit(str(error)) from None
            off = self._switched_off(holder, [found.name for found in members])
            yield from (ClientEntry(found, project, found.name.lower() in off) for found in members)

    def edited(self, changes: edit.Changes) -> bytes:
        """The new bytes, read back to prove that they hold these changes and no others."""
        data = (toml.apply if self.path.endswith(".toml") else edit.apply)(self.data, changes)
        wanted = edit.changed(self.document, edit.nest(changes))
        if parse(self.dialect, self.path, data).document != wanted:
            raise CannotEdit("its layout cannot be edited safely")
        return data

    def _switched_off(self, holder: dict[str, Any], names: list[str]) -> set[str]:
        off = _names(holder.get("disabledMcpServers"))
        if self.dialect.id == "gemini":
            policy = _object(holder.get("mcp"))
            off |= _names(policy.get("excluded"))
            if allowed := _names(policy.get("allowed")):
                off |= _names(names) - allowed
            path = os.path.join(os.path.dirname(self.path), "mcp-server-enablement.json")
            if os.path.exists(path):
                states = read(self.dialect, path).document
                off |= {name for name in states if _object(states[name]).get("enabled") is False}
        return off


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _names(value: Any) -> set[str]:
    return {str(name).lower() for name in value} if isinstance(value, list) else set()


def locate(clients: Sequence[str], own: str) -> list[FileLocation]:
    """The existing files of the named clients, or else of all, without duplicates or `own`."""
    candidates = []
    for dialect in (DIALECTS[client] for client in clients or DIALECTS):
        for pattern in dialect.user_files:
            candidates += [FileLocation(dialect, path) for path in _matches(pattern)]
        for name in dialect.project_files:
            path = os.path.abspath(name)
            marker_files = [
                os.path.join(os.path.dirname(path), marker) for marker in dialect.marker_files
            ]
            if clients or not marker_files or any(map(os.path.exists, marker_files)):
                candidates.append(FileLocation(dialect, path, in_project=True))
    unique: dict[str, FileLocation] = {}
    for candidate in candidates:
        if os.path.exists(candidate.path):
            unique.setdefault(os.path.realpath(candidate.path), candidate)
    unique.pop(os.path.realpath(own), None)
    return list(unique.values())


def _matches(pattern: str) -> list[str]:
    # Looking in every system's folders is cheap, and also covers WSL and unusual builds.
    variable, _, rest = pattern[1:].partition("}/")
    roots: dict[str, list[str | None]] = {
        "home": [home()],
        "app": [
            os.environ.get("APPDATA"),
            os.environ.get("XDG_CONFIG_HOME"),
            os.path.join(home(), "Library", "Application Support"),
            os.path.join(home(), ".config"),
        ],
    }
    return [
        os.path.abspath(path)
        for root in roots.get(variable, [os.environ.get(variable)])
        if root
        for path in sorted(glob.glob(os.path.join(glob.escape(root), rest)))
    ]


def read(dialect: Dialect, path: str) -> ClientFile:
    try:
        return parse(dialect, path, trust.read(path, MAX_FILE_BYTES))
    except OSError as error:
        raise CannotEdit(f"it cannot be read: {error.strerror}") from None


def parse(dialect: Dialect, path: str, data: bytes) -> ClientFile:
    try:
        text = jsonc.decode(data)[0]
        if not text.lstrip("\ufeff").strip():  # VS Code creates its file empty.
            document = {}
        elif path.endswith(".toml"):
            document = tomllib.loads(text.removeprefix("\ufeff"))
        else:
            document = jsonc.parse(text)
    except (ValueError, RecursionError) as error:
        raise CannotEdit(f"it does not parse: {error}") from None
    if not isinstance(document, dict):
        raise CannotEdit("it does not hold an object")
    if twice := jsonc.repeats(document).keys() & {*dialect.keys, "projects"}:
        raise CannotEdit(f'"{twice.pop()}" stands twice in it')
    return ClientFile(dialect, path, data, document)


def why_not_editable(path: str) -> str | None:
    if is_tracked(path):
        return "git tracks it, so others may use it"
    real = os.path.realpath(path)
    if os.path.exists(real) and not all(
        os.access(p, os.W_OK) for p in (real, os.path.dirname(real))
    ):
        return "it is read-only"
    return None


def is_tracked(path: str) -> bool:
    """True also inside a repository about which git gives no answer."""
    environ = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    for file in {Path(path), Path(path).resolve()}:
        if not file.exists() or not any((folder / ".git").exists() for folder in file.parents):
            continue
        # A repository's settings could otherwise make git start a program of its choosing.
        git = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "-C", str(file.parent)]
        try:
            listing = subprocess.run(
                [*git, "ls-files", "--", file.name], capture_output=True, env=environ, check=True
            )
        except (OSError, subprocess.CalledProcessError):
            return True
        if listing.stdout:
            return True
    return False
