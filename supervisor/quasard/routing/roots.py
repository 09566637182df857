"""A client's roots. They are requested only when some server's choice of process needs them."""

import math
from collections.abc import Callable
from typing import Any, Self

from attrs import field, frozen

from quasard.routing.ports import Timer
from quasard.routing.requests import ClientRequest, OpenRequests
from quasard.routing.runtime import Action, Runtime
from quasard.wire import envelope
from quasard.wire.codec import Message, load, members_at

ANSWER_SECONDS = 5
LIST_ROOTS = envelope.request(None, "roots/list")


@frozen
class Roots:
    """An answer to `roots/list`. Two are equal if they name the same URIs."""

    uris: tuple[str, ...] = ()
    listed: tuple[Any, ...] = field(default=(), eq=False)

    @classmethod
    def from_reply(cls, reply: Message) -> Self:
        return cls.of(load(members_at(reply, "result").get("roots")))

    @classmethod
    def of(cls, listed: Any) -> Self:
        entries = listed if isinstance(listed, list) else []
        roots = [root for root in entries if isinstance(root, dict) and "uri" in root]
        return cls(tuple(sorted({str(root["uri"]) for root in roots})), tuple(roots))


NO_ROOTS = Roots()


class RootsCache:
    """Owns one client's last answer to `roots/list`, and the request for the next one."""

    def __init__(self, runtime: Runtime, requests: OpenRequests, on_change: Action) -> None:
        self.known: Roots | None = None
        self._stored_at = -math.inf
        self._runtime = runtime
        self._requests = requests
        self._on_change = on_change
        self._pending: tuple[ClientRequest, Timer] | None = None
        self._waiting: list[Callable[[Roots], None]] = []

    @property
    def age(self) -> float:
        return self._runtime.now() - self._stored_at

    def fetch(self, then: Callable[[Roots], None], during: bytes | None) -> None:
        self._waiting.append(then)
        if self._pending is None:
            self._ask(during)

    def invalidate(self) -> None:
        self.known = None
        self._stop_asking()
        if self._waiting:
            self._ask(None)

    def store(self, roots: Roots) -> None:
        before, self.known, self._stored_at = self.known, roots, self._runtime.now()
        if before is not None and before != roots:
            self._on_change()
        waiting, self._waiting = self._waiting, []
        for then in waiting:
            then(roots)

    def _ask(self, during: bytes | None) -> None:
        # A slow client goes on without roots, and is moved to another process when it answers.
        timer = self._runtime.later(ANSWER_SECONDS, lambda: self.store(NO_ROOTS))
        self._pending = ClientRequest(LIST_ROOTS, self._answered), timer
        self._requests.send(self._pending[0], during)

    def _answered(self, reply: Message) -> None:
        self._stop_asking()
        self.store(Roots.from_reply(reply))

    def _stop_asking(self) -> None:
        if self._pending is not None:
            (request, timer), self._pending = self._pending, None
            timer.cancel()
            request.withdraw()
