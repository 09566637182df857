"""Cuts a connection's bytes into requests, in linear time and bounded memory. No I/O."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from functools import lru_cache

import httptools

from quasard.wire import codes
from quasard.wire.envelope import Fault

HEAD_BYTES = 64 * 1024


class Refusal(Fault):
    """A request that is answered with an HTTP error. `headers` are whole lines to send with it."""

    def __init__(
        self, status: int, text: str, code: int = codes.INVALID_REQUEST, headers: bytes = b""
    ) -> None:
        super().__init__(code, text)
        self.status = status
        self.headers = headers


class Request:
    """One HTTP request, filled in as it is parsed."""

    method = ""
    target = b""
    body = b""
    chunks = False  # Whether the client knows chunked encoding.
    keep_alive = False
    reply_headers = b""  # Lines that any response to it must have.
    refusal: Refusal | None = None  # If set, the rest of the connection was not read.

    def __init__(self) -> None:
        self.headers: dict[str, str] = {}  # Repeats are joined by a newline, so they match nothing.


class Reader:
    """Owns one connection's parser, and the complete requests in `ready`.

    httptools calls the `on_` methods.
    """

    def __init__(self, admit: Callable[[Request], int]) -> None:
        """`admit` sees each head, and returns the longest body to take or raises a Refusal."""
        self.ready: deque[Request] = deque()
        self.request: Request | None = None  # The one that has begun to arrive.
        self.in_body = False
        self.stopped = False
        self._admit = admit
        self._parser = httptools.HttpRequestParser(self)
        self._next = Request()
        self._body = bytearray()
        self._longest = 0
        self._head_bytes = 0
        # Bytes fed since the last progress. The parser buffers a header or a trailer without any
        # callback until it is complete, so this count is what bounds that buffer.
        self._unreported = 0

    def feed(self, data: bytes) -> None:
        while data and not self.stopped:
            self._unreported += len(data)
            try:
                self._parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserCallbackError as error:
                if not isinstance(error.__context__, Refusal):
                    raise
                self.stop(error.__context__)
            except httptools.HttpParserError as error:
                self.stop(Refusal(400, f"this is not plain HTTP/1.1: {error}"))
            else:
                if self._unreported > 2 * HEAD_BYTES:
                    self.stop(_long_head())
                return

    def stop(self, refusal: Refusal) -> None:
        """Read no more, and have `refusal` sent after the responses that are owed."""
        request, self._body, self.stopped = self._next, bytearray(), True
        request.refusal, request.keep_alive = refusal, False
        self.ready.append(request)

    def on_message_begin(self) -> None:
        self.request, self._head_bytes = self._next, 0

    def on_url(self, part: bytes) -> None:
        self._next.target += part
        self._head_bytes += len(part)
        if self._head_bytes > HEAD_BYTES:
            raise _long_head()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > HEAD_BYTES:
            raise _long_head()
        if not self.in_body:  # Trailers have not been through `admit`.
            headers, (key, text) = self._next.headers, _header(name, value)
            headers[key] = f"{headers[key]}\n{text}" if key in headers else text

    def on_headers_complete(self) -> None:
        request, parser = self._next, self._parser
        request.method = parser.get_method().decode()
        request.chunks = parser.get_http_version() == "1.1"
        request.keep_alive = request.chunks and parser.should_keep_alive()
        self._longest = self._admit(request)
        self.in_body, self._unreported = not parser.should_upgrade(), 0
        # The parser has checked that it is a number, but `int` refuses thousands of zeros.
        if float(request.headers.get("content-length", 0)) > self._longest:
            raise self._long_body()

    def on_body(self, part: bytes) -> None:
        self._body += part
        self._unreported = 0
        if len(self._body) > self._longest:
            raise self._long_body()

    def on_message_complete(self) -> None:
        if self.in_body:
            self._next.body = bytes(self._body)
            self._body.clear()
            self.ready.append(self._next)
            self._next, self.request, self.in_body = Request(), None, False

    def _without_upgrade(self) -> bytes:
        """The head to read again. Java's client offers h2c, and httptools then skips the body."""
        request, self._next = self._next, Request()
        if request.headers.pop("upgrade", None) is None:
            self.stop(Refusal(405, "this is not a proxy"))
        lines = [f"{request.method} {request.target.decode('latin-1')} HTTP/1.1"]
        lines += (f"{k}: {each}" for k, v in request.headers.items() for each in v.split("\n"))
        self._parser = httptools.HttpRequestParser(self)
        return "\r\n".join([*lines, "", ""]).encode("latin-1")

    def _long_body(self) -> Refusal:
        text = f"the body is over limits.messageBytes ({self._longest}); the call was not run"
        return Refusal(413, text, codes.OVER_LIMIT)


@lru_cache(maxsize=32)
def _header(name: bytes, value: bytes) -> tuple[str, str]:
    """A client sends nearly the same headers with each request."""
    return name.lower().decode("latin-1"), value.rstrip(b" \t").decode("latin-1")


def _long_head() -> Refusal:
    return Refusal(431, f"the headers are over the limit of {HEAD_BYTES} bytes", codes.OVER_LIMIT)
