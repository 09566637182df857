"""The request table of one connection to a server."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any

from attrs import frozen

from quasard import __version__
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message, load, text_at

QUASAR_INFO = {"name": "quasar", "version": __version__}

# Takes a server's request or notification: the method, the message, and the id of the request on
# whose stream it came, where the transport can tell.
OnMessage = Callable[[str, Message, int | None], None]


def upstream_id(value: Any) -> int | None:
    """One of our ids or tokens as a server echoed it. Some turn 7 into "7" or 7.0."""
    try:
        return int(value)
    except (TypeError, ValueError):
        try:
            return int(str(load(value)).removesuffix(".0"))
        except ValueError:
            return None


@frozen
class Exit:
    """How a process or a remote connection ended."""

    reason: str
    unread: frozenset[int] = frozenset()  # Requests that it provably never saw.
    by_itself: bool = True  # False when it was killed, which says nothing about the server.
    retry_after: float = 0  # The least wait that the server asked for.
    needs_user: bool = False  # Trying again is of no use until someone acts, as by logging in.


class Link:
    """Owns one connection's pending requests. It never reuses an id."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send
        self.revision: str = revisions.LATEST_LEGACY
        self.modern = False
        self.capabilities: dict[str, Any] = {}
        self.client_info: Any = QUASAR_INFO
        self._pending: dict[int, Callable[[Message], None]] = {}
        self.received = 0  # How many messages the server has sent.
        self.last_id = 0
        self.last_answered = 0  # The highest id that the server has replied to.
        self._on_message: OnMessage = lambda *_: None
        self._after: Callable[[], None] = lambda: None
        self._says_jsonrpc = False

    def attach(self, on_message: OnMessage, after: Callable[[], None] = lambda: None) -> None:
        """`after` runs each time that a message from the server has been handled."""
        self._on_message, self._after = on_message, after

    def declare(self, capabilities: dict[str, Any], client_info: Any) -> None:
        """Set who the daemon's own requests claim to come from."""
        self.capabilities, self.client_info = capabilities, client_info

    def speak(self, revision: str) -> None:
        self.revision = revision
        self.modern = revision >= revisions.MODERN

    def expect(self, on_reply: Callable[[Message], None]) -> int:
        self.last_id = identifier = self.last_id + 1
        self._pending[identifier] = on_reply
        return identifier

    @property
    def pending(self) -> Set[int]:
        """The ids of the requests that still await a reply."""
        return self._pending.keys()

    def forget(self, identifier: int) -> None:
        """Ignore the reply to this request, if one comes."""
        self._pending.pop(identifier, None)

    def redirect(self, identifier: int, on_reply: Callable[[Message], None]) -> None:
        self._pending[identifier] = on_reply

    def edit_reply(self, identifier: int, edit: Callable[[Message], Message]) -> None:
        """Pass the reply to this request through `edit` before its handler sees it."""
        handler = self._pending[identifier]
        self._pending[identifier] = lambda reply: handler(edit(reply))

    def request(
        self, method: str, params: Message, on_reply: Callable[[Message], None] = lambda _: None
    ) -> int:
        """Send a request of the daemon's own."""
        if self.modern:
            params = params | {"_meta": revisions.envelope(self.capabilities, self.client_info)}
        identifier = self.expect(on_reply)
        self.send(envelope.request(identifier, method, params))
        return identifier

    def cancel(self, identifier: int, reason: Any = None) -> None:
        params = {"requestId": identifier} | ({} if reason is None else {"reason": reason})
        self.send(envelope.notification("notifications/cancelled", params))

    def receive(self, message: Message, during: int | None = None) -> bool:
        """Take one message from the server. False if it is not JSON-RPC at all."""
        if "jsonrpc" in message:
            self._says_jsonrpc = True
        elif self._says_jsonrpc:
            return False  # A structured log line may well have an "id" and an "error".
        if "method" in message and "result" not in message and "error" not in message:
            method = text_at(message, "method")
            if method is None:
                return False
            self.received += 1
            self._on_message(method, message, during)
            self._after()
            return True
        identifier = upstream_id(message.get("id"))
        if identifier is None:
            return False
        if "result" not in message and "error" not in message:
            if "jsonrpc" not in message:
                return False
            text = "the server's reply has neither a result nor an error"
            message = envelope.Fault(codes.INTERNAL_ERROR, text).reply()
        self.received += 1
        on_reply = self._pending.pop(identifier, None)
        if on_reply is not None:
            # Hand-written servers often send both, one of them null.
            if "error" in message and "result" in message:
                del message["error" if load(message["error"]) is None else "result"]
            if identifier > self.last_answered:
                self.last_answered = identifier
            on_reply(message)
            self._after()
        return True
