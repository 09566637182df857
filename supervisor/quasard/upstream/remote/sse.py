"""The HTTP+SSE transport of 2024-11-05: one stream carries every message from the server."""

from __future__ import annotations

import httpx2
import trio

from quasard.upstream.remote.errors import (
    BrokenResponse,
    HttpStatusError,
    RemoteError,
    SessionExpired,
    Unreachable,
)
from quasard.upstream.remote.events import Event, EventParser
from quasard.upstream.remote.http_client import HttpClient
from quasard.upstream.remote.link_state import LinkState, Outgoing, each_event
from quasard.upstream.remote.origin import is_stream, read
from quasard.wire import codes

_ENDPOINT_SECONDS = 15


class NotSse(RemoteError):
    """The server does not speak the HTTP+SSE transport."""

    def __init__(self) -> None:
        super().__init__("did not open an SSE stream that names an endpoint")


class Sse:
    """Owns the event stream, which is also the session, and the endpoint for POSTs."""

    def __init__(self, http: HttpClient, link_state: LinkState) -> None:
        self._http = http
        self._link_state = link_state
        self._endpoint: httpx2.URL | None = None
        self._failure: RemoteError = NotSse()
        self._asked = False
        self._settled = trio.Event()

    async def open(self) -> None:
        """Returns once messages can be sent. Raises RemoteError."""
        if not self._asked:
            self._asked = True
            self._link_state.start(self._listen)
        await self._settled.wait()
        if self._endpoint is None:
            raise self._failure

    async def send(self, outgoing: Outgoing) -> None:
        if outgoing.modern:
            # No server speaks the modern revision over SSE, and some old servers crash on an
            # unknown method.
            text = "the SSE transport has no such revision"
            self._link_state.fail(outgoing, codes.METHOD_NOT_FOUND, text)
            return
        if self._endpoint is None:
            await self.open()
        headers = {"content-type": "application/json", **outgoing.headers}
        try:
            async with self._http.request("POST", headers, outgoing.body, self._endpoint) as answer:
                await read(answer, 4096)
        except HttpStatusError as refusal:
            if refusal.status in (404, 410):
                raise SessionExpired from None
            raise

    async def end_session(self) -> None:
        """Nothing to send: closing the stream ends the session."""

    async def _listen(self) -> None:
        def take(event: Event) -> None:
            kind, data, _ = event
            if kind == b"message":
                self._link_state.deliver(data)
            elif kind == b"endpoint" and isinstance(data, bytes) and self._endpoint is None:
                reference = data.decode(errors="replace")
                self._endpoint = self._http.origin.within(response.request.url, reference)
                if self._endpoint is None:
                    raise Unreachable("names an endpoint at another origin, which is not used")
                endpoint_wait.deadline = float("inf")
                self._settled.set()

        try:
            async with self._http.request("GET", {"accept": "text/event-stream"}) as response:
                with trio.move_on_after(_ENDPOINT_SECONDS) as endpoint_wait:
                    if is_stream(response):
                        await each_event(response, EventParser(self._link_state.limit), take)
            if self._endpoint is not None:
                self._failure = BrokenResponse("closed its event stream")
        except RemoteError as failure:
            self._failure = failure
        self._settled.set()
        if self._endpoint is not None:
            self._link_state.end(self._failure)
