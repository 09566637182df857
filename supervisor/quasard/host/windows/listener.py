"""A named pipe that only its owner can reach."""

from __future__ import annotations

import errno
import sys
from collections.abc import Awaitable, Callable

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform == "win32"

from quasard.host.channel import Channel
from quasard.host.lifetimes import handle_and_close
from quasard.host.windows.channel import StreamChannel
from quasard.host.windows.pipes import Pipe


async def serve(
    address: str,
    handler: Callable[[Channel], Awaitable[None]],
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Run `handler` for each connection from this user, until cancelled."""
    try:
        waiting = Pipe(address, first=True)
    except PermissionError:
        raise OSError(errno.EADDRINUSE, f"another process already listens on {address}") from None
    async with trio.open_nursery() as connections:
        try:
            task_status.started()
            while True:
                await waiting.accept()
                # A pipe's name exists only while it has an instance, so create the next instance
                # before this one can be closed.
                connected, waiting = waiting, await _next_instance(address)
                connections.start_soon(
                    handle_and_close, handler, StreamChannel(connected, connected)
                )
        finally:
            waiting.close()


async def _next_instance(address: str) -> Pipe:
    while True:
        try:
            return Pipe(address, first=False)
        except OSError:
            await trio.sleep(0.1)  # Out of handles or memory; clients wait until there is room.
