"""The state of one remote link that both transports share, and their common helpers."""

from __future__ import annotations

import contextlib
import random
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Protocol

import httpx2
import trio

from quasard.config.spec import Backoff
from quasard.upstream import backoff, inbox
from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Settings
from quasard.upstream.remote.errors import AuthRequired, RemoteError
from quasard.upstream.remote.events import Event, EventParser
from quasard.upstream.remote.origin import Body
from quasard.wire.codec import Message, encode, text_at
from quasard.wire.envelope import Fault
from quasard.wire.framing import Oversize
from quasard.wire.link import Exit, Link, upstream_id
from quasard.wire.tap import Direction, Tap

LISTEN = "subscriptions/listen"
_REOPEN_BACKOFF = Backoff()
_USUAL_SECONDS = 0.5
_LEAST_SECONDS = 0.05


class Outgoing:
    """Owns one message to the server, from `link.send` until its HTTP request is over."""

    def __init__(self, message: Message) -> None:
        self.method = text_at(message, "method")
        self.id = upstream_id(message.get("id")) if self.method else None  # Of a request only.
        self.body = Body(encode(message))
        self.modern = False
        self.headers: dict[str, str] = {}
        self.scope = trio.CancelScope()
        self.abandoned = False

    def close_within(self, seconds: float) -> None:
        """Close its stream soon, if the server does not."""
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + seconds)


class Transport(Protocol):
    """Streamable HTTP, or the older HTTP+SSE."""

    async def send(self, outgoing: Outgoing) -> None:
        """Send it, and deliver what comes back. Raises RemoteError."""

    async def end_session(self) -> None:
        """Tell the server that the link has ended."""


class LinkState:
    """Owns whether and why a remote link has ended, and passes received messages to the `Link`."""

    def __init__(
        self, link: Link, nursery: trio.Nursery, settings: Settings, log: ServerLog, tap: Tap
    ) -> None:
        self.link = link
        self.log = log
        self.ending: Exit | None = None
        self.ended = trio.Event()
        self._nursery = nursery
        self._settings = settings
        self._tap = tap

    @property
    def limit(self) -> int:
        return self._settings.limits.message_bytes

    def start(self, task: Callable[[], Awaitable[None]]) -> None:
        """Run it until the link is closed."""
        self._nursery.start_soon(task)

    def awaits(self, outgoing: Outgoing) -> bool:
        return outgoing.id in self.link.pending

    def deliver(self, data: bytes | Oversize, during: int | None = None) -> None:
        if isinstance(data, bytes):
            self.trace("in", data)
        if rest := inbox.deliver(self.link, data, self.limit, during):
            self.log.note_bytes(b"in a response: " + rest)

    def fail(self, outgoing: Outgoing, code: int, text: str) -> None:
        """Answer a request in the server's place."""
        self.link.receive(Fault(code, self.log.masker.text(text)[:2000]).reply(outgoing.id))

    def end(self, failure: RemoteError) -> None:
        """Stop sending. The process supervisor then reconnects, or waits for the user to log in."""
        if self.ending is None:
            # With `by_itself`, routing would blame the open request for what is a network failure.
            self.ending = Exit(
                str(failure),
                by_itself=False,
                needs_user=isinstance(failure, AuthRequired),
                retry_after=failure.retry_after,
            )
            self.ended.set()

    def trace(self, direction: Direction, data: bytes) -> None:
        if self._tap.listeners:
            self._tap.emit(f"{self.log.name} (remote)", self.log.name, direction, data)


class ReopenBackoff:
    """Owns the count of failures that sets the delay before a stream is reopened."""

    def __init__(self) -> None:
        self._failures = 0
        self._began = trio.current_time()

    @property
    def lasted(self) -> bool:
        return trio.current_time() - self._began >= _REOPEN_BACKOFF.healthy_seconds

    async def pause(self, *, progressed: bool, asked: float | None = None) -> None:
        """`asked` is the wait that the server named."""
        self._failures = 0 if progressed or self.lasted else self._failures + 1
        own = backoff.delay(_REOPEN_BACKOFF, self._failures, random.random())
        await trio.sleep(max(own, _USUAL_SECONDS if asked is None else asked, _LEAST_SECONDS))
        self._began = trio.current_time()


async def each_event(
    response: httpx2.Response, events: EventParser, take: Callable[[Event], None]
) -> None:
    """Read a stream to its end."""
    events.restart()
    chunks: AsyncGenerator[bytes, None]
    async with contextlib.aclosing(response.aiter_bytes()) as chunks:
        async for chunk in chunks:
            for event in events.feed(chunk):
                take(event)
