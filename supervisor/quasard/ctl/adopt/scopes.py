"""Finds the few entries that `"scope": "auto"` would not run as their client did."""

from __future__ import annotations

import os

from quasard.config import sharing
from quasard.config.fields import Entry
from quasard.ctl.adopt.dialects import Dialect
from quasard.host.paths import Places, home

_SAME_EVERYWHERE = {"HOME", "USER", "USERPROFILE", "APPDATA", "LOCALAPPDATA"}


def needs_own_scope(
    places: Places, dialect: Dialect, path: str, project: str | None, entry: Entry
) -> bool:
    """Whether the entry needs `"scope": "client"` in the file of `places`.

    It comes from the client's file at `path`, and there from the list of `project`, if it has one.
    """
    if not dialect.starts_in_project:
        return False
    if places.is_users:
        return sharing.names_file_under(home(), entry)
    # A workspace starts its servers before any agent is there to supply a folder or a variable.
    if varies_by_agent(entry):
        return True
    if _is_only_for(places.workspace, dialect, path, project):
        return False
    return sharing.mentions_its_folder(entry) or not ("url" in entry or "cwd" in entry)


def varies_by_agent(entry: Entry) -> bool:
    return not sharing.named_variables(entry) <= _SAME_EVERYWHERE


def _is_only_for(workspace: str, dialect: Dialect, path: str, project: str | None) -> bool:
    """Whether the client used the entry in this workspace and in no other."""
    if project is not None:
        return os.path.normpath(project) == workspace
    # In the home folder, a project's file has the same path as the one for all projects.
    return workspace != home() and any(
        path == os.path.normpath(os.path.join(workspace, name)) for name in dialect.project_files
    )
