"""`init`: a first file, with the bundled servers."""

from __future__ import annotations

import contextlib
import json
import os
import sys
from importlib import resources

import click

from quasard.config.variables import escape
from quasard.ctl.common import config_option, named_config
from quasard.ctl.control import command_for
from quasard.ctl.text import complain, say
from quasard.host.paths import PROJECT_FOLDER, Places, find_config, launcher

STARTER = "my_server.py"


@click.command()
@config_option
def init() -> None:
    """Write .quasar/mcp.json here, with the bundled servers.

    Also copies a small server of your own to edit beside it. Never overwrites a file.
    """
    found, named = find_config(named_config())
    places = Places(found if named else os.path.join(PROJECT_FOLDER, "mcp.json"))
    folder = os.path.dirname(places.config)
    if os.path.lexists(places.config):
        complain(f"{places.config} exists already, and is left as it is.", "warning")
    else:
        # Closed to the group whatever the umask: the daemon refuses a file that others can replace.
        os.makedirs(folder, 0o755, exist_ok=True)
        script = os.path.join(folder, STARTER)
        source = resources.files("quasar_servers").joinpath("starter.py").read_bytes()
        with contextlib.suppress(FileExistsError):
            _create(script, source, 0o644)
        # People put tokens in this file.
        _create(places.config, _first_file(os.path.relpath(script, places.workspace)), 0o600)
        say(f"Wrote {places.config}, with two servers:")
        say("  toolbox  a calculator, web search and more")
        say(f"  starter  yours to edit: {os.path.relpath(script)}")
        say("\nNext:", "bold")
        prefix = command_for(places)
        say(f"  {prefix} up\n  {prefix} call calculator operation=multiply a=6 b=7\n")
    say("To give an agent every server, paste this into its MCP settings:", "bold")
    say(agent_settings(places))


def agent_settings(places: Places) -> str:
    command, *args = [*launcher("quasarctl"), "--config", places.config, "connect"]
    return _document({"quasar": {"command": command, "args": args}})


def _first_file(script: str) -> bytes:
    # Absolute commands, since a desktop app or a service starts the daemon with a bare PATH.
    command, *args = map(escape, launcher("quasar-toolbox"))
    script = script.replace(os.sep, "/")
    servers: dict[str, dict[str, object]] = {
        "toolbox": {"command": command, **({"args": args} if args else {})},
        "starter": {"command": escape(sys.executable), "args": [script], "watch": [script]},
    }
    return f"{_document(servers)}\n".encode()


def _document(servers: dict[str, dict[str, object]]) -> str:
    """Strict JSON, which every client reads, with each field on one line."""
    entries = (
        f'    "{name}": {{\n'
        + ",\n".join(f'      "{key}": {json.dumps(value)}' for key, value in fields.items())
        + "\n    }"
        for name, fields in servers.items()
    )
    return '{\n  "mcpServers": {\n' + ",\n".join(entries) + "\n  }\n}"


def _create(path: str, data: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
