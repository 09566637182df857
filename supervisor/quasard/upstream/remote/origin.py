"""HTTP requests to one origin, on reused connections. Redirects elsewhere are not followed."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Mapping

import httpx2
import trio

from quasard import __version__
from quasard.upstream.remote import network
from quasard.upstream.remote.errors import BrokenResponse, Unreachable, explain

_CONNECT_SECONDS = 15
_MAX_IDLE = 64
_MAX_REDIRECTS = 5
_ALWAYS = {"user-agent": f"quasar/{__version__}", "accept-encoding": "gzip"}


class Body(httpx2.AsyncByteStream):
    """Owns a request's content, and `sent`: whether the server may have acted on it."""

    def __init__(self, data: bytes = b"") -> None:
        self.data = data
        self.sent = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        await trio.lowlevel.checkpoint_if_cancelled()
        self.sent = True
        yield self.data


class Origin:
    """Owns the idle connections and the cookies for one origin."""

    def __init__(self, url: httpx2.URL, transports: network.Transports) -> None:
        self.url = url
        self._transports = transports
        # Each transport has one connection, since httpx2's pool scans all its connections per
        # request.
        self._idle: deque[tuple[float, httpx2.AsyncHTTPTransport]] = deque()
        self._cookies: httpx2.Cookies | None = None  # Load balancers pin a session by them.
        self._host = url.netloc.decode()

    @classmethod
    async def of(cls, address: str, environ: Mapping[str, str]) -> Origin:
        try:
            url = httpx2.URL(address)
            return cls(url, await trio.to_thread.run_sync(network.transports, url, environ))
        except (httpx2.InvalidURL, UnicodeError):
            raise Unreachable("could not be reached: its address is not a valid URL") from None

    def within(self, base: httpx2.URL, reference: str) -> httpx2.URL | None:
        """Where `reference` leads from `base`, unless that is another origin."""
        with contextlib.suppress(httpx2.InvalidURL, ValueError):
            url = base.join(reference)
            if (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc):
                return url
        return None

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], body: Body, url: httpx2.URL | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """The response, of any status.

        Raises Unreachable or BrokenResponse, also while the response is read.
        """
        transport = await self._take()
        try:
            response = await self._follow(transport, method, url or self.url, headers, body)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx2.RequestError, OSError) as error:
            if body.sent:
                raise BrokenResponse(f"broke off: {explain(error)}") from None
            raise Unreachable(f"could not be reached: {explain(error)}") from None
        finally:
            self._idle.append((trio.current_time(), transport))
            if len(self._idle) > _MAX_IDLE:
                await self._idle.popleft()[1].aclose()

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop()[1].aclose()

    async def _take(self) -> httpx2.AsyncHTTPTransport:
        idle, stale = self._idle, trio.current_time() - network.IDLE_SECONDS
        while idle and idle[0][0] < stale:
            await idle.popleft()[1].aclose()
        return idle.pop()[1] if idle else self._transports()

    async def _follow(
        self,
        transport: httpx2.AsyncHTTPTransport,
        method: str,
        url: httpx2.URL,
        headers: Mapping[str, str],
        body: Body,
    ) -> httpx2.Response:
        fields = {"host": self._host, **_ALWAYS, **headers}
        if method == "POST":
            fields["content-length"] = str(len(body.data))
        raw = [(name.encode(), value.encode("latin-1")) for name, value in fields.items()]
        # After a POST, 302 and 303 may mean that it was carried out.
        moved = (301, 307, 308) if method == "POST" else (301, 302, 303, 307, 308)
        for _ in range(_MAX_REDIRECTS + 1):
            extensions = {"timeout": {"connect": _CONNECT_SECONDS}}
            request = httpx2.Request(method, url, headers=raw, stream=body, extensions=extensions)
            if self._cookies is not None:
                self._cookies.set_cookie_header(request)
            response = await transport.handle_async_request(request)
            response.request = request
            if "set-cookie" in response.headers:
                self._cookies = self._cookies or httpx2.Cookies()
                self._cookies.extract_cookies(response)
            if response.status_code not in moved:
                return response
            body.sent = False
            await response.aclose()
            target = self.within(url, response.headers.get("location", ""))
            if target is None:
                text = "redirects to another origin, which is not followed"
                raise Unreachable(f"{text}; if you trust that address, make it the url")
            if url == self.url and target.path == url.path + "/":
                # Remember Starlette's trailing-slash redirect, which would otherwise double every
                # request.
                self.url = target
            url = target
        raise Unreachable(f"redirects more than {_MAX_REDIRECTS} times")


async def read(response: httpx2.Response, most: int) -> bytes:
    """The content, or more than `most` bytes of its beginning."""
    data = bytearray()
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            data += chunk
            if len(data) > most:
                break
    return bytes(data)


def is_stream(response: httpx2.Response) -> bool:
    kind: str = response.headers.get("content-type", "")
    return kind.lower().startswith("text/event-stream")
