"""Makes an `Origin` of what a client on one of the sockets says about itself."""

from __future__ import annotations

import os
from typing import Any

from quasard.config.environment import Environment, lasting
from quasard.host.variables import cleaned
from quasard.routing.client import Origin


def from_params(params: dict[str, Any], *, trusted: bool, quasarctl: bool) -> Origin:
    """`params` are those of `quasar/attach`, or of a control request."""
    given = params.get("env") if isinstance(params.get("env"), dict) else {}
    variables = {name: text for name, text in (given or {}).items() if isinstance(text, str)}
    environment = Environment.of(cleaned(variables))
    server, folder = (_text(params.get(name)) for name in ("server", "cwd"))
    inode = inode_of(folder)
    # Commands from one folder are one agent, unless their variables would start another process.
    shell = repr((folder, inode, hash(lasting(environment.variables))))
    return Origin(
        server,
        folder,
        inode,
        environment,
        trusted=trusted,
        bridge=params.get("bridge") is True,
        quasarctl=quasarctl,
        stateless_as=f"quasarctl {shell}" if quasarctl and trusted else None,
    )


def inode_of(folder: str | None) -> int | None:
    try:
        return None if folder is None else os.stat(folder).st_ino
    except (OSError, ValueError):
        return None


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None
