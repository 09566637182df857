"""A channel over trio streams, since Windows cannot wait for a pipe to become ready."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from typing import Protocol

import trio

from quasard.host.channel import Channel

_writers: trio.lowlevel.RunVar[trio.Nursery] = trio.lowlevel.RunVar("writers")


class StreamEnd(Protocol):
    """The part of a pipe or a socket that `StreamChannel` uses."""

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray: ...

    async def send_all(self, data: bytes) -> None: ...

    def close(self) -> None: ...


@contextlib.asynccontextmanager
async def open_writers() -> AsyncIterator[None]:
    """Carry out the writes of every `StreamChannel` of this run. It must outlive them."""
    async with trio.open_nursery() as nursery:
        _writers.set(nursery)
        yield
        nursery.cancel_scope.cancel()


class StreamChannel:
    """A `Channel` that owns a reading and a writing stream, and the queue of unsent bytes."""

    def __init__(self, reader: StreamEnd, writer: StreamEnd) -> None:
        """Owns both ends, which may be the same."""
        self.backlog = 0
        #: Whether a write failed or was cut short, so that nobody knows how much of it arrived.
        self.partial_write = False
        self._reader = reader
        self._writer = writer
        self._queue: list[bytes] = []
        self._broken = False
        self._rest_until = 0.0
        self._reading = trio.CancelScope()
        self._flushed = trio.lowlevel.ParkingLot()

    async def pump(self, receive: Callable[[bytes], None]) -> None:
        with trio.CancelScope() as self._reading:
            while data := await self._read():
                receive(data)

    async def _read(self) -> bytes:
        if self._rest_until:
            await trio.sleep_until(self._rest_until)
            self._rest_until = 0.0
        try:
            return bytes(await self._reader.receive_some())
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return b""

    def write(self, data: bytes) -> None:
        if data and not self._broken:
            if not self.backlog:
                _writers.get().start_soon(self._send)
            self._queue.append(data)
            self.backlog += len(data)

    async def _send(self) -> None:
        try:
            while self._queue:
                data, self._queue = b"".join(self._queue), []
                self.partial_write = True
                await self._writer.send_all(data)
                if not self._broken:
                    self.partial_write = False
                    self.backlog -= len(data)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self._drop_output()
        self._flushed.unpark_all()

    def rest(self, seconds: float) -> None:
        self._rest_until = self._rest_until or trio.current_time() + seconds

    def hung_up(self) -> bool:
        return True  # A pipe has no half-closed state.

    async def flush(self) -> None:
        while self.backlog:
            await self._flushed.park()

    def close_output(self) -> bytes:
        unsent = b"".join(self._queue)
        self._drop_output()
        if self._writer is not self._reader:
            self._writer.close()
        return unsent

    def close(self) -> None:
        self._drop_output()
        self._reading.cancel()
        self._writer.close()
        self._reader.close()

    def _drop_output(self) -> None:
        self._broken = True
        self._queue.clear()
        self.backlog = 0
        self._flushed.unpark_all()


class _SocketChannel(StreamChannel):
    """A `StreamChannel` over a socket, which unlike a pipe can be half closed."""

    def hung_up(self) -> bool:
        return self._broken


class _SocketEnd:
    """A `StreamEnd` that owns a connected socket."""

    def __init__(self, sock: socket.socket) -> None:
        stream = trio.SocketStream(trio.socket.from_stdlib_socket(sock))
        self.receive_some = stream.receive_some
        self.send_all = stream.send_all
        self.close = stream.socket.close


def socket_channel(sock: socket.socket) -> Channel:
    """A channel that takes over a connected socket."""
    end = _SocketEnd(socket.socket(fileno=sock.detach()))
    return _SocketChannel(end, end)
