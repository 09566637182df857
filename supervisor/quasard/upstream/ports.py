"""What a keeper needs on either side: a connection below, and an owner to report to."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import trio
from attrs import define, field

from quasard.config.spec import Backoff, Era, Limits, ServerSpec
from quasard.wire.description import Facts, Kind, Listing, ServerDescription
from quasard.wire.link import Exit, Link

_STARTING_AT_ONCE = 16


@define
class Settings:
    """What all supervisors share. A reload changes it in place."""

    backoff: Backoff = field(factory=Backoff)
    limits: Limits = field(factory=Limits)
    turns: trio.Semaphore = field(factory=partial(trio.Semaphore, _STARTING_AT_ONCE))


class StartError(Exception):
    """The server did not come up. The text follows its name: "could not be started: …"."""


class Connection(Protocol):
    """A spawned process or a remote server, as a link that carries messages."""

    link: Link
    pid: int | None
    executable: str | None

    @property
    def backlog(self) -> int: ...

    async def wait(self) -> Exit:
        """Return as soon as the other side is known to have gone."""

    async def close(self) -> frozenset[int]:
        """End it, even if cancelled. Returns the requests that the server provably never saw."""


# The nursery is for the connection's own tasks, and is cancelled after `close`.
Dial = Callable[[trio.Nursery], Awaitable[Connection]]


class Owner(Protocol):
    spec: ServerSpec
    facts: Facts

    @property
    def era(self) -> Era | None:
        """The era to speak, or None to find out."""

    @property
    def capabilities(self) -> dict[str, Any]: ...

    @property
    def busy(self) -> bool: ...

    def starting(self) -> None: ...

    def connected(self, link: Link, opening: ServerDescription) -> None: ...

    def ready(self, offer: ServerDescription) -> None: ...

    def relisted(self, kind: Kind, listing: Listing | None) -> None: ...

    def closing(self) -> None: ...

    def lost(self, ending: Exit, delay: float) -> None: ...

    def gone(self, ending: Exit) -> None: ...
