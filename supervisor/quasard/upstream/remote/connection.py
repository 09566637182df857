"""A link to a remote server: orders its messages, and decides which failures end the link."""

from __future__ import annotations

import shlex
from functools import partial

import trio

from quasard.upstream.logfile import ServerLog, StderrTail
from quasard.upstream.ports import Settings
from quasard.upstream.remote.errors import (
    AuthRequired,
    HttpStatusError,
    RemoteError,
    SessionExpired,
    Unreachable,
    status_of,
)
from quasard.upstream.remote.http_client import HttpClient
from quasard.upstream.remote.link_state import LISTEN, LinkState, Outgoing, Transport
from quasard.upstream.remote.listens import Listen
from quasard.upstream.remote.param_headers import ParamHeaders
from quasard.upstream.remote.sse import NotSse, Sse
from quasard.upstream.remote.streamable import Streamable
from quasard.wire import codes, envelope, headers
from quasard.wire.codec import Malformed, Message, members_at
from quasard.wire.description import TOOLS
from quasard.wire.link import Exit, Link, upstream_id
from quasard.wire.tap import Tap

_MAX_CALLS = 512  # Each call takes a connection. Further calls wait.
_DRAIN_SECONDS = 5
_END_SESSION_SECONDS = 2
_ORDER_SECONDS = 5
# After a cancellation, a legacy server may still cancel a request of its own on the call's stream,
# so the stream stays open this long.
_CANCELLED_SECONDS = 2
_INITIALIZED = "notifications/initialized"
# Requests are sent concurrently, but none may overtake one of these.
_ORDERED_METHODS = (_INITIALIZED, "logging/setLevel")
_PROBES = ("ping", "server/discover")


