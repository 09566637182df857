"""Named pipes as trio streams."""

from __future__ import annotations

import _winapi
import contextlib
import ctypes
import msvcrt
import os
import sys

import trio

from quasard.host.windows import api

assert sys.platform == "win32"

_BUFFER = 64 * 1024
_REJECT_REMOTE_CLIENTS = 0x8


class Pipe(trio.abc.Stream):
    """Owns the server's end of one instance of a named pipe, which only this user can open."""

    def __init__(self, name: str, *, first: bool) -> None:
        """With `first`, raises PermissionError if the name is taken."""
        mode = _winapi.PIPE_ACCESS_DUPLEX | _winapi.FILE_FLAG_OVERLAPPED
        self._handle = _winapi.CreateNamedPipe(
            name,
            mode | (_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE if first else 0),
            _REJECT_REMOTE_CLIENTS,
            _winapi.PIPE_UNLIMITED_INSTANCES,
            _BUFFER,
            _BUFFER,
            0,
            ctypes.addressof(api.owner_only()),
        )
        self._buffer = bytearray(_BUFFER)
        trio.lowlevel.register_with_iocp(self._handle)

    async def accept(self) -> None:
        await trio.lowlevel.checkpoint()
        overlapped = ctypes.create_string_buffer(32)
        try:
            api.call("kernel32", "ConnectNamedPipe", ctypes.c_void_p(self._handle), overlapped)
        except OSError as error:
            if error.winerror == _winapi.ERROR_IO_PENDING:
                await trio.lowlevel.wait_overlapped(self._handle, ctypes.addressof(overlapped))
            elif error.winerror not in (_winapi.ERROR_PIPE_CONNECTED, _winapi.ERROR_NO_DATA):
                raise  # Those two mean that a client has come already, or come and gone.

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        view = memoryview(self._buffer)[:max_bytes]
        size = 0
        try:
            while not size:  # An empty write is not the end.
                size = await trio.lowlevel.readinto_overlapped(self._open_handle(), view)
        except OSError:
            await trio.lowlevel.checkpoint()
        return bytes(view[:size])

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await trio.lowlevel.write_overlapped(self._open_handle(), data)
        except OSError as error:
            raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    def close(self) -> None:
        handle, self._handle = self._handle, _winapi.NULL
        if handle:
            api.cancel_and_close(handle)

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()

    def _open_handle(self) -> int:
        if not self._handle:
            raise trio.ClosedResourceError
        return self._handle


def pair(ours: contextlib.ExitStack, theirs: contextlib.ExitStack) -> tuple[Pipe, int]:
    """A pipe for a child: our end, and a plain descriptor for its end. The stacks close them."""
    name = rf"\\.\pipe\quasar-{os.urandom(16).hex()}"
    pipe = Pipe(name, first=True)
    ours.callback(pipe.close)
    fd = os.open(name, os.O_RDWR | os.O_BINARY)
    theirs.callback(os.close, fd)
    return pipe, fd


def read_unconsumed(fd: int) -> bytes:
    """What waits to be read at a child's end of a pipe."""
    try:
        waiting = _winapi.PeekNamedPipe(msvcrt.get_osfhandle(fd))[0]
        return os.read(fd, int(waiting)) if waiting else b""
    except OSError:
        return b""
