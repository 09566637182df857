"""What HTTP clients of both eras have in common: a place in routing, and in the trace."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from quasard.listeners.http.posts import Posted, Target
from quasard.listeners.http.requests import Refusal
from quasard.routing.router import Router
from quasard.routing.session import Session
from quasard.wire import codes
from quasard.wire.codec import Message, encode
from quasard.wire.envelope import Fault
from quasard.wire.tap import Tap

_SWEEP_SECONDS = 0.002


class Clients:
    """Every HTTP client that routing knows of."""

    def __init__(self, router: Router, tap: Tap) -> None:
        self.router = router
        self.tap = tap
        self.open: set[Client] = set()
        self._done: list[Client] = []
        self._sweeping = False

    def check_room(self, target: Target) -> None:
        """Raises a Refusal unless a new client may be let in."""
        router = self.router
        self._close_done()
        if target.server is not None and target.server not in router.entries:
            try:
                router.server(target.server)
            except Fault as fault:
                raise Refusal(404, str(fault), fault.code) from None
        limit = router.limits.clients
        if len(router.sessions) >= limit:
            raise Refusal(503, f"{limit} clients are connected (limits.clients)", codes.OVER_LIMIT)

    def close_soon(self, client: Client) -> None:
        """For use inside `send`, which must not call back into routing."""
        self._done.append(client)
        if not self._sweeping:  # One timer for many, since a timer costs as much as a call.
            self._sweeping = True
            self.router.world.later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        self._sweeping = False
        self._close_done()

    def _close_done(self) -> None:
        while self._done:
            self._done.pop().close()


class Client(ABC):
    def __init__(self, clients: Clients, target: Target, stateless_as: str | None = None) -> None:
        self.clients = clients
        self.session = Session(
            clients.router,
            self,
            server=target.server,
            folder=target.folder,
            stateless_as=stateless_as,
        )
        clients.open.add(self)

    @property
    @abstractmethod
    def backlog(self) -> int: ...

    @abstractmethod
    def send(self, message: Message, call: bytes | None) -> None: ...

    def close(self) -> None:
        self.clients.open.discard(self)
        self.session.close()

    def end(self, why: str) -> None:
        """Close, after telling whoever still waits for an answer that none will come."""
        for call in list(self.session.calls.values()):
            if call.method != "subscriptions/listen":  # A broken stream makes it listen again.
                text = f"{why} with this call open, so its outcome is unknown"
                call.fail(Fault(codes.OUTCOME_UNKNOWN, text))
        self.close()

    def deliver(self, posted: Posted) -> None:
        session, tap = self.session, self.clients.tap
        if tap.listeners:
            tap.emit(session.label, session.view.name, "in", posted.json)
        session.receive(posted.message, len(posted.json))

    def encode(self, message: Any) -> bytes:
        json, tap = encode(message), self.clients.tap
        if tap.listeners:
            tap.emit(self.session.label, self.session.view.name, "out", json)
        return json
