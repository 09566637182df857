"""One connection: its requests answered in turn, and its deadlines. It never waits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from loguru import logger

from quasard.host.channel import Channel
from quasard.listeners.http.callers import Source
from quasard.listeners.http.requests import Reader, Refusal, Request
from quasard.listeners.http.response import Response
from quasard.routing.router import Router
from quasard.wire import codes

# Time is counted in calls of `tick`, which costs a request nothing and stands still during sleep.
TICK_SECONDS = 5
HEAD_SECONDS = 10  # For a whole head, and for a refused client to read why.
BODY_SECONDS = 60  # Between two parts of a body.
IDLE_SECONDS = 600
# Proxies give up on a silent response after a minute. But a stream cannot change its status, and
# some clients limit the size of an event, so a slow reply becomes one as late as is safe.
SILENT_SECONDS = 45
KEEP_ALIVE_SECONDS = 15
_MOST_PIPELINED = 256


class Handler(Protocol):
    """Takes the requests of a connection."""

    def admit(self, request: Request) -> None:
        """Judge a head before its body is read. Raises a Refusal."""

    def handle(self, request: Request, response: Response, source: Source) -> None: ...


class Connection:
    """Owns one connection's reader, its open response, and how long it has waited."""

    def __init__(
        self,
        router: Router,
        handler: Handler,
        channel: Channel,
        source: Source,
        end: Callable[[], None],
    ) -> None:
        """`end` asks the owner to stop reading, send what is queued, close, and call `closed`."""
        self._router = router
        self._handler = handler
        self._channel = channel
        self._source = source
        self._end = end
        self._reader = Reader(self._admit)
        self._request: Request | None = None  # The last one to be taken up.
        self._response: Response | None = None
        self._waited = 0
        self._over = False  # No further request is taken up.

    @property
    def backlog(self) -> int:
        return self._channel.backlog

    def receive(self, data: bytes) -> None:
        reader = self._reader
        if self._over or reader.stopped:
            return
        # Bytes that trickle in buy a head no time.
        if self._response is None and (reader.in_body or (self._request and not reader.request)):
            self._waited = 0
        reader.feed(data)
        self._advance()
        if reader.ready and not reader.stopped:
            held = sum(len(request.body) for request in reader.ready)
            if (
                len(reader.ready) > _MOST_PIPELINED
                or held > self._router.runtime.limits.message_bytes
            ):
                text = "too many requests were sent ahead of their turn; the rest were not run"
                reader.stop(Refusal(429, text, codes.OVER_LIMIT))

    def turn_away(self, refusal: Refusal) -> None:
        self._reader.stop(refusal)
        self._advance()

    def write(self, data: bytes) -> None:
        self._waited = 0
        if self._channel.backlog > self._router.runtime.limits.queue_bytes:
            logger.warning(
                "dropped an HTTP connection: it is not reading, and limits.queueBytes is reached"
            )
            self._over = True
            self._channel.close()
        else:
            self._channel.write(data)

    def finished(self) -> None:
        request, self._response = self._request, None
        assert request is not None
        if not request.keep_alive:
            self._over = True
            # Closing with input unread would reset the connection, and lose the refusal with it.
            if request.refusal is None:
                self._end()
        elif self._reader.ready or self._reader.in_body:
            self._router.runtime.later(0, self._advance)  # Routing may be the caller.

    def tick(self) -> None:
        waited, reader, response = self._waited, self._reader, self._response
        self._waited += TICK_SECONDS
        if response is not None:
            limit = KEEP_ALIVE_SECONDS if response.streaming else SILENT_SECONDS
            if self._waited >= limit:
                response.keep_alive()
        elif reader.stopped or not (self._request or reader.request):
            if waited >= HEAD_SECONDS:
                self._end()
        elif reader.request is not None:
            limit = BODY_SECONDS if reader.in_body else HEAD_SECONDS
            if waited >= limit:
                self.turn_away(Refusal(408, f"waited {limit} s for the rest of the request"))
        elif waited >= IDLE_SECONDS:
            self._end()

    def closed(self) -> None:
        self._over = True
        response, self._response = self._response, None
        if response is not None:
            response.abandon()
        self._source.close()

    def _admit(self, request: Request) -> int:
        self._handler.admit(request)
        return self._router.runtime.limits.message_bytes

    def _advance(self) -> None:
        reader = self._reader
        while self._response is None and not self._over:
            if not reader.ready:
                if reader.in_body:
                    self._invite_body()
                return
            self._request = request = reader.ready.popleft()
            self._response = response = Response(self, request)
            self._waited = 0
            if request.refusal is None:
                self._handler.handle(request, response, self._source)
            else:
                response.refuse(request.refusal)

    def _invite_body(self) -> None:
        request = self._reader.request
        if request and request.chunks and request.headers.pop("expect", None):
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")
