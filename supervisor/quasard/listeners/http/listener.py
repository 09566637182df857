"""The HTTP listener's sockets and tasks. All that it decides is in the modules beside this one."""

from __future__ import annotations

import errno
import socket

import trio
from loguru import logger

from quasard.config.spec import Http
from quasard.host import owners, system
from quasard.host.channel import Channel
from quasard.host.loopback import is_loopback
from quasard.host.paths import Places
from quasard.listeners.http import metrics
from quasard.listeners.http.callers import Caller, Callers, Source
from quasard.listeners.http.connection import IDLE_SECONDS, TICK_SECONDS, Connection
from quasard.listeners.http.endpoint import Endpoint
from quasard.listeners.http.guard import Guard
from quasard.listeners.http.requests import Refusal
from quasard.listeners.http.response import Response
from quasard.listeners.http.token import stored_token
from quasard.routing.router import Router
from quasard.wire import codes
from quasard.wire.tap import Tap

# A client has one for its stream and one for each open call, and keeps some for later.
CONNECTIONS_PER_CLIENT = 4
SPARE_CONNECTIONS = 64
_PARTING_SECONDS = 1
_SHORTAGE_SECONDS = 5  # How long a request waits for the descriptors that finding its caller takes.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


async def serve_http(
    settings: Http,
    places: Places,
    router: Router,
    tap: Tap,
    task_status: trio.TaskStatus[tuple[str, str | None]] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled. Starts with the URL and the token, or raises OSError."""
    try:
        found = await trio.socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(errno.EINVAL, "that is not a host's name") from None
    exposed = not all(is_loopback(str(address[0])) for *_, address in found)
    if settings.auth == "none" and exposed:
        raise OSError(errno.EACCES, '"auth": "none" is allowed on loopback only')
    token = None if settings.auth == "none" else settings.token or stored_token(places)
    sockets = await trio.open_tcp_listeners(settings.port, host=settings.host)
    try:
        async with trio.open_nursery() as nursery:
            listener = _Listener(router, tap, Guard(settings, token, exposed=exposed), nursery)
            host, port = sockets[0].socket.getsockname()[:2]
            host = _WILDCARDS.get(host, host)
            task_status.started(
                (f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp", token)
            )
            await listener.run(sockets)
    finally:
        for each in sockets:
            each.socket.close()


class _Listener:
    """Owns the open connections of one listener, and the tasks that wait for their callers."""

    def __init__(self, router: Router, tap: Tap, guard: Guard, nursery: trio.Nursery) -> None:
        self._router = router
        self._nursery = nursery
        self._endpoint = Endpoint(router, tap, guard, self._scrape_soon)
        self._finder = owners.Finder()
        self._callers = Callers(router, self._watch_soon)
        self._connections: dict[Connection, tuple[trio.CancelScope, trio.CancelScope]] = {}

    async def run(self, sockets: list[trio.SocketListener]) -> None:
        try:
            async with trio.open_nursery() as accepting:
                for each in sockets:
                    accepting.start_soon(self._accept, each)
                while True:
                    await trio.sleep(TICK_SECONDS)
                    for connection in self._connections:
                        connection.tick()
                    self._endpoint.age(TICK_SECONDS)
        finally:
            for reading, writing in self._connections.values():
                reading.cancel()
                writing.deadline = trio.current_time() + _PARTING_SECONDS
            self._endpoint.close()

    async def _accept(self, listener: trio.SocketListener) -> None:
        while True:
            try:
                stream = await listener.accept()
            except OSError:  # Out of descriptors or memory. The client waits in the backlog.
                await trio.sleep(0.1)
            else:
                self._take(socket.socket(fileno=stream.socket.detach()))

    def _take(self, accepted: socket.socket) -> None:
        ends, anonymous = owners.loopback_ends(accepted), trio.CancelScope()
        source = Source(self._callers, ends, self._finder.guess, anonymous.cancel)
        channel = system.socket_channel(accepted)
        # Shielded, so that a listener that stops can first answer the calls that are open.
        reading, writing = trio.CancelScope(), trio.CancelScope(shield=True)
        connection = Connection(self._router, self._endpoint, channel, source, reading.cancel)
        limit = CONNECTIONS_PER_CLIENT * self._router.runtime.limits.clients + SPARE_CONNECTIONS
        if len(self._connections) >= limit:
            text = f"{limit} HTTP connections are open, the most that limits.clients allows"
            connection.turn_away(Refusal(503, text, codes.OVER_LIMIT))
        self._connections[connection] = reading, writing
        self._nursery.start_soon(self._serve, connection, channel, source, anonymous)

    async def _serve(
        self, connection: Connection, channel: Channel, source: Source, anonymous: trio.CancelScope
    ) -> None:
        reading, writing = self._connections[connection]
        try:
            with writing:
                try:
                    with reading:
                        with anonymous:
                            await channel.pump(connection.receive)
                        # Reading pauses, so a request is run even if its sender has hung up.
                        if source.waiting is not None and await self._identify(source):
                            await channel.pump(connection.receive)
                finally:
                    connection.closed()
                with trio.move_on_after(IDLE_SECONDS):
                    await channel.flush()
        except Exception:  # noqa: BLE001 - Other clients must not go down with this one.
            logger.exception("an HTTP connection hit a bug")
        finally:
            del self._connections[connection]
            channel.close()

    async def _identify(self, source: Source) -> bool:
        """Resume the request that waits. False if it was refused."""
        assert source.ends is not None
        deadline = trio.current_time() + _SHORTAGE_SECONDS
        while True:
            try:
                owner = await self._finder.find(source.ends)
            except OSError as error:
                if trio.current_time() >= deadline:
                    source.failed(error)
                    return False
                await trio.sleep(0.1)
            else:
                source.found(owner)
                return True

    def _watch_soon(self, caller: Caller) -> None:
        self._nursery.start_soon(self._watch, caller)

    async def _watch(self, caller: Caller) -> None:
        try:
            await owners.wait_exit(caller.owner)
            self._callers.exited(caller)
        except Exception:  # noqa: BLE001 - Other clients must not go down with this one.
            logger.exception("the end of an HTTP client hit a bug")

    def _scrape_soon(self, response: Response) -> None:
        self._nursery.start_soon(self._scrape, response)

    async def _scrape(self, response: Response) -> None:
        response.takes_stream = False  # However long it takes, it must not become a stream.
        try:
            response.whole(200, await metrics.scrape(self._router), metrics.CONTENT_TYPE)
        except OSError as error:
            response.refuse(Refusal(503, f"no metrics now: {error}", codes.INTERNAL_ERROR))
