"""Expands `${...}` and a leading `~`, and records the values and files that were used."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Mapping

from quasard.config import jsonc
from quasard.config.spec import MIB, EntryError
from quasard.host import trust

MAX_INPUT_BYTES = MIB
MAX_EXPANDED_CHARACTERS = 4 * MIB  # For each entry; no system passes more to a program.
_MAX_NESTING = 8

NAME = r"[^\W\d][\w()]*"  # Windows has ProgramFiles(x86).
_DELIMITER = re.compile(r"\$\$\{|\$\{|\}")
_OPENING = re.compile(rf"\s*(?:(file:)|(?:env:)?({NAME}|/)\s*(\}}|:-))")
_FOREIGN = re.compile(r"(input|config|command|workspaceFolder):[\w.-]{1,60}(?=\})")
FOLDER_NAMES = ("workspaceFolder", "workspaceRoot", "workspaceFolderBasename")
_BUILT_IN = (*FOLDER_NAMES, "userHome", "pathSeparator", "/")

# Literal text, or a reference: the variable's name (None for a file), and its default or path.
Part = str | tuple[str | None, "list[Part] | None"]


def parse(template: str, where: str) -> list[Part]:
    parts: list[Part] = []
    outer: list[list[Part]] = []
    position = 0
    while delimiter := _DELIMITER.search(template, position):
        parts.append(template[position : delimiter.start()])
        position = delimiter.end()
        if delimiter[0] == "}" and outer:
            parts = outer.pop()
        elif delimiter[0] != "${":
            parts.append(delimiter[0].replace("$$", "$"))
        elif not (opening := _OPENING.match(template, position)):
            raise EntryError(f"{where}: {_not_a_variable(template, position)}")
        else:
            position = opening.end()
            inner: list[Part] | None = None if opening[3] == "}" else []
            parts.append((opening[2], inner))
            if inner is not None:
                outer.append(parts)
                parts = inner
            if len(outer) > _MAX_NESTING:
                raise EntryError(f"{where}: variables nest deeper than {_MAX_NESTING} levels")
    if outer:
        raise EntryError(f"{where}: a ${{ is never closed; add }}, or write $${{ for a literal ${{")
    parts.append(template[position:])
    return parts


def _not_a_variable(template: str, position: int) -> str:
    if foreign := _FOREIGN.match(template, position):
        return f"only an editor can fill in ${{{foreign[0]}}}; use ${{NAME}} or ${{file:PATH}}"
    return "a ${ starts neither ${NAME} nor ${NAME:-default}; write $${ for a literal ${"


def mentioned(template: str, where: str) -> list[str]:
    """Every name in the template, those in defaults and paths too."""
    return _names(parse(template, where)) if "${" in template else []


def _names(parts: list[Part]) -> list[str]:
    references = [part for part in parts if not isinstance(part, str)]
    own = [name for name, _ in references if name]
    return own + [name for _, inner in references for name in _names(inner or [])]


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def escape(literal: str) -> str:
    return literal.replace("${", "$${")


class Expander:
    """Owns the values used, and those found missing, while one entry's strings are expanded.

    A missing value expands to the empty string.
    """

    def __init__(
        self, workspace: str, home: str, folder: str | None, inputs: dict[str, bytes | None]
    ) -> None:
        """`inputs` gets each file that is read. One whose content is there already is not read."""
        self.workspace = workspace
        self.home = home
        self.folder = folder or workspace
        self.substituted: set[str] = set()  # The values of variables and files.
        # Each is an error text, and whether an agent's folder or variables could supply the value.
        self.missing: list[tuple[str, bool]] = []
        self._inputs = inputs
        self._characters_left = MAX_EXPANDED_CHARACTERS
        self._references = 0

    def expand(self, template: str, where: str, variables: Mapping[str, str]) -> str:
        if "${" not in template and not template.startswith("~"):
            return template
        return self._join(parse(template, where), where, variables)

    def env_file(self, template: str, variables: Mapping[str, str]) -> dict[str, str]:
        from dotenv.parser import parse_stream

        content = self._read(parse(template, "envFile"), "envFile", variables)
        found = {}
        for binding in parse_stream(io.StringIO(content, newline=None)):
            if binding.error or "\0" in binding.original.string or "=" in (binding.key or ""):
                source = binding.original.string
                blank = source[: len(source) - len(source.lstrip())]
                line = binding.original.line + blank.count("\n")
                raise EntryError(f"envFile: line {line} is not NAME=value; mend its quotes")
            if binding.key and binding.value is not None:
                found[binding.key] = binding.value
        return found

    def _join(self, parts: list[Part], where: str, variables: Mapping[str, str]) -> str:
        pieces = [
            part if isinstance(part, str) else self._value(*part, where, variables)
            for part in parts
        ]
        if parts == ["~"] or pieces[0].startswith(("~/", "~\\")):
            pieces[0] = self.home + pieces[0][1:]
        return "".join(pieces)

    def _value(
        self, name: str | None, inner: list[Part] | None, where: str, variables: Mapping[str, str]
    ) -> str:
        self._references += 1
        if name is None:
            value = self._read(inner or [], f"{where}: ${{file:}}", variables).strip()
            self.substituted.add(value)
        elif name in FOLDER_NAMES:
            value = os.path.basename(self.folder) if name.endswith("Basename") else self.folder
        elif name in _BUILT_IN:
            value = self.home if name == "userHome" else os.sep
        elif inner is not None and not variables.get(name):
            value = self._join(inner, where, variables)
        elif name in variables:
            value = variables[name]
            self.substituted.add(value)
        else:
            fix = f"set it, or give a default: ${{{name}:-default}}"
            self.missing.append((f"{where}: {name} is not set; {fix}", where != "command"))
            return ""
        self._characters_left -= len(value)
        if self._characters_left < 0:
            raise EntryError(f"{where}: the entry expands past the limit of 4 MiB")
        if "\0" in value:
            raise EntryError(f"{where}: a variable or file holds a NUL; remove it")
        return value

    def _read(self, parts: list[Part], where: str, variables: Mapping[str, str]) -> str:
        missing, references = len(self.missing), self._references
        path = self._join(parts, where, variables).strip()
        if len(self.missing) > missing:
            return ""
        varies = self._references > references
        # A path built from variables may hold a secret, so errors do not show it.
        shown = "the file" if varies else ascii(path) if not path.isprintable() else path
        path = os.path.normpath(os.path.join(self.workspace, path))
        try:
            os.fsencode(path)  # Raises for an unencodable path, which would break the watcher.
            if (data := self._inputs.setdefault(path, None)) is None:
                data = self._inputs[path] = trust.read(path, MAX_INPUT_BYTES)
            return jsonc.decode(data)[0].removeprefix("\ufeff")
        except OSError as error:
            cause = error.strerror
        except ValueError as error:
            cause = str(error) if isinstance(error, jsonc.Unparsable) else "not a valid path"
        self.missing.append((f"{where}: cannot read {shown}: {cause}", varies))
        return ""
