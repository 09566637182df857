"""Streamable HTTP in both eras: a POST for each message, whose response carries the reply."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Callable
from functools import partial

import httpx2
import trio

from quasard.upstream.remote.events import Event, Events
from quasard.upstream.remote.origin import Body, is_stream, read
from quasard.upstream.remote.traffic import Outgoing, Retries, Traffic, each_event
from quasard.upstream.remote.trouble import Broken, Lapsed, Refused, Trouble, is_final, status_of
from quasard.upstream.remote.web import Web, body_as_line
from quasard.wire import codes, envelope, headers
from quasard.wire.codec import encode

POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_LINGER_SECONDS = 1  # A stream that ends by itself leaves a connection that can be used again.
_STREAM_WAIT_SECONDS = 0.5  # Some send no headers until they have an event.
_RESUME_TRIES = 5
_REMEMBERED_EVENTS = 4096
_ABOUT_SESSION = re.compile(rb"session|not initiali[sz]ed", re.IGNORECASE)


class Streamable:
    def __init__(self, web: Web, traffic: Traffic) -> None:
        self._web = web
        self._traffic = traffic
        self._session: dict[str, str] = {}
        self._has_stream = False
        self._initialized = trio.Event()
        self._seen: deque[int] = deque(maxlen=_REMEMBERED_EVENTS)

    async def carry(self, outgoing: Outgoing) -> None:
        if outgoing.method != "notifications/initialized":
            await self._post(outgoing)
            return
        # The stream first: a server asks for roots at once, and drops what has no stream to go on.
        tried = trio.Event()
        self._traffic.start(partial(self._listen, outgoing.headers, tried))
        with trio.move_on_after(_STREAM_WAIT_SECONDS):
            await tried.wait()
        try:
            await self._post(outgoing)
        finally:
            self._initialized.set()

    async def leave(self) -> None:
        if self._session:
            version = {headers.VERSION: headers.wrap(self._traffic.link.revision)}
            with contextlib.suppress(Trouble):
                async with self._web.request("DELETE", self._session | version):
                    pass

    async def _post(self, outgoing: Outgoing) -> None:
        traffic, events = self._traffic, Events(self._traffic.limit)
        take = partial(self._take, outgoing)
        fields = POST | self._session | outgoing.headers
        try:
            async with self._web.request("POST", fields, outgoing.body) as response:
                if outgoing.method == "initialize" and headers.SESSION in response.headers:
                    # Back to the very bytes, since `Origin` encodes values as Latin-1.
                    name = response.headers[headers.SESSION].encode(response.headers.encoding)
                    self._session = {headers.SESSION: name.decode("latin-1")}
                if outgoing.id is None:
                    outgoing.linger(_LINGER_SECONDS)
                    await read(response, 4096)
                elif response.status_code == 202 and self._has_stream:
                    return  # Against the rules, it will answer on the stream. The SDKs allow that.
                elif is_stream(response):
                    await each_event(response, events, take)
                else:
                    await self._read_whole(outgoing, response)
                    return
            trouble = Broken("ended its response with no answer")
        except Refused as refusal:
            if headers.SESSION in fields and await self._has_lapsed(refusal, outgoing):
                raise Lapsed from None
            raise
        except Broken as error:
            trouble = error
        if events.last_id and not outgoing.modern:
            await self._resume(outgoing, events, take)
        if traffic.awaits(outgoing):
            raise trouble

    async def _read_whole(self, outgoing: Outgoing, response: httpx2.Response) -> None:
        traffic = self._traffic
        data = await read(response, traffic.limit)
        if len(data) > traffic.limit:
            text = f"{traffic.log.name} answered with more than limits.messageBytes"
            traffic.fail(outgoing, codes.OVER_LIMIT, f"{text} ({traffic.limit})")
            return
        data = body_as_line(data)
        if data.startswith((b"{", b"[")):
            traffic.deliver(data, outgoing.id)
        if traffic.awaits(outgoing):
            refusal = Refused(response.status_code, data)
            if refusal.reply is not None:  # An error with no id.
                raise refusal
            page = "a web page" if data.startswith(b"<") else "no JSON-RPC reply"
            raise Broken(f"answered HTTP {response.status_code} with {page}")

    def _take(self, outgoing: Outgoing, event: Event) -> None:
        if event.kind == b"endpoint":  # An old server, which opens its stream for any method.
            raise Refused(405)
        self._deliver(event, outgoing.id)
        if not self._traffic.awaits(outgoing):
            outgoing.linger(_LINGER_SECONDS)

    def _deliver(self, event: Event, during: int | None = None) -> None:
        if event.kind == b"message":
            if event.id:
                self._seen.append(_mark(event))
            self._traffic.deliver(event.data, during)

    async def _has_lapsed(self, refusal: Refused, outgoing: Outgoing) -> bool:
        if refusal.status == 404:
            return bool(envelope.error_code(refusal.reply or {}) != codes.METHOD_NOT_FOUND)
        if refusal.status != 400 or not _ABOUT_SESSION.search(refusal.body):
            return False
        # Servers that follow the TypeScript SDK's example say 400. A tool that has run may speak
        # of a session too, and must not run again: so see whether a ping fares any better.
        ping = Body(encode(envelope.request("quasar-session", "ping")))
        with contextlib.suppress(Trouble), trio.move_on_after(5):
            try:
                async with self._web.request("POST", POST | self._session | outgoing.headers, ping):
                    pass
            except Refused as second:
                return second.status == 400 and bool(_ABOUT_SESSION.search(second.body))
        return False

    async def _get(
        self,
        given: dict[str, str],
        events: Events,
        take: Callable[[Event], None],
        opened: Callable[[], None] = lambda: None,
    ) -> None:
        fields = {"accept": "text/event-stream"} | self._session | given
        if events.last_id:
            fields["last-event-id"] = events.last_id.decode("latin-1")
        # Some replay every later event of the session, with the questions of other agents' calls.
        seen = set(self._seen) if events.last_id else set()

        def take_new(event: Event) -> None:
            if not (seen and _mark(event) in seen):
                take(event)

        async with self._web.request("GET", fields) as response:
            if not is_stream(response):
                raise Refused(405)
            opened()
            await each_event(response, events, take_new)

    async def _resume(
        self, outgoing: Outgoing, events: Events, take: Callable[[Event], None]
    ) -> None:
        """Fetch the rest of a request's stream. The request itself is never sent again."""
        retries, fruitful, failures = Retries(), True, 0
        while self._traffic.awaits(outgoing) and failures < _RESUME_TRIES:
            await retries.pause(fruitful=fruitful, asked=events.retry_seconds)
            before = events.last_id
            try:
                await self._get(outgoing.headers, events, take)
                fruitful, failures = True, 0  # A server may end each poll with nothing to say.
            except Trouble as trouble:
                if is_final(trouble):
                    return
                # A proxy that cuts quiet streams is no reason to give up a long call.
                fruitful = events.last_id != before or retries.lasted
                failures = 0 if fruitful else failures + 1

    async def _listen(self, given: dict[str, str], tried: trio.Event) -> None:
        """Keep open the stream for what the server says unasked, if it offers one."""
        traffic, events, retries = self._traffic, Events(self._traffic.limit), Retries()

        def opened() -> None:
            self._has_stream = True
            tried.set()

        while traffic.ending is None:
            early, heard = not self._initialized.is_set(), events.last_id
            try:
                await self._get(given, events, self._deliver, opened)
            except Trouble as trouble:
                tried.set()
                status = status_of(trouble)
                if early and status != 405:
                    await self._initialized.wait()
                    continue
                if status in (400, 404) and events.last_id:
                    events.last_id = b""  # It may be just the event that it has forgotten.
                    continue
                if self._has_stream and status in (400, 404):
                    traffic.end(Lapsed())
                elif is_final(trouble):
                    self._has_stream = False
                    return
            await retries.pause(fruitful=events.last_id != heard, asked=events.retry_seconds)


def _mark(event: Event) -> int:
    return hash((event.id, event.data))  # The id alone may count from 1 in each stream.
