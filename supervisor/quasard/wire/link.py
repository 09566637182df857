"""The request table of one connection to a server."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any

from attrs import frozen

from quasard import __version__
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message, load, text_at

QUASAR_INFO = {"name": "quasar", "version": __version__}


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
    """Gives out ids that are never reused, and hands each reply to its one taker."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send
        self.revision: str = revisions.LATEST_LEGACY
        self.modern = False
        self.capabilities: dict[str, Any] = {}
        self._pending: dict[int, Callable[[Message], None]] = {}
        self.heard = 0
        # Takes the server's requests and notifications: the method, the message, and the id of
        # the request on whose stream it came, where the transport can tell.
        self.on_message: Callable[[str, Message, int | None], None] = lambda *_: None
        self._last_id = 0
        self._says_jsonrpc = False

    def speak(self, revision: str) -> None:
        self.revision = revision
        self.modern = revision >= revisions.MODERN

    def expect(self, on_reply: Callable[[Message], None]) -> int:
        self._last_id = identifier = self._last_id + 1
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
            params = params | {"_meta": revisions.envelope(self.capabilities, QUASAR_INFO)}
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
            self.heard += 1
            self.on_message(method, message, during)
            return True
        identifier = upstream_id(message.get("id"))
        if identifier is None:
            return False
        if "result" not in message and "error" not in message:
            if "jsonrpc" not in message:
                return False
            text = "the server's reply has neither a result nor an error"
            message = envelope.Fault(codes.INTERNAL_ERROR, text).reply()
        self.heard += 1
        on_reply = self._pending.pop(identifier, None)
        if on_reply is not None:
            # Hand-written servers often send both, one of them null.
            if "error" in message and "result" in message:
                del message["error" if load(message["error"]) is None else "result"]
            on_reply(message)
        return True
