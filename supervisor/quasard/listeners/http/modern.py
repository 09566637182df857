"""A request of the stateless era: a client for as long as its response is open."""

from __future__ import annotations

from quasard.listeners.http.callers import Caller, identity
from quasard.listeners.http.clients import Clients, HttpClient
from quasard.listeners.http.posts import Posted, Target
from quasard.listeners.http.requests import Refusal, Request
from quasard.listeners.http.response import Response
from quasard.routing.views.waiting import CatalogWait
from quasard.wire import codes, headers, revisions
from quasard.wire.codec import Malformed, Message, load, members_at, text_at
from quasard.wire.description import TOOLS
from quasard.wire.envelope import Fault, error_code

_STATUS = {
    codes.METHOD_NOT_FOUND: 404,
    codes.HEADER_MISMATCH: 400,
    codes.MISSING_CAPABILITY: 400,
    codes.UNSUPPORTED_VERSION: 400,
}


def serve(
    clients: Clients,
    target: Target,
    caller: Caller | None,
    request: Request,
    response: Response,
    posted: Posted,
) -> None:
    """Raises a Fault for a request that is malformed, or that its headers belie."""
    if posted.id is None:
        if posted.method is None:
            raise Refusal(400, f"MCP {revisions.MODERN} has no replies from a client")
        # A cancel by id must not be honoured: the id could be another client's.
        response.whole(202)
        return
    params = members_at(posted.message.get("params"))
    meta = members_at(params.get("_meta"))
    version = text_at(meta, revisions.VERSION_KEY)
    if version is not None and revisions.CAPABILITIES_KEY in meta:
        headers.check_request(request.headers, posted.method, params, version)
    capabilities = revisions.check_envelope(meta)
    info = load(meta.get(revisions.CLIENT_INFO_KEY))
    if posted.method == "subscriptions/listen" and not response.takes_stream:
        raise Refusal(406, "subscriptions/listen needs Accept: text/event-stream")
    clients.check_room(target)

    name = text_at(info, "name") if isinstance(info, dict) else None
    who = identity(name, target) if caller is None else caller.identity(name, target)
    client = ModernRequest(clients, target, who, response, watched=caller is not None)
    client.session.introduce(revisions.MODERN, capabilities, info)  # For the trace and the lookup.
    tool = text_at(params, "name") if posted.method == "tools/call" else None
    if tool is None:
        client.deliver(posted)
    else:
        client.call_tool(tool, request, posted, params)


class ModernRequest(HttpClient):
    """Owns the response to one request, and the wait for its tool's schema."""

    _wait: CatalogWait | None = None

    def __init__(
        self, clients: Clients, target: Target, identity: str, response: Response, *, watched: bool
    ) -> None:
        super().__init__(clients, target, identity, watched=watched)
        self._response = response
        response.on_gone = self.close  # Which is how a client of this era cancels.

    @property
    def backlog(self) -> int:
        return self._response.outlet.backlog

    def call_tool(self, name: str, request: Request, posted: Posted, params: Message) -> None:
        """Deliver the call once its headers have been compared with the tool's schema."""
        session = self.session

        def proceed(tool: Message | None) -> None:
            try:
                headers.check_arguments(request.headers, params, tool)
            except Fault as fault:
                session.refuse(posted.id, fault)
            except Malformed as error:
                session.refuse(posted.id, Fault(codes.INVALID_PARAMS, f"params: {error}"))
            else:
                self.deliver(posted)

        tool = session.view.find_tool(name)
        if tool is not None:
            proceed(tool)
            return
        # Its server may be starting. The call would have to wait for that in any case.
        view = session.view
        self._wait = CatalogWait(session, TOOLS, lambda: proceed(view.find_tool(name)))
        self._wait.begin(view.awaited_for_name(name), optional=False)
        session.runtime.flush()

    def send(self, message: Message, call: bytes | None) -> None:
        if "method" in message:
            self._response.event(self.encode(message))
            return
        code = error_code(message) if "error" in message else None
        status = _STATUS.get(code, 200) if type(code) is int else 200
        self._response.reply(self.encode(message), status)
        self.clients.close_soon(self)

    def close(self) -> None:
        if self._wait is not None:
            self._wait.cancel()
        super().close()
