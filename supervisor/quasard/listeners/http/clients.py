"""What HTTP clients of both eras have in common: a place in routing, and in the trace."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from quasard.listeners.http.posts import Posted, Target
from quasard.listeners.http.requests import Refusal
from quasard.listeners.origins import inode_of
from quasard.routing.client import Origin
from quasard.routing.router import Router
from quasard.wire import codes
from quasard.wire.codec import Message, encode
from quasard.wire.envelope import Fault
from quasard.wire.tap import Tap

_SWEEP_SECONDS = 0.002


class Clients:
    """Owns the set of HTTP clients that have a session in routing."""

    def __init__(self, router: Router, tap: Tap, make_room: Callable[[int], None]) -> None:
        """`make_room` ends abandoned sessions until no more than that many clients are left."""
        self.router = router
        self.tap = tap
        self.open: set[HttpClient] = set()
        self._done: list[HttpClient] = []
        self._sweeping = False
        self._make_room = make_room

    def add(self, client: HttpClient) -> None:
        self.open.add(client)

    def remove(self, client: HttpClient) -> None:
        self.open.discard(client)

    def check_room(self, target: Target) -> None:
        """Raises a Refusal unless a new client may be let in."""
        router = self.router
        self._close_done()
        if target.server is not None and target.server not in router.registry.entries:
            try:
                router.registry.server(target.server)
            except Fault as fault:
                raise Refusal(404, str(fault), fault.code) from None
        limit = router.runtime.limits.clients
        if len(router.clients) >= limit:
            self._make_room(limit - 1)
        if len(router.clients) >= limit:
            raise Refusal(503, f"{limit} clients are connected (limits.clients)", codes.OVER_LIMIT)

    def close_soon(self, client: HttpClient) -> None:
        """For use inside `send`, which must not call back into routing."""
        self._done.append(client)
        if not self._sweeping:  # One timer for many, since a timer costs as much as a call.
            self._sweeping = True
            self.router.runtime.later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweeping = False
        self._close_done()

    def _close_done(self) -> None:
        while self._done:
            self._done.pop().close()


class HttpClient(ABC):
    """Owns one HTTP client's session."""

    def __init__(
        self,
        clients: Clients,
        target: Target,
        stateless_as: str | None = None,
        *,
        watched: bool = False,
    ) -> None:
        self.clients = clients
        origin = Origin(
            target.server,
            target.folder,
            inode_of(target.folder),
            stateless_as=stateless_as,
            watched=watched,
            modern_only=stateless_as is not None,
            may_vanish=True,
        )
        self.session = clients.router.connect(self, origin)
        clients.add(self)

    @property
    @abstractmethod
    def backlog(self) -> int: ...

    @abstractmethod
    def send(self, message: Message, call: bytes | None) -> None: ...

    def close(self) -> None:
        self.clients.remove(self)
        self.session.close()

    def end(self, why: str) -> None:
        """Close, after telling whoever still waits for an answer that none will come."""
        text = f"{why} with this call open, so its outcome is unknown"
        self.session.fail_calls(Fault(codes.OUTCOME_UNKNOWN, text))
        self.close()

    def deliver(self, posted: Posted) -> None:
        session, tap = self.session, self.clients.tap
        if tap.listeners:
            tap.emit(session.label, session.origin.server, "in", posted.json)
        session.receive(posted.message, len(posted.json))

    def encode(self, message: Any) -> bytes:
        json, tap = encode(message), self.clients.tap
        if tap.listeners:
            tap.emit(self.session.label, self.session.origin.server, "out", json)
        return json
