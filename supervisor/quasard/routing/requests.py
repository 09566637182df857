"""Requests that go to a client: a server's questions, and the daemon's own `roots/list`."""

from collections.abc import Callable

from quasard.routing.ports import Peer
from quasard.wire import codes, envelope
from quasard.wire.codec import Message, encode, members_at
from quasard.wire.envelope import Fault

Handler = Callable[[Message], None]


class ClientRequest:
    """Owns the state of one request. `on_answer` runs once, unless the request is withdrawn."""

    def __init__(self, message: Message, on_answer: Handler, on_progress: Handler | None = None):
        self.message = message
        self.on_progress = on_progress
        self.open = True
        self._on_answer = on_answer
        self._retract: Callable[[], None] | None = None

    def sent(self, retract: Callable[[], None]) -> None:
        self._retract = retract

    def answer(self, reply: Message) -> None:
        if self.open:
            self.open = False
            self._on_answer(reply)

    def refuse(self, why: str) -> None:
        self.answer(Fault(codes.NO_CLIENT, f"Quasar got no answer: {why}").reply())

    def withdraw(self) -> None:
        was_open, self.open = self.open, False
        if was_open and self._retract is not None:
            self._retract()


class OpenRequests:
    """Owns the requests that one legacy client has not answered, by their JSON id."""

    def __init__(self, peer: Peer, new_id: Callable[[], str]) -> None:
        self._peer = peer
        self._new_id = new_id
        self._open: dict[bytes, ClientRequest] = {}

    def __contains__(self, key: bytes) -> bool:
        return key in self._open

    def send(self, request: ClientRequest, during: bytes | None) -> None:
        identifier = self._new_id()
        message = request.message | {"jsonrpc": "2.0", "id": identifier}
        params = members_at(message, "params")
        if "progressToken" in (meta := members_at(params, "_meta")):
            message["params"] = params | {"_meta": meta | {"progressToken": identifier}}

        def retract() -> None:
            if self._open.pop(encode(identifier), None) is not None:
                cancel = envelope.notification("notifications/cancelled", {"requestId": identifier})
                self._peer.send(cancel, during)

        request.sent(retract)
        self._open[encode(identifier)] = request
        self._peer.send(message, during)

    def take_reply(self, reply: Message) -> None:
        if request := self._open.pop(encode(reply.get("id")), None):
            request.answer(reply)

    def take_progress(self, params: Message) -> None:
        request = self._open.get(encode(params.get("progressToken")))
        if request is not None and request.on_progress is not None:
            request.on_progress(params)

    def refuse_all(self, why: str) -> None:
        while self._open:
            self._open.popitem()[1].refuse(why)
