"""Streamable HTTP in both eras: a POST for each message, whose response carries the reply."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Callable
from functools import partial

import httpx2
import trio

from quasard.upstream.remote.errors import (
    BrokenResponse,
    HttpStatusError,
    RemoteError,
    SessionExpired,
    is_final,
    status_of,
)
from quasard.upstream.remote.events import Event, EventParser
from quasard.upstream.remote.http_client import HttpClient, body_as_line
from quasard.upstream.remote.link_state import LinkState, Outgoing, ReopenBackoff, each_event
from quasard.upstream.remote.origin import Body, is_stream, read
from quasard.wire import codes, envelope, headers
from quasard.wire.codec import encode

POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
# Time for the server to end a finished stream itself, which keeps the connection reusable.
_LINGER_SECONDS = 1
_STREAM_WAIT_SECONDS = 0.5  # Some servers send no headers until they have an event.
_RESUME_TRIES = 5
_REMEMBERED_EVENTS = 4096
_ABOUT_SESSION = re.compile(rb"session|not initiali[sz]ed", re.IGNORECASE)


class Streamable:
    """Owns the session id, the GET stream and the record of events already delivered."""

    def __init__(self, http: HttpClient, link_state: LinkState) -> None:
        self._http = http
        self._link_state = link_state
        self._session: dict[str, str] = {}
        self._has_stream = False
        self._initialized = trio.Event()
        self._seen: deque[int] = deque(maxlen=_REMEMBERED_EVENTS)

    async def send(self, outgoing: Outgoing) -> None:
        if outgoing.method != "notifications/initialized":
            await self._post(outgoing)
            return
        # Open the GET stream first. A server asks for roots right after `initialized`, and drops
        # that request if no stream is open.
        tried = trio.Event()
        self._link_state.start(partial(self._listen, outgoing.headers, tried))
        with trio.move_on_after(_STREAM_WAIT_SECONDS):
            await tried.wait()
        try:
            await self._post(outgoing)
        finally:
            self._initialized.set()

    async def end_session(self) -> None:
        if self._session:
            version = {headers.VERSION: headers.wrap(self._link_state.link.revision)}
            with contextlib.suppress(RemoteError):
                async with self._http.request("DELETE", self._session | version):
                    pass

    async def _post(self, outgoing: Outgoing) -> None:
        link_state, events = self._link_state, EventParser(self._link_state.limit)
        take = partial(self._take, outgoing)
        fields = POST | self._session | outgoing.headers
        try:
            async with self._http.request("POST", fields, outgoing.body) as response:
                if outgoing.method == "initialize" and headers.SESSION in response.headers:
                    # Recover the original bytes, since `Origin` encodes header values as Latin-1.
                    name = response.headers[headers.SESSION].encode(response.headers.encoding)
                    self._session = {headers.SESSION: name.decode("latin-1")}
                if outgoing.id is None:
                    outgoing.close_within(_LINGER_SECONDS)
                    await read(response, 4096)
                elif response.status_code == 202 and self._has_stream:
                    # The server will answer on the GET stream. That breaks the spec, but the SDKs
                    # accept it.
                    return
                elif is_stream(response):
                    await each_event(response, events, take)
                else:
                    await self._read_whole(outgoing, response)
                    return
            failure = BrokenResponse("ended its response with no answer")
        except HttpStatusError as refusal:
            if headers.SESSION in fields and await self._session_has_expired(refusal, outgoing):
                raise SessionExpired from None
            raise
        except BrokenResponse as error:
            failure = error
        if events.last_id and not outgoing.modern:
            await self._resume(outgoing, events, take)
        if link_state.awaits(outgoing):
            raise failure

    async def _read_whole(self, outgoing: Outgoing, response: httpx2.Response) -> None:
        link_state = self._link_state
        data = await read(response, link_state.limit)
        if len(data) > link_state.limit:
            text = f"{link_state.log.name} answered with more than limits.messageBytes"
            link_state.fail(outgoing, codes.OVER_LIMIT, f"{text} ({link_state.limit})")
            return
        data = body_as_line(data)
        if data.startswith((b"{", b"[")):
            link_state.deliver(data, outgoing.id)
        if link_state.awaits(outgoing):
            refusal = HttpStatusError(response.status_code, data)
            if refusal.reply is not None:  # An error with no id.
                raise refusal
            page = "a web page" if data.startswith(b"<") else "no JSON-RPC reply"
            raise BrokenResponse(f"answered HTTP {response.status_code} with {page}")

    def _take(self, outgoing: Outgoing, event: Event) -> None:
        if event.kind == b"endpoint":  # An old server, which opens its stream for any method.
            raise HttpStatusError(405)
        self._deliver(event, outgoing.id)
        if not self._link_state.awaits(outgoing):
            outgoing.close_within(_LINGER_SECONDS)

    def _deliver(self, event: Event, during: int | None = None) -> None:
        if event.kind == b"message":
            if event.id:
                self._seen.append(_event_key(event))
            self._link_state.deliver(event.data, during)

    async def _session_has_expired(self, refusal: HttpStatusError, outgoing: Outgoing) -> bool:
        if refusal.status == 404:
            return bool(envelope.error_code(refusal.reply or {}) != codes.METHOD_NOT_FOUND)
        if refusal.status != 400 or not _ABOUT_SESSION.search(refusal.body):
            return False
        # Servers that follow the TypeScript SDK's example answer 400 for an unknown session. But
        # the error of a tool that did run may mention a session too, and that call must not be
        # resent. A ping in the same session tells the two apart.
        ping = Body(encode(envelope.request("quasar-session", "ping")))
        with contextlib.suppress(RemoteError), trio.move_on_after(5):
            try:
                async with self._http.request(
                    "POST", POST | self._session | outgoing.headers, ping
                ):
                    pass
            except HttpStatusError as second:
                return second.status == 400 and bool(_ABOUT_SESSION.search(second.body))
        return False

    async def _get(
        self,
        given: dict[str, str],
        events: EventParser,
        take: Callable[[Event], None],
        opened: Callable[[], None] = lambda: None,
    ) -> None:
        fields = {"accept": "text/event-stream"} | self._session | given
        if events.last_id:
            fields["last-event-id"] = events.last_id.decode("latin-1")
        # Some servers replay every later event of the session, including requests that belong to
        # other agents' calls.
        seen = set(self._seen) if events.last_id else set()

        def take_new(event: Event) -> None:
            if not (seen and _event_key(event) in seen):
                take(event)

        async with self._http.request("GET", fields) as response:
            if not is_stream(response):
                raise HttpStatusError(405)
            opened()
            await each_event(response, events, take_new)

    async def _resume(
        self, outgoing: Outgoing, events: EventParser, take: Callable[[Event], None]
    ) -> None:
        """Fetch the rest of a request's stream. The request itself is never sent again."""
        reopen, progressed, failures = ReopenBackoff(), True, 0
        while self._link_state.awaits(outgoing) and failures < _RESUME_TRIES:
            await reopen.pause(progressed=progressed, asked=events.retry_seconds)
            before = events.last_id
            try:
                await self._get(outgoing.headers, events, take)
                progressed, failures = True, 0  # A server may end each poll with nothing to say.
            except RemoteError as failure:
                if is_final(failure):
                    return
                # A proxy that cuts quiet streams is no reason to give up a long call.
                progressed = events.last_id != before or reopen.lasted
                failures = 0 if progressed else failures + 1

    async def _listen(self, given: dict[str, str], tried: trio.Event) -> None:
        """Keep the GET stream open for the server's own messages, if the server offers one."""
        link_state, events, reopen = (
            self._link_state,
            EventParser(self._link_state.limit),
            ReopenBackoff(),
        )

        def opened() -> None:
            self._has_stream = True
            tried.set()

        while link_state.ending is None:
            early, heard = not self._initialized.is_set(), events.last_id
            try:
                await self._get(given, events, self._deliver, opened)
            except RemoteError as failure:
                tried.set()
                status = status_of(failure)
                if early and status != 405:
                    await self._initialized.wait()
                    continue
                if status in (400, 404) and events.last_id:
                    # The server may have forgotten only the event id, and not the session.
                    events.last_id = b""
                    continue
                if self._has_stream and status in (400, 404):
                    link_state.end(SessionExpired())
                elif is_final(failure):
                    self._has_stream = False
                    return
            await reopen.pause(progressed=events.last_id != heard, asked=events.retry_seconds)


def _event_key(event: Event) -> int:
    return hash((event.id, event.data))  # The id alone may count from 1 in each stream.
