"""What an entry takes from its agent, as far as the file and the known table can tell."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from quasard.config import known, recipe, variables
from quasard.config.environment import READ_BY_ALL
from quasard.config.fields import Entry
from quasard.config.spec import Command, FromAgent, Known, Remote

_RELATIVE = re.compile(r"(?:--?[\w-]+=)?\.\.?(?:[/\\:]|$)")
_OPTION = re.compile(r"^--?[\w-]+=")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]+")


def names_its_folder(entry: Entry) -> str | None:
    """Why the entry depends on the folder in which it is started, or None if nothing shows it."""
    if any(name in variables.FOLDER_NAMES for name in _mentioned(entry, in_command=True)):
        return "it mentions ${workspaceFolder}"
    if "cwd" not in entry and any(map(_RELATIVE.match, entry.get("args", ()))):
        return "an argument is a relative path"
    return None


def names_file_under(entry: Entry, target: Command | Remote) -> bool:
    """Whether an entry with no `cwd` names a file by a path relative to the workspace."""
    if "cwd" in entry or not isinstance(target, Command):
        return False
    words = [_OPTION.sub("", word) for word in target.args]
    words += [target.command] if os.path.dirname(target.command) else []
    return any(os.path.isfile(os.path.join(target.cwd, w)) for w in words if not os.path.isabs(w))


def known_as(target: Command | Remote, environ: Mapping[str, str]) -> Known | None:
    if not isinstance(target, Command):
        return None
    return known.find([target.command, *target.args], [*environ, *target.env])


def from_agent(
    entry: Entry, target: Command | Remote, row: Known | None, *, in_users_file: bool
) -> FromAgent:
    if entry["scope"] == "shared":
        return FromAgent()
    named = {n for n in _mentioned(entry, in_command=False) if not variables.is_built_in(n)}
    # These are the entries that have always run in the folder of whichever client connects.
    by_folder = entry["scope"] != "auto" or (in_users_file and bool(names_its_folder(entry)))
    if not isinstance(target, Command):
        return FromAgent(by_folder, by_folder, tuple(sorted(named)), from_anyone=by_folder)
    folder = by_folder or (in_users_file and "cwd" not in entry)
    inherited: tuple[str, ...] = ("*",)
    if row is not None and not row.stateful:
        # An argument may name a variable to pass on, as in `docker run -e NAME`.
        inherited = (*row.variables, *READ_BY_ALL, *filter(_VARIABLE.fullmatch, target.args))
    return FromAgent(
        folder=folder,
        splits_by_folder=by_folder or (folder and (row is None or row.folder)),
        named=tuple(sorted(named)),
        inherited=inherited,
        overridden=frozenset(target.env),
        from_anyone=by_folder,
    )


def _mentioned(entry: Entry, *, in_command: bool) -> set[str]:
    return {
        name
        for where, template in recipe.templates(entry)
        if in_command or where != "command"
        for name in variables.mentioned(template, where)
    }
