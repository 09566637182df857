"""The environment that servers inherit: the user's own, whatever started the daemon."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from collections.abc import Mapping

from quasard.host.paths import Places, write_private
from quasard.host.variables import cleaned, join_paths

if sys.platform == "win32":
    from quasard.host.windows.login import SESSION_VARIABLES, STANDARD_PATH, login_environment
else:
    from quasard.host.posix.login import SESSION_VARIABLES, STANDARD_PATH, login_environment

#: The variables that decide which `python` or `npx` a command means.
INTERPRETER_VARIABLES = ("PATH", "VIRTUAL_ENV")
_FORMAT = 1


def user_environment(
    places: Places, *, inherited: Mapping[str, str] | None, record: bool = True
) -> dict[str, str]:
    """What servers inherit. It may run the login shell, and so block for some seconds.

    `inherited` is the environment of the person who asks, or None under a service or an agent.
    """
    if inherited is not None and not places.is_users:
        if record:
            record_workspace(places, inherited)
        return cleaned(inherited)

    # Under a service or an agent, our own environment is the service manager's, or has already been
    # through `session_only`.
    base = cleaned(os.environ) if inherited is None else session_only(inherited)
    if login := login_environment(base):
        env = cleaned(login)
        if record:
            _write(places, "login", env)
    else:
        # The login shell gave no answer this time. Its last recorded PATH keeps nvm and Homebrew
        # working.
        env = base | _read(places, "login")

    if workspace := _read(places, "workspace"):
        path = join_paths(workspace.get("PATH", ""), env.get("PATH", ""))
        env.pop("VIRTUAL_ENV", None)
        env |= workspace | {"PATH": path}
    return env


def record_workspace(places: Places, environ: Mapping[str, str]) -> None:
    """Remember what `python` and `npx` mean in this person's shell, for later starts without it."""
    if not places.is_users:
        _write(places, "workspace", environ)


def session_only(environ: Mapping[str, str]) -> dict[str, str]:
    """What belongs to the user's session, without anything that an agent or a project added."""
    kept = {name: value for name, value in environ.items() if name in SESSION_VARIABLES}
    return kept | {"PATH": STANDARD_PATH}


def _record_path(places: Places, kind: str) -> str:
    return os.path.join(places.state, f"{kind}-environment.json")


def _write(places: Places, kind: str, environ: Mapping[str, str]) -> None:
    variables = {name: environ[name] for name in INTERPRETER_VARIABLES if name in environ}
    with contextlib.suppress(OSError):  # A full disk must not keep servers from starting.
        places.prepare()
        record = {"format": _FORMAT, "variables": variables}
        write_private(_record_path(places, kind), json.dumps(record).encode())


def _read(places: Places, kind: str) -> dict[str, str]:
    try:
        with open(_record_path(places, kind), "rb") as file:
            record = json.load(file)
    except (OSError, ValueError):
        return {}
    return dict(record["variables"]) if record["format"] == _FORMAT else {}
