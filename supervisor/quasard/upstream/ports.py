"""What a supervisor is given: the settings, and a way to connect to its server."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

import trio
from attrs import define, field

from quasard.config.spec import Backoff, Limits
from quasard.upstream.logfile import StderrTail
from quasard.wire.link import Exit, Link

_STARTING_AT_ONCE = 16


@define
class Settings:
    """Owns what all supervisors share: the settings in force, and the limit on parallel starts."""

    backoff: Backoff = field(factory=Backoff)
    limits: Limits = field(factory=Limits)
    starts: trio.Semaphore = field(factory=partial(trio.Semaphore, _STARTING_AT_ONCE))

    def update(self, backoff: Backoff, limits: Limits) -> None:
        self.backoff, self.limits = backoff, limits


class StartError(Exception):
    """The server did not come up. The text follows its name: "could not be started: …"."""


class Connection(Protocol):
    """A spawned process or a remote server, as a link that carries messages."""

    link: Link
    pid: int | None
    executable: str | None
    stderr_tail: StderrTail

    @property
    def backlog(self) -> int: ...

    async def wait(self) -> Exit:
        """Return as soon as the other side is known to have gone."""

    async def close(self, *, spare_detached: bool) -> frozenset[int]:
        """End it, even if cancelled. Returns the requests that the server provably never saw."""


# The nursery is for the connection's own tasks, and is cancelled after `close`.
Dial = Callable[[trio.Nursery], Awaitable[Connection]]
