"""The control socket: JSON-RPC for quasarctl, served by trio-jsonrpc."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio
from loguru import logger
from sansio_jsonrpc.exc import JsonRpcError
from sansio_jsonrpc.main import JsonRpcRequest
from trio_jsonrpc.main import JsonRpcConnection, jsonrpc_server
from trio_jsonrpc.transport import BaseTransport, TransportClosed

from quasard.config.spec import MIB
from quasard.host.channel import Channel
from quasard.wire import codes
from quasard.wire.codec import encode_line
from quasard.wire.envelope import Fault, notification
from quasard.wire.framing import Framer

_LONGEST_REQUEST = 8 * MIB
_MAX_BACKLOG = 8 * MIB


class Caller:
    """Owns a control connection's cleanups, for methods that notify it after they return."""

    def __init__(self, channel: Channel, cleanup: contextlib.ExitStack) -> None:
        self._channel = channel
        self.cleanup = cleanup

    def notify(self, method: str, params: dict[str, Any]) -> None:
        """Best effort: a reader that falls behind misses some, and slows nobody."""
        if self._channel.backlog < _MAX_BACKLOG:
            self._channel.write(encode_line(notification(method, params)))


Method = Callable[[dict[str, Any], Caller], Awaitable[dict[str, Any]]]


class _LineTransport(BaseTransport):
    """A trio-jsonrpc transport that owns the queue of lines received on a `Channel`."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._framer = Framer(_LONGEST_REQUEST)
        self._put, self._get = trio.open_memory_channel[bytes](math.inf)

    async def read(self) -> None:
        with self._put:
            await self._channel.pump(self._receive)

    def _receive(self, data: bytes) -> None:
        for line in self._framer.feed(data):
            if isinstance(line, bytes) and self._put.statistics().current_buffer_used < 64:
                self._put.send_nowait(line)
            else:
                self._channel.close()

    async def recv(self) -> bytes:
        try:
            return await self._get.receive()
        except trio.EndOfChannel:
            raise TransportClosed from None

    async def send(self, data: bytes) -> None:
        self._channel.write(data + b"\n")
        await self._channel.flush()


async def serve_control(methods: Mapping[str, Method], channel: Channel) -> None:
    transport = _LineTransport(channel)
    try:
        with contextlib.ExitStack() as cleanup:
            caller = Caller(channel, cleanup)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(transport.read)
                connection = jsonrpc_server(transport, nursery)
                async for request in connection.iter_requests():  # type: ignore[no-untyped-call]
                    await _respond(connection, request, methods, caller)
    except Exception:  # noqa: BLE001 - The daemon must outlive any one command.
        logger.exception("a control connection hit a bug")


async def _respond(
    connection: JsonRpcConnection,
    request: JsonRpcRequest,
    methods: Mapping[str, Method],
    caller: Caller,
) -> None:
    params = request.params if isinstance(request.params, dict) else {}
    try:
        if request.method not in methods:
            raise Fault(codes.METHOD_NOT_FOUND, f"no such method: {request.method}")
        result = await methods[request.method](params, caller)
    except Fault as fault:
        if not request.is_notification:
            error = JsonRpcError(fault.code, str(fault), fault.data)
            await connection.respond_with_error(request, error)  # type: ignore[no-untyped-call]
    else:
        if not request.is_notification:
            await connection.respond_with_result(request, result)  # type: ignore[no-untyped-call]
