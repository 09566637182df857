"""Decides what each request is: a legacy session's, a modern one, a scrape, or a mistake."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from functools import lru_cache, partial

from quasard.listeners.http import modern, posts
from quasard.listeners.http.callers import Caller, Source
from quasard.listeners.http.clients import Clients
from quasard.listeners.http.guard import Guard
from quasard.listeners.http.legacy import LegacySession
from quasard.listeners.http.posts import Posted, Target
from quasard.listeners.http.requests import Refusal, Request
from quasard.listeners.http.response import Response
from quasard.routing.router import Router
from quasard.wire import codes, headers, revisions
from quasard.wire.codec import Malformed, encode, members_at
from quasard.wire.envelope import Fault
from quasard.wire.tap import Tap

_LEGACY_VERSIONS = frozenset({None, *revisions.LEGACY})
_METHODS = b"GET, POST, DELETE"
_NO_SESSION = "Mcp-Session-Id is missing: POST initialize, and send the id that it gives"


class Endpoint:
    """Owns the table of legacy sessions."""

    def __init__(
        self, router: Router, tap: Tap, guard: Guard, scrape: Callable[[Response], None]
    ) -> None:
        self._guard = guard
        self._scrape = scrape
        self._clients = Clients(router, tap, self._make_room)
        self._sessions: dict[str, LegacySession] = {}

    def admit(self, request: Request) -> None:
        given = request.headers
        self._guard.check_place(request)
        # Before the token, so that a client that looks for OAuth pages learns that there are none.
        posts.target(request.target)
        if request.method != "OPTIONS":  # A browser sends no credentials with it.
            self._guard.check_token(request)
        elif "transfer-encoding" in given or given.get("content-length", "0") != "0":
            raise Refusal(400, "OPTIONS takes no body")

    def handle(self, request: Request, response: Response, source: Source) -> None:
        target, identifier = posts.target(request.target), None
        if not source.settled and self._needs_caller(target, request):
            resume = partial(self._resume, request, response, source)
            if not source.settle(request, resume):
                return
        caller = None if target.agent else source.caller
        try:
            if request.method != "POST" or target.metrics:
                self._other(target, caller, request, response)
                return
            if not _is_json(request.headers.get("content-type", "")):
                raise Refusal(415, "Content-Type must be application/json")
            if not (response.takes_json or response.takes_stream):
                raise Refusal(406, "Accept must have application/json or text/event-stream")
            posted = posts.read(request.body)
            request.body = b""  # The connection keeps its last request.
            if isinstance(posted, list):
                self._session(target, request).post(posted, response, caller, is_batch=True)
            else:
                identifier = posted.id
                self._post(target, caller, request, response, posted)
        except Refusal as refusal:
            response.refuse(refusal, identifier)
        except Fault as fault:
            response.whole(400, encode(fault.reply(identifier)))
        except Malformed as error:  # Some value in it cannot be read, such as a number too long.
            response.refuse(Refusal(400, f"params: {error}", codes.INVALID_PARAMS), identifier)

    def age(self, seconds: float) -> None:
        for session in list(self._sessions.values()):
            session.age(seconds)
        self._keep_reserve()

    def close(self) -> None:
        for client in list(self._clients.open):
            client.end("the HTTP listener stopped")

    def _needs_caller(self, target: Target, request: Request) -> bool:
        if target.agent or target.metrics or request.method not in ("POST", "GET"):
            return False
        session = self._sessions.get(request.headers.get(headers.SESSION, ""))
        if session is None or request.headers.get(headers.VERSION) not in _LEGACY_VERSIONS:
            return request.method == "POST"
        return session.has_callers

    def _resume(
        self, request: Request, response: Response, source: Source, error: OSError | None
    ) -> None:
        if error is None:
            self.handle(request, response, source)
            return
        # To go on without knowing would give this client the state of others with its name.
        text = f"cannot tell which process is calling ({error.strerror}); the call was not run"
        closing = b"connection: close\r\n" if request.keep_alive else b""
        response.refuse(Refusal(503, text, codes.OVER_LIMIT, closing))

    def _keep_reserve(self) -> None:
        """The socket's listener cannot end a session, so an eighth of the places is kept free."""
        self._make_room(self._clients.router.runtime.limits.clients * 7 // 8)

    def _make_room(self, most: int) -> None:
        excess = len(self._clients.router.clients) - most
        if excess > 0:
            spare = [each for each in self._sessions.values() if each.may_be_abandoned]
            for session in heapq.nsmallest(excess, spare, key=lambda each: each.worth):
                session.close()

    def _post(
        self,
        target: Target,
        caller: Caller | None,
        request: Request,
        response: Response,
        posted: Posted,
    ) -> None:
        version = request.headers.get(headers.VERSION)
        opens = posted.method == "initialize" and posted.id is not None
        in_session = version in _LEGACY_VERSIONS and headers.SESSION in request.headers
        if (opens or not in_session) and _is_modern(version, posted, opens):
            modern.serve(self._clients, target, caller, request, response, posted)
        elif opens:
            self._clients.check_room(target)
            session = LegacySession(self._clients, target, self._sessions, caller)
            self._keep_reserve()  # It spares the new session, which has had no request yet.
            session.initialize(posted, response)
        else:
            self._session(target, request).post([posted], response, caller, is_batch=False)

    def _other(
        self, target: Target, caller: Caller | None, request: Request, response: Response
    ) -> None:
        method, given = request.method, request.headers
        if method == "OPTIONS":
            if request.reply_headers:  # The origin is one of allowedOrigins.
                wanted = given.get("access-control-request-headers", "").replace("\n", ",")
                response.headers += b"access-control-allow-methods: %s\r\n" % _METHODS
                response.headers += b"access-control-allow-headers: %s\r\n" % wanted.encode()
            response.whole(200)
        elif target.metrics:
            if method not in ("GET", "HEAD"):
                raise Refusal(405, "/metrics takes GET", headers=b"allow: GET, HEAD\r\n")
            self._scrape(response)
        elif headers.SESSION not in given or given.get(headers.VERSION) == revisions.MODERN:
            text = "outside a session there is only POST; the old HTTP+SSE transport is not served"
            raise Refusal(405, text, headers=b"allow: POST\r\n")
        elif method == "DELETE":
            self._session(target, request).end("the session was ended")
            response.whole(200)
        elif method != "GET":
            raise Refusal(405, f"{method} means nothing here", headers=b"allow: %s\r\n" % _METHODS)
        elif not response.takes_stream:
            raise Refusal(406, "GET needs Accept: text/event-stream")
        else:
            self._session(target, request).listen(response, caller)

    def _session(self, target: Target, request: Request) -> LegacySession:
        version = request.headers.get(headers.VERSION)
        if version == revisions.MODERN:
            raise Refusal(400, f"MCP {version} has no batches")
        if version not in _LEGACY_VERSIONS:
            data = {"supported": [revisions.MODERN, *revisions.LEGACY[::-1]], "requested": version}
            raise Fault(codes.UNSUPPORTED_VERSION, "Unsupported protocol version", data)
        if headers.SESSION not in request.headers:
            raise Refusal(400, _NO_SESSION)
        found = self._sessions.get(request.headers[headers.SESSION])
        if found is None or found.session.origin.server != target.server:
            raise Refusal(404, "Session not found: it has ended, so initialize again")
        return found


@lru_cache(maxsize=16)
def _is_json(content_type: str) -> bool:
    return content_type.partition(";")[0].strip().lower() == "application/json"


def _is_modern(version: str | None, posted: Posted, opens: bool) -> bool:
    if (version == revisions.MODERN and not opens) or posted.method == "server/discover":
        return True
    return revisions.VERSION_KEY in members_at(posted.message, "params", "_meta")
