"""The platform's way to run children, listen and hear signals, under one set of names."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import AsyncIterator, Iterator

import trio

from quasard.host.jobs import Job, Jobs
from quasard.host.lifetimes import Child, Spawner

if sys.platform == "win32":
    from quasard.host.windows.channel import socket_channel
    from quasard.host.windows.life import SIGNALS, running
    from quasard.host.windows.listener import serve
else:
    from quasard.host.posix.life import SIGNALS, running
    from quasard.host.posix.listener import serve, socket_channel

__all__ = ["Child", "Job", "Jobs", "Spawner", "running", "serve", "signals", "socket_channel"]


@contextlib.contextmanager
def signals() -> Iterator[AsyncIterator[str]]:
    """Catches the signals that concern a daemon, and gives each as "reload" or "stop"."""
    with trio.open_signal_receiver(*SIGNALS) as numbers:
        yield _SignalActions(numbers)


class _SignalActions(AsyncIterator[str]):
    """An iterator that maps each received signal to "reload" or "stop"."""

    def __init__(self, numbers: AsyncIterator[int]) -> None:
        self._numbers = numbers

    async def __anext__(self) -> str:
        return SIGNALS[await anext(self._numbers)]
