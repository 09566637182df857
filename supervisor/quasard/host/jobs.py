"""Detached jobs: what a server started to outlive it, and left running when it exited cleanly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

_LONGEST_COMMAND = 120


class Job(NamedTuple):
    """The first process of one job. Its descendants belong to it, and are not listed."""

    pid: int
    #: One short line, which may hold secrets.
    command: str


class Jobs:
    """Owns the spared jobs, by the name of their server. This base is for a system with none."""

    async def list(self, name: str) -> list[Job]:
        """The jobs that are alive, oldest first."""
        return []

    async def end(self, name: str) -> None:
        """End them, and any that a stop in progress is about to spare. It cannot be cancelled."""


def short_command(arguments: Sequence[str]) -> str:
    """Leaves out whole arguments only, since a secret that was cut in two would not be masked."""
    line = ""
    for argument in arguments:
        if len(line) + len(argument) > _LONGEST_COMMAND or not argument.isprintable():
            return line + "…"
        line += argument + " "
    return line.rstrip()
