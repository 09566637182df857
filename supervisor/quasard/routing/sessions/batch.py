"""JSON-RPC batches, which revision 2025-03-26 allows. They are split here and never forwarded."""

from collections.abc import Callable
from typing import Any

from quasard.routing.sessions.session import Session
from quasard.wire import codes
from quasard.wire.codec import Message, encode, members_at
from quasard.wire.envelope import Fault


class Batch:
    """Owns the replies to one batch, until all can be sent together."""

    def __init__(self, session: Session, deliver: Callable[[list[Message]], None]) -> None:
        self._session = session
        self._deliver = deliver
        self._replies: list[Message] = []
        self._open: set[bytes] = set()
        self._reading = True

    def read(self, items: list[Any]) -> None:
        for item in items:
            message = members_at(item)
            if not message:
                self._replies.append(Fault(codes.INVALID_REQUEST, "not a message").reply())
                continue
            if "method" in message and "id" in message:
                self._open.add(encode(message["id"]))
            self._session.receive(message, len(item))
        self._reading = False

    def take(self, message: Message, call: bytes | None) -> bool:
        """Keep `message` if it is one of this batch's replies."""
        if "method" in message or call is None or call not in self._open:
            return False
        self._open.remove(call)
        self._replies.append(message)
        return True

    def finish(self) -> bool:
        """Deliver if every request has been answered or cancelled."""
        if self._reading or any(key in self._session.calls for key in self._open):
            return False
        if self._replies:
            self._deliver(self._replies)
        return True
