"""Changes values in JSON with comments, and leaves every other character as it was."""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from quasard.config import jsonc
from quasard.config.layout import Path
from quasard.host.paths import write_private

REMOVE: Any = object()
EMPTY = b'{\n  "mcpServers": {}\n}\n'

Changes = Mapping[Path, Any]  # The new value for each place, or REMOVE.
_Splice = tuple[int, int, str]

_SPACE = re.compile(r"\s*")
_LINE_END = re.compile(r"[ \t]*[\r\n]")
_FIRST_INDENT = re.compile(r'\n([ \t]+)"')
_scan = json.JSONDecoder().raw_decode


class Nested(dict[str | int, Any]):
    """Changes to make inside a value. A plain dict would replace the value instead."""


def nest(changes: Changes) -> Nested:
    root = Nested()
    for (*parents, last), value in changes.items():
        level = root
        for key in parents:
            level = level.setdefault(key, Nested())
        level[last] = value
    return root


def changed(value: Any, change: Any) -> Any:
    """What a parsed value becomes. Objects are made where they are missing."""
    if not isinstance(change, Nested):
        return change
    old = dict(enumerate(value)) if isinstance(value, list) else value or {}
    new = old | {key: changed(old.get(key), inner) for key, inner in change.items()}
    kept = {key: item for key, item in new.items() if item is not REMOVE}
    return list(kept.values()) if isinstance(value, list) else kept


def apply(data: bytes, changes: Changes) -> bytes:
    """The file, which must parse, with the changes made. An index past a list's end appends."""
    text, encoding = jsonc.decode(data)
    pieces: list[str] = []
    position = 0
    for start, end, new in sorted(_Editor(text).splices(nest(changes)), key=lambda s: s[:2]):
        pieces += (text[position:start], new)
        position = end
    # A lone surrogate can only have come from a JSON escape, and is written as one again.
    return "".join([*pieces, text[position:]]).encode(encoding, "backslashreplace")


def save(path: str, data: bytes, *, was: bytes | None, mode: int | None = None) -> None:
    """Replace the file atomically, following symlinks, and keep its owner and by default its mode.

    Raises OSError if the file no longer holds `was`; None stands for no file. A new file has mode
    600.
    """
    real = os.path.realpath(path)
    os.makedirs(os.path.dirname(real), 0o700, exist_ok=True)

    def check_and_copy_permissions(temporary: str) -> None:
        present = None
        with suppress(FileNotFoundError), open(real, "rb") as file:
            present, old, new = file.read(), os.stat(real), os.stat(temporary)
            if hasattr(os, "chown") and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
                os.chown(temporary, old.st_uid, old.st_gid)
            os.chmod(temporary, stat.S_IMODE(old.st_mode) if mode is None else mode)
        if present != was:
            raise OSError(f"{path} was changed by another program meanwhile; try again")

    write_private(real, data, fsync=True, before_replace=check_and_copy_permissions)


class _Member(NamedTuple):
    """The offsets of one member of an object or a list in the text."""

    key: str | int
    start: int
    value: int
    end: int
    comma: int | None


class _Editor:
    """Owns one file's text and formatting style, and turns changes into text replacements."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._code, self._strict = jsonc.blanked(text)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        indent = _FIRST_INDENT.search(self._code)
        self._unit = indent[1] if indent else "  "
        # Some clients read their file in the locale's encoding.
        self._ascii = text.isascii()

    def splices(self, changes: Nested) -> Iterator[_Splice]:
        return self._container(self._skip(0), changes, "")

    def _container(self, start: int, changes: Nested, outer: str | None) -> Iterator[_Splice]:
        """`outer` is the indent of the container's first line, or None if it starts mid-line."""
        members, close = self._members(start)
        indent = self._indent(members[-1].start) if members else None
        if not members and (outer is not None or "\n" in self._text[start:close]):
            indent = (outer or "") + self._unit
        for member in members:
            if member.key in changes:
                yield from self._change(member, changes[member.key])

        present = {member.key for member in members}
        added = [
            self._render(key, changed(None, value), indent)
            for key, value in changes.items()
            if key not in present and value is not REMOVE
        ]
        kept = [member for member in members if changes.get(member.key) is not REMOVE]
        trailing = "," if members and members[-1].comma is not None else ""
        if kept and kept[-1].comma is None and added:
            yield kept[-1].end, kept[-1].end, ","
        if kept and kept[-1].comma is not None and not added and not trailing:
            yield kept[-1].comma, kept[-1].comma + 1, ""
        if added:
            yield self._append(start, close, added, trailing, indent, outer, spaced=bool(kept))

    def _append(
        self,
        start: int,
        close: int,
        added: list[str],
        trailing: str,
        indent: str | None,
        outer: str | None,
        *,
        spaced: bool,
    ) -> _Splice:
        if indent is None:
            last = start + len(self._code[start:close].rstrip())
            return last, last, " " * spaced + ", ".join(added) + trailing
        last = start + len(self._text[start:close].rstrip())  # After any comment.
        new = ",".join(self._newline + indent + member for member in added) + trailing
        if "\n" in self._text[last:close]:
            return last, last, new
        return last, close, new + self._newline + (outer or "")

    def _change(self, member: _Member, change: Any) -> Iterator[_Splice]:
        indent = self._indent(member.start)
        if change is REMOVE:
            after = member.end if member.comma is None else member.comma + 1
            alone = _LINE_END.match(self._text, after) and after <= member.end + 1
            if indent is not None and alone:
                start = member.start - len(indent) - 1
                yield start - (self._text[start - 1] == "\r"), after, ""
                return
            spaced = indent is None and self._text[member.start - 1] == " "
            yield member.start - spaced, member.end, ""
            if member.comma is not None:
                yield member.comma, after, ""
        elif isinstance(change, Nested) and self._code[member.value] in "{[":
            yield from self._container(member.value, change, indent)
        else:
            yield member.value, member.end, self._render(0, changed(None, change), indent)

    def _members(self, start: int) -> tuple[list[_Member], int]:
        """The members of the object or list at `start`, and the place of its closing bracket."""
        members: list[_Member] = []
        position = self._skip(start + 1)
        while self._code[position] not in "}]":
            key, value = len(members), position
            if self._code[start] == "{":
                key, colon = _scan(self._strict, position)
                value = self._skip(self._skip(colon) + 1)
            end = _scan(self._strict, value)[1]
            after = self._skip(end)
            comma = after if self._code[after] == "," else None
            members.append(_Member(key, position, value, end, comma))
            position = after if comma is None else self._skip(comma + 1)
        return members, position

    def _skip(self, position: int) -> int:
        space = _SPACE.match(self._code, position)
        return space.end() if space else position

    def _indent(self, position: int) -> str | None:
        """What stands before `position` on its line, if that is only space."""
        start = position
        while self._text[start - 1] in " \t":
            start -= 1
        return self._text[start:position] if self._text[start - 1] == "\n" else None

    def _render(self, key: str | int, value: Any, indent: str | None) -> str:
        """A member, with its name if it has one. Objects take a line for each field."""
        name = f"{json.dumps(key, ensure_ascii=self._ascii)}: " if isinstance(key, str) else ""
        if indent is None or not isinstance(value, dict) or not value:
            return name + json.dumps(value, ensure_ascii=self._ascii)
        inner = indent + self._unit
        lines = ",".join(self._newline + inner + self._render(*f, inner) for f in value.items())
        return f"{name}{{{lines}{self._newline}{indent}}}"
