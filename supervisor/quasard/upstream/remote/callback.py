"""The loopback address to which a browser returns from a login."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator
from urllib.parse import parse_qsl, urlsplit

import httptools
import trio

_REQUEST_BYTES = 64 * 1024
_HEAD = b"HTTP/1.1 %b\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n"
_THANKS = _HEAD % b"200 OK" + b"Quasar has the answer. Close this tab and return to the terminal.\n"
_NOT_FOUND = _HEAD % b"404 Not Found"


def answers(address: str, state: str) -> bool:
    """Whether `address` is the redirect for the authorization request that carried `state`."""
    return ("state", state) in parse_qsl(address.partition("?")[2])


class _Request:
    """Owns the target of one HTTP request, as the parser reports it."""

    def __init__(self) -> None:
        self.target = b""
        self.whole = False

    def on_url(self, part: bytes) -> None:
        self.target += part

    def on_headers_complete(self) -> None:
        self.whole = True


class Callback:
    """Owns the loopback listener for one login's redirect URI."""

    def __init__(self, uri: str, listener: trio.SocketListener) -> None:
        parts = urlsplit(uri)
        netloc = f"{parts.netloc.rpartition(':')[0]}:{listener.socket.getsockname()[1]}"
        self.uri = parts._replace(netloc=netloc).geturl()
        self._origin = f"http://{netloc}"
        self._listener = listener

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, uri: str) -> AsyncIterator[Callback]:
        """`uri` is on loopback, and its port may be 0. Raises OSError."""
        parts = urlsplit(uri)
        host = "::1" if parts.hostname == "::1" else "127.0.0.1"
        [listener] = await trio.open_tcp_listeners(parts.port or 0, host=host)
        async with listener:
            yield cls(uri, listener)

    async def serve(self, state: str, found: trio.MemorySendChannel[str]) -> None:
        await trio.serve_listeners(functools.partial(self._handle, state, found), [self._listener])

    async def _handle(
        self, state: str, found: trio.MemorySendChannel[str], stream: trio.SocketStream
    ) -> None:
        request, size = _Request(), 0
        parser = httptools.HttpRequestParser(request)
        faults = httptools.HttpParserError, httptools.HttpParserUpgrade, trio.BrokenResourceError
        with contextlib.suppress(*faults):
            while not request.whole and size < _REQUEST_BYTES:
                if not (data := await stream.receive_some()):
                    return
                size += len(data)
                parser.feed_data(data)
            address = self._origin + request.target.decode("latin-1")
            await stream.send_all(_THANKS if answers(address, state) else _NOT_FOUND)
            if answers(address, state):
                await found.send(address)