class HttpConnection:
    """Owns the open HTTP requests to one remote server, and the choice of transport."""

    pid: int | None = None
    executable: str | None = None
    stderr_tail = StderrTail()  # It stays empty.

    def __init__(
        self,
        nursery: trio.Nursery,
        http: HttpClient,
        transport: str | None,
        settings: Settings,
        log: ServerLog,
        tap: Tap,
    ) -> None:
        self.link = Link(self._send)
        self.backlog = 0
        self._finished = trio.Event()
        self._nursery = nursery
        self._http = http
        self._link_state = LinkState(self.link, nursery, settings, log, tap)
        kind = Sse if transport == "sse" else Streamable
        self._transport: Transport = kind(http, self._link_state)
        self._may_be_sse = transport is None
        self._param_headers = ParamHeaders(partial(log.event, level="WARNING"))
        self._call_slots = trio.Semaphore(_MAX_CALLS)
        self._ordered_sent: trio.Event | None = None
        self._open: dict[int, Outgoing] = {}
        self._unread: set[int] = set()
        self._progress = trio.lowlevel.ParkingLot()
        self._working_probes: set[str] = set()  # The probes that the server has answered.
        self._in_handshake = True
        self._closed = False

    @classmethod
    async def run(
        cls,
        http: HttpClient,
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
                connection = cls(nursery, http, transport, settings, log, tap)
                task_status.started(connection)
                await trio.sleep_forever()
        finally:
            connection._closed = True
            connection._finished.set()

    async def wait(self) -> Exit:
        await self._link_state.ended.wait()
        # Wait for the requests in flight. Each is either answered, or rejected and so safe to
        # resend.
        with trio.move_on_after(_DRAIN_SECONDS):
            while self._in_flight():
                await self._progress.park()
        # Otherwise a request that is still connecting could be sent after we report it as unsent.
        for outgoing in self._open.values():
            outgoing.scope.cancel()
        assert self._link_state.ending is not None
        return self._link_state.ending

    async def close(self, *, spare_detached: bool = False) -> frozenset[int]:
        self._closed = True
        self._nursery.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await self._finished.wait()
            if not (self._link_state.ending and self._link_state.ending.needs_user):
                with trio.move_on_after(_END_SESSION_SECONDS):
                    await self._transport.end_session()
            await self._http.origin.close()
        return frozenset(self._unread)

    def _in_flight(self) -> bool:
        return any(
            each.body.sent and self._link_state.awaits(each)
            for each in self._open.values()
            if not each.abandoned and each.method != LISTEN
        )

    # Sending.

    def _send(self, message: Message) -> None:
        if self._closed:
            return
        link, outgoing = self.link, Outgoing(message)
        method = outgoing.method
        self._link_state.trace("out", outgoing.body.data)
        if method == "notifications/cancelled" and not self._cancel(message):
            return
        outgoing.modern = link.modern
        if link.modern and method is not None:
            try:
                outgoing.headers = self._param_headers.headers_for(
                    method, members_at(message, "params")
                )
            except Malformed:  # Too deep to parse. The server will report any missing header.
                outgoing.headers = headers.for_request(method, {})
        elif method != "initialize":
            outgoing.headers = {headers.VERSION: headers.wrap(link.revision)}
        if method not in (None, "initialize", "server/discover"):
            self._in_handshake = False
        if outgoing.id is not None:
            self._open[outgoing.id] = outgoing
            if link.modern and method == TOOLS.method:
                link.edit_reply(outgoing.id, self._param_headers.filter_tools)
        # A reply never waits, since the server may need it to finish the ordered message.
        after, sent = self._ordered_sent if method else None, None
        if method in _ORDERED_METHODS:
            self._ordered_sent = sent = trio.Event()
        self.backlog += len(outgoing.body.data)
        self._nursery.start_soon(self._run, outgoing, after, sent)

    def _cancel(self, message: Message) -> bool:
        """Whether the server is to be sent the notification."""
        target = self._open.get(upstream_id(members_at(message, "params").get("requestId")) or 0)
        if target is None:
            return not self.link.modern
        target.abandoned = True
        notify_server = target.body.sent and not self.link.modern
        if notify_server:
            target.close_within(_CANCELLED_SECONDS)
        else:
            target.scope.cancel()
        return notify_server

    async def _run(
        self, outgoing: Outgoing, after: trio.Event | None, sent: trio.Event | None
    ) -> None:
        link_state = self._link_state
        try:
            with outgoing.scope:
                if after is not None and not after.is_set():
                    with trio.move_on_after(_ORDER_SECONDS):
                        await after.wait()
                await self._attempt(outgoing)
            if outgoing.abandoned and not outgoing.body.sent:
                link_state.fail(outgoing, codes.UNAVAILABLE, "cancelled before it was sent")
        finally:
            self.backlog -= len(outgoing.body.data)
            if sent is not None:
                sent.set()
                if self._ordered_sent is sent:
                    self._ordered_sent = None
            if outgoing.id is not None:
                self._open.pop(outgoing.id, None)
                if not outgoing.body.sent and link_state.awaits(outgoing):
                    self._unread.add(outgoing.id)
            self._progress.unpark_all()

    async def _attempt(self, outgoing: Outgoing) -> None:
        try:
            if outgoing.id is None:
                await self._transport.send(outgoing)
            elif outgoing.method == LISTEN and outgoing.modern:
                await Listen(self._http, self._link_state, outgoing).keep()
            else:
                async with self._call_slots:
                    if self._link_state.ending is None:
                        await self._request(outgoing)
        except RemoteError as failure:
            self._handle_failure(outgoing, failure)

    async def _request(self, outgoing: Outgoing) -> None:
        try:
            await self._transport.send(outgoing)
        except HttpStatusError as refusal:
            rejected = 400 <= refusal.status < 500 and not refusal.outage
            if not (self._may_be_sse and outgoing.method == "initialize" and rejected):
                raise
            older = Sse(self._http, self._link_state)
            try:
                await older.open()
            except (HttpStatusError, NotSse):
                raise refusal from None
            self._transport, self._may_be_sse = older, False
            await older.send(outgoing)
        if outgoing.method in _PROBES:
            self._working_probes.add(outgoing.method)

    # Failing.

    def _handle_failure(self, outgoing: Outgoing, failure: RemoteError) -> None:
        link_state = self._link_state
        if isinstance(failure, SessionExpired):
            outgoing.body.sent = False
        elif outgoing.method == "initialize" and status_of(failure) == 403:
            remedy = (
                f"correct its entry, or run `quasarctl start {shlex.quote(link_state.log.name)}`"
            )
            failure = AuthRequired(f"{failure}; {remedy}", ends_link=True)
        # Removed first, so that `_in_flight` does not count the failed request.
        self._open.pop(outgoing.id or 0, None)
        if self._ends_link(outgoing, failure):
            link_state.end(failure)
        elif outgoing.id is None:
            link_state.log.note(f"{outgoing.method or 'an answer'} was lost: the server {failure}")
        elif isinstance(failure, HttpStatusError) and failure.reply is not None:
            link_state.trace("in", failure.body)
            if (
                envelope.error_code(failure.reply) == codes.HEADER_MISMATCH
                and not self._in_handshake
            ):
                # The tool's schema has changed.
                self.link.receive(envelope.notification(TOOLS.changed))
            reply = {"jsonrpc": "2.0", "id": outgoing.id, "error": failure.reply["error"]}
            self.link.receive(reply)
        elif self._in_handshake:  # The handshake quotes this in its own error.
            link_state.fail(outgoing, codes.UNAVAILABLE, f"it {failure}")
        elif not outgoing.body.sent or 400 <= status_of(failure) < 500:
            text = f"{link_state.log.name} {failure}; the call was not run"
            link_state.fail(outgoing, codes.UNAVAILABLE, text)
        else:
            text = f"{link_state.log.name} {failure}; the outcome of this call is unknown"
            link_state.fail(outgoing, codes.OUTCOME_UNKNOWN, f"{text}, and it was not sent again")

    def _ends_link(self, outgoing: Outgoing, failure: RemoteError) -> bool:
        """Whether the failure is the whole link's, and not this one message's."""
        method = outgoing.method
        # A failed probe counts only if the same probe has worked before, since the server may
        # simply not support that method.
        essential = self._in_handshake or method in (_INITIALIZED, *self._working_probes)
        if isinstance(failure, SessionExpired):
            return True
        if isinstance(failure, AuthRequired):
            return failure.ends_link or essential or method == TOOLS.method
        if isinstance(failure, Unreachable):
            return essential or not self._in_flight()
        if self._in_handshake and method == "server/discover":
            # Any other refusal says only that the server may be a legacy one.
            return isinstance(failure, HttpStatusError) and failure.outage
        if isinstance(failure, HttpStatusError) and not failure.outage:
            if method == "initialize":
                return failure.reply is None or failure.status >= 500
            essential = essential and method != _INITIALIZED
        return essential and (self._in_handshake or not self._in_flight())
