"""A Unix socket that only its owner can reach."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sys
from collections.abc import Awaitable, Callable

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.channel import Channel
from quasard.host.lifetimes import handle_and_close
from quasard.host.paths import make_private
from quasard.host.posix.channel import FdChannel
from quasard.host.posix.sockets import enlarge_send_buffer, peer_uid

_CHECK_SECONDS = 1.0
_BACKLOG = 4096
_OUT_OF_RESOURCES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS})


def socket_channel(sock: socket.socket) -> Channel:
    """A channel that takes over a connected socket."""
    sock.setblocking(False)
    fd = sock.detach()
    return FdChannel(fd, fd)


async def serve(
    address: str,
    handler: Callable[[Channel], Awaitable[None]],
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Run `handler` for each connection from this user, until cancelled."""
    listener = _Listener(address)
    async with trio.open_nursery() as connections:
        try:
            task_status.started()
            while True:
                with trio.move_on_after(_CHECK_SECONDS):
                    while True:
                        channel = socket_channel(await listener.accept())
                        connections.start_soon(handle_and_close, handler, channel)
                # Cleaners of /tmp, and people, delete sockets that are in use.
                if not listener.reachable():
                    with contextlib.suppress(OSError):
                        lost, listener = listener, _Listener(address)
                        lost.close()
        finally:
            listener.close()


class _Listener:
    """Owns a listening socket and its file."""

    def __init__(self, address: str) -> None:
        self._address = address
        make_private(os.path.dirname(address))
        _remove_stale(address)
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.bind(address)
            os.chmod(address, 0o600)
            self._socket.listen(_BACKLOG)
            self._socket.setblocking(False)
            self._file = os.lstat(address)
        except OSError:
            self._socket.close()
            raise

    async def accept(self) -> socket.socket:
        while True:
            await trio.lowlevel.checkpoint()
            try:
                connection, _ = self._socket.accept()
            except (BlockingIOError, ConnectionAbortedError):
                await trio.lowlevel.wait_readable(self._socket)
            except OSError as error:
                if error.errno not in _OUT_OF_RESOURCES:
                    raise
                await trio.sleep(0.1)  # The client waits in the backlog until there is room.
            else:
                # On macOS, `peer_uid` fails once the peer has left.
                with contextlib.suppress(OSError):
                    if peer_uid(connection) == os.geteuid():
                        enlarge_send_buffer(connection)
                        return connection
                connection.close()

    def reachable(self) -> bool:
        try:
            return os.path.samestat(self._file, os.lstat(self._address))
        except OSError:
            return False

    def close(self) -> None:
        if self.reachable():
            with contextlib.suppress(OSError):
                os.unlink(self._address)
                os.rmdir(os.path.dirname(self._address))  # Empty only if made for the sockets.
        trio.lowlevel.notify_closing(self._socket)
        self._socket.close()


def _remove_stale(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(address) in (0, errno.EAGAIN):
            raise OSError(errno.EADDRINUSE, f"another process already listens on {address}")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(address)
