"""Finds the few entries that `"scope": "auto"` would not run as their client did."""

from __future__ import annotations

import os

from quasard.config import recipe, variables
from quasard.config.fields import Entry
from quasard.ctl.adopt.dialects import Dialect
from quasard.host.paths import Places, home

_SAME_EVERYWHERE = {"HOME", "USER", "USERPROFILE", "APPDATA", "LOCALAPPDATA"}


def needs_project(
    places: Places, dialect: Dialect, path: str, project: str | None, entry: Entry
) -> bool:
    """Whether the entry needs `"scope": "project"` in the file of `places`.

    It comes from the client's file at `path`, and there from the list of `project`, if it has one.
    """
    if not dialect.starts_in_project:
        return False
    if places.is_users:
        return _would_run_at_home(entry)
    # A workspace starts its servers before any agent is there to supply a folder or a variable.
    if varies_by_agent(entry):
        return True
    if _is_only_for(places.workspace, dialect, path, project):
        return False
    return mentions_its_folder(entry) or not ("url" in entry or "cwd" in entry)


def named_variables(entry: Entry) -> set[str]:
    """The variables whose values an agent may supply. It never chooses the command."""
    names = _mentioned({name: value for name, value in entry.items() if name != "command"})
    return {name for name in names if not variables.is_built_in(name)}


def varies_by_agent(entry: Entry) -> bool:
    return not named_variables(entry) <= _SAME_EVERYWHERE


def mentions_its_folder(entry: Entry) -> bool:
    return not _mentioned(entry).isdisjoint(variables.FOLDER_NAMES)


def _mentioned(entry: Entry) -> set[str]:
    templates = recipe.templates(entry)
    return {name for where, text in templates for name in variables.mentioned(text, where)}


def _would_run_at_home(entry: Entry) -> bool:
    """`auto` takes a relative path to mean the file under home, if there is one."""
    if "url" in entry or "cwd" in entry:
        return False
    # A command with no folder in it is looked up on PATH.
    words = [entry["command"]] if os.path.dirname(entry["command"]) else []
    relative = [word for word in (*words, *entry.get("args", ())) if not os.path.isabs(word)]
    return any(os.path.isfile(os.path.join(home(), word)) for word in relative)


def _is_only_for(workspace: str, dialect: Dialect, path: str, project: str | None) -> bool:
    """Whether the client used the entry in this workspace and in no other."""
    if project is not None:
        return os.path.normpath(project) == workspace
    # In the home folder, a project's file has the same path as the one for all projects.
    return workspace != home() and any(
        path == os.path.normpath(os.path.join(workspace, name)) for name in dialect.project_files
    )
