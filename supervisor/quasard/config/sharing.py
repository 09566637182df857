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
_PATH_LIKE = re.compile(r"^\.|[/\\]|\.(?:env|json|toml|ya?ml)$")
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]+")


def mentions_its_folder(entry: Entry) -> bool:
    return not _mentioned(entry, in_command=True).isdisjoint(variables.FOLDER_NAMES)


def names_its_folder(entry: Entry) -> str | None:
    """Why the entry depends on the folder in which it is started, or None if nothing shows it."""
    if mentions_its_folder(entry):
        return "it mentions ${workspaceFolder}"
    if "cwd" not in entry and any(map(_RELATIVE.match, entry.get("args", ()))):
        return "an argument is a relative path"
    return None


def names_file_under(folder: str, entry: Entry) -> bool:
    """Whether a local entry with no `cwd` has a relative path that leads to a file in `folder`."""
    if "cwd" in entry or "url" in entry:
        return False
    words = [_OPTION.sub("", word) for word in entry.get("args", ())]
    # A command with no folder in it is looked up on PATH.
    words += [entry["command"]] if os.path.dirname(entry["command"]) else []
    return any(os.path.isfile(os.path.join(folder, w)) for w in words if not os.path.isabs(w))


def named_variables(entry: Entry) -> set[str]:
    """The variables whose values an agent may supply. It never chooses the command."""
    return {name for name in _mentioned(entry, in_command=False) if not variables.is_built_in(name)}


def known_as(target: Command | Remote, environ: Mapping[str, str]) -> Known | None:
    if not isinstance(target, Command):
        return None
    return known.find([target.command, *target.args], [*environ, *target.env])


def from_agent(
    entry: Entry, target: Command | Remote, row: Known | None, *, in_users_file: bool
) -> FromAgent:
    if entry["scope"] == "shared":
        return FromAgent()
    named = named_variables(entry)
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
        splits_by_folder=by_folder
        or (folder and (row is None or row.folder or _has_relative_path(target))),
        named=tuple(sorted(named)),
        inherited=inherited,
        overridden=frozenset(target.env),
        from_anyone=by_folder,
    )


def _has_relative_path(target: Command) -> bool:
    """Whether the command or an argument may name something in the folder where it runs."""
    words = (_OPTION.sub("", word) for word in (target.command, *target.args))
    relative = (word for word in words if not (os.path.isabs(word) or "://" in word))
    return any(_PATH_LIKE.search(word) and not known.is_name(word) for word in relative)


def _mentioned(entry: Entry, *, in_command: bool) -> set[str]:
    return {
        name
        for where, template in recipe.templates(entry)
        if in_command or where != "command"
        for name in variables.mentioned(template, where)
    }
