"""Tells a server's detached jobs from the server itself, its launchers and its helpers."""

from __future__ import annotations

import os
import sys
from collections.abc import Collection, Mapping

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.posix import traits
from quasard.host.posix.processes import Process

# Node resets every signal as it starts, which wipes out the trace of nohup.
_RESETS_SIGNALS = frozenset({"node", "nodejs"})


class JobRule:
    """Owns what was seen of a tree while its server still ran, and judges members by that.

    The spawned process may be only a launcher. If it put the real server in a new session, or has
    it ignore SIGHUP, every helper inherits that. So a job must differ from all that may be the
    server: the spawned process, and any that predates the first answer and could have given it.
    """

    def __init__(
        self, members: Mapping[int, Process], root: int, answered: float, pipes: Collection[int]
    ) -> None:
        """`answered` compares with start times. `pipes` are the inodes of stdin and stdout."""
        server = [
            process
            for process in members.values()
            if process.pid == root
            or (process.started <= answered and traits.could_serve(process.pid, pipes))
        ]
        self._server = {(process.pid, process.started) for process in server}
        self._sessions = {root} | {process.session for process in server}
        self._nohup_shows = all(traits.on_hangup(each.pid) != "ignore" for each in server)
        self._orphans = {
            (each.pid, each.started) for each in members.values() if each.parent not in members
        }

    def is_job(self, process: Process) -> bool:
        identity = process.pid, process.started
        if identity in self._server:
            return False
        if process.session not in self._sessions:
            return True
        hangup = traits.on_hangup(process.pid)
        if hangup == "ignore":
            return self._nohup_shows
        # Where a program has replaced what nohup set, one sign remains: the shell that put it in
        # the background exited while the server ran.
        return identity in self._orphans and (
            hangup == "catch" or os.path.basename(traits.program(process.pid)) in _RESETS_SIGNALS
        )
