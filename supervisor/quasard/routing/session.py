"""One client: what it has said about itself, and the way in for each of its messages."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from quasard.routing import listing, methods
from quasard.routing.asking import Asked, Parking
from quasard.routing.call import Call
from quasard.routing.keys import Traits
from quasard.routing.merged import Merged
from quasard.routing.roots import ClientRoots
from quasard.routing.single import Single
from quasard.routing.view import View
from quasard.wire import codes, revisions
from quasard.wire.codec import NULL, Malformed, Message, encode, load, members, members_at, text_at
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.instance import Instance
    from quasard.routing.listen import Listen
    from quasard.routing.ports import Peer
    from quasard.routing.router import Router
    from quasard.routing.server import Server
    from quasard.routing.subscriptions import Watch
    from quasard.wire.description import Kind

_ID_STARTS = frozenset(b'"-0123456789')


class Session:
    def __init__(
        self,
        router: Router,
        peer: Peer,
        *,
        server: str | None = None,
        folder: str | None = None,
        environ: Mapping[str, str] | None = None,
        casual: bool = False,
        stateless_as: str | None = None,
    ) -> None:
        """`server` picks the single view. A `casual` client takes any process that is running.

        A transport with no lasting connection opens a session for each modern request. Those
        with equal `stateless_as` count as one client for tasks, retries and private processes.
        """
        self.router = router
        self.peer = peer
        self.now = router.world.now
        self.folder = folder
        self.environ = environ or {}
        self.casual = casual
        self.stateless = stateless_as is not None
        self.number = router.session_number()
        self.identity: Hashable = self.number if stateless_as is None else stateless_as
        self.modern = self.stateless
        self.revision = revisions.MODERN if self.modern else revisions.LATEST_LEGACY
        self.capabilities: dict[str, Any] = {}
        self.client_info: Any = None
        self.shows_apps = False
        self.initialized = False
        self.closed = False
        self.log_level: str | None = None
        self.view: View = Merged(self) if server is None else Single(self, server)
        self.roots = ClientRoots(self)
        self.calls: dict[bytes, Call] = {}
        self.parked: set[Call] = set()
        self.errands: set[Call] = set()  # Requests that the daemon makes on its behalf.
        self.asked: dict[bytes, Asked] = {}
        self.seats: dict[Server, Instance] = {}
        self.servers: set[Server] = set()  # Every one that may hold something of this client's.
        self.watches: dict[str, Watch] = {}
        self.listens: set[Listen] = set()
        self.shown: dict[tuple[str, Kind], Hashable] = {}
        self._shook_hands = False
        self._declared: tuple[Any, Any] | None = None
        self._envelope: Message | None = None
        router.sessions.add(self)

    def receive(self, message: Message, size: int = 0) -> None:
        """Take one message, as `codec.members` gives it. `size` is its length in bytes."""
        identifier = message.get("id")
        try:
            method = load(message.get("method"))
            if type(method) is not str:
                self._take_reply(message)
            elif identifier is None:
                self._take_notification(method, message)
            else:
                given = message.get("params", NULL)
                params = {} if given == NULL else members(given)
                self._take_request(Call(self, method, message, params, size))
        except Malformed as error:
            if identifier is not None:
                self.refuse(identifier, Fault(codes.INVALID_PARAMS, f"params: {error}"))

    def refuse(self, identifier: Any, fault: Fault) -> None:
        """Answer a request that never became a call."""
        self.peer.send(fault.reply(identifier), None if identifier is None else encode(identifier))

    def _take_request(self, call: Call) -> None:
        key, calls = call.key, self.calls
        if key[0] not in _ID_STARTS:
            self.refuse(None, Fault(codes.INVALID_REQUEST, "id must be a string or a number"))
            return
        if key in calls:
            self.refuse(call.id, Fault(codes.INVALID_REQUEST, "a request with this id is open"))
            return
        calls[key] = call
        method, params = call.method, call.params
        try:
            if len(calls) > self.router.limits.open_calls:
                self.check_room(len(calls), "open calls")
            if "_meta" in params:
                call.meta = meta = members_at(params["_meta"])
                if meta.get("progressToken", NULL) != NULL:
                    call.token = meta["progressToken"]
            modern = not self._shook_hands and self._is_modern(call)
            if modern:
                self._read_envelope(call)
                if "requestState" in params and Parking.resumes(call):
                    return
            if method == "tools/call":
                self.view.call_tool(call)
                return
            own, other = methods.LEGACY, methods.MODERN
            if modern:
                own, other = other, own
            if method in own:
                own[method](call)
            elif method in other:
                raise Fault(codes.METHOD_NOT_FOUND, f"Method not found in MCP {self.revision}")
            else:
                self.view.forward(call)
        except Fault as fault:
            call.fail(fault)
        except Malformed as error:
            call.fail(Fault(codes.INVALID_PARAMS, f"params: {error}"))

    def _is_modern(self, call: Call) -> bool:
        if call.method == "initialize":
            # A client may fall back after `server/discover`, but not with modern calls open.
            return self.stateless or (self.modern and len(self.calls) + len(self.parked) > 1)
        enveloped = call.meta is not None and revisions.VERSION_KEY in call.meta
        return enveloped or self.modern or call.method == "server/discover"

    def _read_envelope(self, call: Call) -> None:
        meta = call.meta or {}
        declared = meta.get(revisions.VERSION_KEY), meta.get(revisions.CAPABILITIES_KEY)
        if declared != self._declared:
            capabilities = revisions.check_envelope(meta)
            self._declared = declared[0].copy(), declared[1].copy()  # type: ignore[union-attr]
            self.introduce(revisions.MODERN, capabilities, meta.get(revisions.CLIENT_INFO_KEY))
        if revisions.LOG_LEVEL_KEY in meta:
            call.log_level = text_at(meta, revisions.LOG_LEVEL_KEY)
            if call.log_level not in revisions.LOG_LEVELS:
                call.log_level = None
                raise Fault(codes.INVALID_PARAMS, f"{revisions.LOG_LEVEL_KEY} is not a log level")

    def introduce(self, revision: str, capabilities: dict[str, Any], client_info: Any) -> None:
        self.revision, self.capabilities = revision, capabilities
        self.client_info = load(client_info)
        self.modern = revision == revisions.MODERN
        self._shook_hands = not self.modern
        self.shows_apps = listing.shows_apps(capabilities)
        self._envelope = None
        self.move()

    def envelope(self) -> Message:
        """The `_meta` that a modern server needs in this client's name."""
        if self._envelope is None:
            declared = {k: v for k, v in self.capabilities.items() if k != "tasks"}
            self._envelope = revisions.envelope(declared, self.client_info)
        return self._envelope

    def _take_notification(self, method: str, message: Message) -> None:
        params = members_at(message.get("params"))
        if method == "notifications/cancelled":
            call = self.calls.get(encode(params.get("requestId")))
            if call is not None:
                call.cancel(params.get("reason"))
        elif method == "notifications/initialized":
            self.initialized = not self.modern
            self.move()
            for instance in self.seats.values():
                if instance.roots.told and "roots" in self.capabilities:
                    instance.roots.changed()  # It asked before the client could be asked.
        elif method == "notifications/roots/list_changed":
            self.roots.changed()
            self.move()
            for instance in self.seats.values():
                instance.roots.changed()
        elif method == "notifications/progress":
            asked = self.asked.get(encode(params.get("progressToken")))
            if asked is not None and asked.on_progress is not None:
                asked.on_progress(params)
        elif self.view.name is not None:
            for instance in self.seats.values():
                room = instance.process.backlog <= self.router.limits.queue_bytes
                if instance.link is not None and instance.up and room:
                    instance.link.send(message)

    def _take_reply(self, message: Message) -> None:
        if "result" in message or "error" in message:
            asked = self.asked.pop(encode(message.get("id")), None)
            if asked is not None:
                asked.answer(message)
        else:
            self.refuse(message.get("id"), Fault(codes.INVALID_REQUEST, "method must be a string"))

    def answer(self, call: Call, reply: Message) -> None:
        if self.calls.pop(call.key, None) is not None:
            reply["id"] = call.id
            self.peer.send(reply, call.key)

    def notify(self, message: Message, during: bytes | None = None) -> None:
        """Send to a legacy client. Some never say `initialized`, and take any line as a reply."""
        if self.initialized and not self.closed:
            self.peer.send(message, during)

    def check_room(self, count: int, what: str) -> None:
        limit = self.router.limits.open_calls
        if count >= limit:
            raise Fault(codes.OVER_LIMIT, f"this client has {limit} {what} (limits.openCalls)")

    def traits(self) -> Traits:
        return Traits(
            self.identity,
            self.folder,
            self.environ,
            self.modern,
            self.capabilities,
            self.roots.known,
        )

    def move(self) -> None:
        for server in list(self.seats):
            server.seating.reseat(self)

    @property
    def busy(self) -> bool:
        """Whether it is owed an answer that will come by itself."""
        return len(self.calls) > len(self.listens)

    @property
    def label(self) -> str:
        name = self.client_info.get("name") if isinstance(self.client_info, dict) else None
        return f"{str(name or 'client')[:60]} #{self.number}" + (
            f" in {self.folder}" if self.folder else ""
        )

    def end_input(self) -> None:
        """The client will send no more, so questions to it are in vain."""
        self.initialized = False
        while self.asked:
            self.asked.popitem()[1].refuse("the client has left")

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self.router.sessions.discard(self)
        # A stateless client's parked calls wait for the session that brings its retry.
        for call in [*self.calls.values(), *self.errands, *(() if self.stateless else self.parked)]:
            call.cancel("the client has left")
        self.end_input()
        self.roots.close()
        while self.watches:
            self.watches.popitem()[1].stop()
        for server in self.servers:
            server.forget(self)
        self.servers.clear()
