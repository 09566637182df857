"""A server at a URL, as a link: the order of its messages, and who pays for each failure."""

from __future__ import annotations

import shlex
from functools import partial

import trio

from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Settings
from quasard.upstream.remote.listens import Listen
from quasard.upstream.remote.mirror import Mirror
from quasard.upstream.remote.sse import NotSse, Sse
from quasard.upstream.remote.streamable import Streamable
from quasard.upstream.remote.traffic import LISTEN, Outgoing, Traffic, Transport
from quasard.upstream.remote.trouble import Denied, Lapsed, Refused, Trouble, Unreachable, status_of
from quasard.upstream.remote.web import Web
from quasard.wire import codes, envelope, headers
from quasard.wire.codec import Malformed, Message, members_at
from quasard.wire.description import TOOLS
from quasard.wire.link import Exit, Link, upstream_id
from quasard.wire.tap import Tap

_MOST_CALLS = 512  # Each takes a connection. The others wait their turn.
_SETTLE_SECONDS = 5
_LEAVE_SECONDS = 2
_ORDER_SECONDS = 5
# After a cancel, a legacy server may still withdraw a question on the call's stream.
_CANCELLED_SECONDS = 2
_INITIALIZED = "notifications/initialized"
# Requests travel side by side, but none may overtake these.
_BARRIERS = (_INITIALIZED, "logging/setLevel")
_PROBES = ("ping", "server/discover")


