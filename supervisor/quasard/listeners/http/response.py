"""One request's response: a single body where that will do, else a stream of events."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Protocol

from quasard.listeners.http.requests import Refusal, Request
from quasard.wire.codec import encode, one_line

JSON = b"application/json"
_STREAM = (
    b"content-type: text/event-stream\r\n"
    b"cache-control: no-cache, no-transform\r\n"
    b"x-accel-buffering: no\r\n"
)


class Outlet(Protocol):
    """The connection to which a response is written."""

    @property
    def backlog(self) -> int: ...

    def write(self, data: bytes) -> None: ...

    def finished(self) -> None:
        """The response has been written to its end."""


@lru_cache(maxsize=64)
def _accepted(accept: str) -> tuple[bool, bool]:
    kinds = {
        part.partition(";")[0].strip().lower() for part in accept.replace("\n", ",").split(",")
    }
    return (
        not kinds.isdisjoint(("application/json", "application/*", "*/*")),
        not kinds.isdisjoint(("text/event-stream", "text/*", "*/*")),
    )


@lru_cache
def _status_line(status: int) -> bytes:
    return f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\n".encode()


class Response:
    """Owns the state of one response. Once it is no longer `open`, further output is dropped."""

    open = True
    streaming = False
    on_gone: Callable[[], None] | None = None  # For a client that leaves before the end.

    def __init__(self, outlet: Outlet, request: Request) -> None:
        self.outlet = outlet
        self.headers = request.reply_headers
        if not request.keep_alive:
            self.headers += b"connection: close\r\n"
        self.takes_json, self.takes_stream = _accepted(request.headers.get("accept") or "*/*")
        self._request = request

    def whole(self, status: int, body: bytes = b"", kind: bytes = JSON) -> None:
        if self.open:
            described = b"content-type: %s\r\n" % kind if body else b""
            head = _status_line(status), self.headers, described, len(body)
            sent = b"" if self._request.method == "HEAD" else body
            self.outlet.write(b"%s%s%scontent-length: %d\r\n\r\n%s" % (*head, sent))
            self._finish()

    def refuse(self, refusal: Refusal, identifier: Any = None) -> None:
        self.headers += refusal.headers
        self.whole(refusal.status, encode(refusal.reply(identifier)))

    def reply(self, json: bytes, status: int = 200) -> None:
        """Send the last message."""
        if self.streaming or not (self.takes_json or status != 200):
            self.event(json)
            self.end()
        else:
            self.whole(status, json)

    def event(self, json: bytes) -> None:
        """Send a message that is not the last, if the client can take one."""
        self._stream(b"event: message\ndata: %s\n\n" % one_line(json))

    def keep_alive(self) -> None:
        self._stream(b":\n\n")

    def end(self) -> None:
        """Finish with no further message."""
        if not self.streaming:
            self.keep_alive()
        if not self.streaming:
            self.whole(202)
        elif self.open:
            if self._request.chunks:
                self.outlet.write(b"0\r\n\r\n")
            self._finish()

    def abandon(self) -> None:
        """The connection has ended."""
        on_gone, self.on_gone, self.open = self.on_gone, None, False
        if on_gone is not None:
            on_gone()

    def _stream(self, data: bytes) -> None:
        if not (self.open and self.takes_stream):
            return
        chunks = self._request.chunks  # If not, closing the connection marks the end.
        if not self.streaming:
            self.streaming = True
            framing = b"transfer-encoding: chunked\r\n" if chunks else b""
            self.outlet.write(_status_line(200) + self.headers + _STREAM + framing + b"\r\n")
        self.outlet.write(b"%x\r\n%s\r\n" % (len(data), data) if chunks else data)

    def _finish(self) -> None:
        self.open, self.on_gone = False, None
        self.outlet.finished()
