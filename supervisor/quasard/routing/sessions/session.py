"""One connected client: the way in for each of its messages, and its open calls."""

from typing import Any

from quasard.routing.call import Call, Outcome
from quasard.routing.client import Change, Client, Origin
from quasard.routing.ports import Peer
from quasard.routing.processes.relay import Services
from quasard.routing.roots import NO_ROOTS
from quasard.routing.sessions import methods
from quasard.routing.sessions.subscriptions import ClientSubscriptions
from quasard.routing.views.merged import MergedView
from quasard.routing.views.single import SingleView
from quasard.routing.views.view import Directory, View
from quasard.wire import codes, revisions
from quasard.wire.codec import NULL, Malformed, Message, encode, load, members, members_at
from quasard.wire.envelope import Fault

_ID_STARTS = frozenset(b'"-0123456789')


class Session(Client):
    """Owns one client's open calls and the state of its handshake."""

    def __init__(
        self, services: Services, directory: Directory, origin: Origin, peer: Peer
    ) -> None:
        super().__init__(services.runtime, origin, peer)
        name = origin.server
        self.view: View = SingleView(self, directory, name) if name else MergedView(self, directory)
        self.subscriptions = ClientSubscriptions(self, self.view, services.tasks)
        self.calls: dict[bytes, Call] = {}
        self._asking = services.asking
        self._methods = methods.Methods(self, self.view, self.subscriptions, services.tasks)
        self._legacy_for_good = False
        self._declared: tuple[Any, Any] | None = None

    @property
    def busy(self) -> bool:
        """Whether it is owed an answer that will come by itself."""
        return len(self.calls) > len(self.subscriptions.listens)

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
                self._take_request(Call(self, method, message, params, self._answer, size))
        except Malformed as error:
            if identifier is not None:
                self.refuse(identifier, Fault(codes.INVALID_PARAMS, f"params: {error}"))
        self.runtime.flush()

    def refuse(self, identifier: Any, fault: Fault) -> None:
        """Answer a request that never became a call."""
        self.peer.send(fault.reply(identifier), None if identifier is None else encode(identifier))

    def introduce(self, revision: str, capabilities: dict[str, Any], client_info: Any) -> None:
        super().introduce(revision, capabilities, client_info)
        self._legacy_for_good = not self.modern
        self.runtime.flush()  # The request that brought the news must go to the right process.

    def server_info(self) -> Any:
        return self.view.server_info()

    def list_changed(self, capability: str, message: Message) -> None:
        self.notify(message)
        for listen in self.subscriptions.listens:
            if capability in listen.lists:
                listen.send(message)

    def end_input(self) -> None:
        """The client will send no more, so it cannot answer a question."""
        self.initialized = False
        self.requests.refuse_all("the client has left")
        self.runtime.flush()

    def fail_calls(self, fault: Fault) -> None:
        for call in list(self.calls.values()):
            if call.method != "subscriptions/listen":  # A broken stream makes it listen again.
                call.fail(fault, Outcome.UNKNOWN)
        self.runtime.flush()

    def close(self) -> None:
        if self.closed:
            return
        self.closed, self.initialized = True, False
        for call in list(self.calls.values()):
            call.cancel("the client has left")
        if not self.stateless:  # A stateless client's retry comes in another session.
            self._asking.cancel_parked(self)
        self.requests.refuse_all("the client has left")
        self.roots_cache.store(NO_ROOTS)
        self.subscriptions.close()
        super().close()

    def _answer(self, call: Call, reply: Message | None) -> None:
        if self.calls.pop(call.key, None) is not None and reply is not None:
            reply["id"] = call.id
            self.peer.send(reply, call.key)

    def _take_request(self, call: Call) -> None:
        key, calls, method = call.key, self.calls, call.method
        if key[0] not in _ID_STARTS:
            self.refuse(None, Fault(codes.INVALID_REQUEST, "id must be a string or a number"))
            return
        if key in calls:
            self.refuse(call.id, Fault(codes.INVALID_REQUEST, "a request with this id is open"))
            return
        calls[key] = call
        try:
            if len(calls) > self.runtime.limits.open_calls:
                raise self.over_limit("open calls")
            modern = not self._legacy_for_good and self._is_modern(call)
            if modern:
                self._read_envelope(call)
                if "requestState" in call.params and (parked := self._asking.resume(call)):
                    if key in calls:  # Unless it has been answered, or parked again.
                        calls[key] = parked
                    return
            if method == "tools/call":
                self.view.call_tool(call)
            else:
                self._methods.handle(call, modern=modern)
        except Fault as fault:
            call.fail(fault)
        except Malformed as error:
            call.fail(Fault(codes.INVALID_PARAMS, f"params: {error}"))

    def _is_modern(self, call: Call) -> bool:
        if call.method == "initialize":
            # A client may fall back after `server/discover`, but not with modern calls open.
            has_calls = len(self.calls) > 1 or self in self._asking.by_client
            return self.origin.modern_only or (self.modern and has_calls)
        enveloped = call.meta is not None and revisions.VERSION_KEY in call.meta
        return enveloped or self.modern or call.method == "server/discover"

    def _read_envelope(self, call: Call) -> None:
        meta = call.meta or {}
        declared = meta.get(revisions.VERSION_KEY), meta.get(revisions.CAPABILITIES_KEY)
        if declared != self._declared:
            capabilities = revisions.check_envelope(meta)
            self._declared = declared[0].copy(), declared[1].copy()  # type: ignore[union-attr]
            self.introduce(
                revisions.MODERN, capabilities, load(meta.get(revisions.CLIENT_INFO_KEY))
            )
        if revisions.LOG_LEVEL_KEY in meta:
            call.read_log_level(meta)

    def _take_notification(self, method: str, message: Message) -> None:
        params = members_at(message.get("params"))
        if method == "notifications/cancelled":
            if call := self.calls.get(encode(params.get("requestId"))):
                call.cancel(params.get("reason"))
        elif method == "notifications/initialized":
            self.initialized = not self.modern
            self._tell(Change.INITIALIZED)
        elif method == "notifications/roots/list_changed":
            self.roots_cache.invalidate()
            self._tell(Change.ROOTS)
        elif method == "notifications/progress":
            self.requests.take_progress(params)
        # A request without an id would reach the server past every filter and check of ownership.
        elif method not in methods.REQUESTS:
            self.view.notify_server(message)

    def _take_reply(self, message: Message) -> None:
        if "result" in message or "error" in message:
            self.requests.take_reply(message)
        else:
            self.refuse(message.get("id"), Fault(codes.INVALID_REQUEST, "method must be a string"))