class HttpConnection:
    pid: int | None = None
    executable: str | None = None

    def __init__(
        self,
        nursery: trio.Nursery,
        web: Web,
        transport: str | None,
        settings: Settings,
        log: ServerLog,
        tap: Tap,
    ) -> None:
        self.link = Link(self._send)
        self.backlog = 0
        self._finished = trio.Event()
        self._nursery = nursery
        self._web = web
        self._traffic = Traffic(self.link, nursery, settings, log, tap)
        kind = Sse if transport == "sse" else Streamable
        self._transport: Transport = kind(web, self._traffic)
        self._may_be_sse = transport is None
        self._mirror = Mirror(partial(log.event, level="WARNING"))
        self._turns = trio.Semaphore(_MOST_CALLS)
        self._barrier: trio.Event | None = None
        self._open: dict[int, Outgoing] = {}
        self._unread: set[int] = set()
        self._progress = trio.lowlevel.ParkingLot()
        self._served: set[str] = set()  # Which of the probes the server has taken.
        self._opening = True
        self._closed = False

    @classmethod
    async def run(
        cls,
        web: Web,
        transport: str | None,
        settings: Settings,
        log: ServerLog,
        tap: Tap,
        *,
        task_status: trio.TaskStatus[HttpConnection],
    ) -> None:
        """Hands back a connection, and owns its requests until it is closed."""
        try:
            async with trio.open_nursery() as nursery:
                connection = cls(nursery, web, transport, settings, log, tap)
                task_status.started(connection)
                await trio.sleep_forever()
        finally:
            connection._closed = True
            connection._finished.set()

    async def wait(self) -> Exit:
        await self._traffic.ended.wait()
        # The requests on their way will be answered, or refused and so fit to be sent again.
        with trio.move_on_after(_SETTLE_SECONDS):
            while self._in_flight():
                await self._progress.park()
        for outgoing in self._open.values():  # Or one that is connecting might yet be sent.
            outgoing.scope.cancel()
        assert self._traffic.ending is not None
        return self._traffic.ending

    async def close(self) -> frozenset[int]:
        self._closed = True
        self._nursery.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await self._finished.wait()
            if not (self._traffic.ending and self._traffic.ending.needs_user):
                with trio.move_on_after(_LEAVE_SECONDS):
                    await self._transport.leave()
            await self._web.origin.close()
        return frozenset(self._unread)

    def _in_flight(self) -> bool:
        return any(
            each.body.sent and self._traffic.awaits(each)
            for each in self._open.values()
            if not each.abandoned and each.method != LISTEN
        )

    # Sending.

    def _send(self, message: Message) -> None:
        if self._closed:
            return
        link, outgoing = self.link, Outgoing(message)
        method = outgoing.method
        self._traffic.trace("out", outgoing.body.data)
        if method == "notifications/cancelled" and not self._cancel(message):
            return
        outgoing.modern = link.modern
        if link.modern and method is not None:
            try:
                outgoing.headers = self._mirror.headers_for(method, members_at(message, "params"))
            except Malformed:  # Too deep to read. The server will say what it misses.
                outgoing.headers = headers.for_request(method, {})
        elif method != "initialize":
            outgoing.headers = {headers.VERSION: headers.wrap(link.revision)}
        if method not in (None, "initialize", "server/discover"):
            self._opening = False
        if outgoing.id is not None:
            self._open[outgoing.id] = outgoing
            if link.modern and method == TOOLS.method:
                link.edit_reply(outgoing.id, self._mirror.sift)
        # An answer never waits: the server may need it to get past the barrier.
        after, passed = self._barrier if method else None, None
        if method in _BARRIERS:
            self._barrier = passed = trio.Event()
        self.backlog += len(outgoing.body.data)
        self._nursery.start_soon(self._run, outgoing, after, passed)

    def _cancel(self, message: Message) -> bool:
        """Whether the server is to be sent the notification."""
        target = self._open.get(upstream_id(members_at(message, "params").get("requestId")) or 0)
        if target is None:
            return not self.link.modern
        target.abandoned = True
        told = target.body.sent and not self.link.modern
        if told:
            target.linger(_CANCELLED_SECONDS)
        else:
            target.scope.cancel()
        return told

    async def _run(
        self, outgoing: Outgoing, after: trio.Event | None, passed: trio.Event | None
    ) -> None:
        traffic = self._traffic
        try:
            with outgoing.scope:
                if after is not None and not after.is_set():
                    with trio.move_on_after(_ORDER_SECONDS):
                        await after.wait()
                await self._attempt(outgoing)
            if outgoing.abandoned and not outgoing.body.sent:
                traffic.fail(outgoing, codes.UNAVAILABLE, "cancelled before it was sent")
        finally:
            self.backlog -= len(outgoing.body.data)
            if passed is not None:
                passed.set()
                if self._barrier is passed:
                    self._barrier = None
            if outgoing.id is not None:
                self._open.pop(outgoing.id, None)
                if not outgoing.body.sent and traffic.awaits(outgoing):
                    self._unread.add(outgoing.id)
            self._progress.unpark_all()

    async def _attempt(self, outgoing: Outgoing) -> None:
        try:
            if outgoing.id is None:
                await self._transport.carry(outgoing)
            elif outgoing.method == LISTEN and outgoing.modern:
                await Listen(self._web, self._traffic, outgoing).keep()
            else:
                async with self._turns:
                    if self._traffic.ending is None:
                        await self._request(outgoing)
        except Trouble as trouble:
            self._settle(outgoing, trouble)

    async def _request(self, outgoing: Outgoing) -> None:
        try:
            await self._transport.carry(outgoing)
        except Refused as refusal:
            unheard_of = 400 <= refusal.status < 500 and not refusal.outage
            if not (self._may_be_sse and outgoing.method == "initialize" and unheard_of):
                raise
            older = Sse(self._web, self._traffic)
            try:
                await older.open()
            except (Refused, NotSse):
                raise refusal from None
            self._transport, self._may_be_sse = older, False
            await older.carry(outgoing)
        if outgoing.method in _PROBES:
            self._served.add(outgoing.method)

    # Failing.

    def _settle(self, outgoing: Outgoing, trouble: Trouble) -> None:
        traffic = self._traffic
        if isinstance(trouble, Lapsed):
            outgoing.body.sent = False
        elif outgoing.method == "initialize" and status_of(trouble) == 403:
            remedy = f"correct its entry, or run `quasarctl start {shlex.quote(traffic.log.name)}`"
            trouble = Denied(f"{trouble}; {remedy}", wholly=True)
        self._open.pop(outgoing.id or 0, None)  # It is not among those that are still in flight.
        if self._ends_link(outgoing, trouble):
            traffic.end(trouble)
        elif outgoing.id is None:
            traffic.log.note(f"{outgoing.method or 'an answer'} was lost: the server {trouble}")
        elif isinstance(trouble, Refused) and trouble.reply is not None:
            traffic.trace("in", trouble.body)
            if envelope.error_code(trouble.reply) == codes.HEADER_MISMATCH and not self._opening:
                self.link.receive(envelope.notification(TOOLS.changed))  # Its schema is newer.
            reply = {"jsonrpc": "2.0", "id": outgoing.id, "error": trouble.reply["error"]}
            self.link.receive(reply)
        elif self._opening:  # The handshake puts this into a sentence of its own.
            traffic.fail(outgoing, codes.UNAVAILABLE, f"it {trouble}")
        elif not outgoing.body.sent or 400 <= status_of(trouble) < 500:
            text = f"{traffic.log.name} {trouble}; the call was not run"
            traffic.fail(outgoing, codes.UNAVAILABLE, text)
        else:
            text = f"{traffic.log.name} {trouble}; the outcome of this call is unknown"
            traffic.fail(outgoing, codes.OUTCOME_UNKNOWN, f"{text}, and it was not sent again")

    def _ends_link(self, outgoing: Outgoing, trouble: Trouble) -> bool:
        """Whether the failure is the whole link's, and not this one message's."""
        method = outgoing.method
        # A probe that the server has never taken may be all that it dislikes.
        vital = self._opening or method in (_INITIALIZED, *self._served)
        if isinstance(trouble, Lapsed):
            return True
        if isinstance(trouble, Denied):
            return trouble.wholly or vital or method == TOOLS.method
        if isinstance(trouble, Unreachable):
            return vital or not self._in_flight()
        if self._opening and method == "server/discover":
            # Any other refusal says only that the server may be a legacy one.
            return isinstance(trouble, Refused) and trouble.outage
        if isinstance(trouble, Refused) and not trouble.outage:
            if method == "initialize":
                return trouble.reply is None or trouble.status >= 500
            vital = vital and method != _INITIALIZED
        return vital and (self._opening or not self._in_flight())
