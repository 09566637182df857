"""Ways to load an entrant and time it."""

from __future__ import annotations

import contextlib
import select
import statistics
import time
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

from bench.client import Client
from bench.errors import Failed, WrongReply

T = TypeVar("T")
CLIENTS = 16


def timed(action: Callable[[], object]) -> float:
    start = perf_counter()
    action()
    return perf_counter() - start


def repeat(action: Callable[[], object], seconds: float) -> list[float]:
    """The time of each run of `action`, one after another."""
    times, end = [timed(action)], perf_counter() + seconds
    while perf_counter() < end:
        times.append(timed(action))
    return times


def typical(action: Callable[[], object], seconds: float) -> float:
    return statistics.median(repeat(action, seconds))


def p99(times: Sequence[float]) -> float:
    return sorted(times)[int(len(times) * 0.99)]


def saturate(clients: Sequence[Client], seconds: float) -> tuple[int, float]:
    """Keeps one call open on each client. The calls made, and the time that they took."""
    calls, start = 0, perf_counter()
    with select.epoll() as poller:
        busy = {}
        for client in clients:
            client.begin_echo()
            busy[client.link.fileno()] = client
            poller.register(client.link.fileno(), select.EPOLLIN)
        while busy:
            for fd, _ in poller.poll():
                if (client := busy[fd]).read():
                    client.end_echo()
                    calls += 1
                    if perf_counter() - start < seconds:
                        client.begin_echo()
                    else:
                        poller.unregister(fd)
                        del busy[fd]
    return calls, perf_counter() - start


def retry(action: Callable[[], T]) -> T:
    """Until something that is starting answers. The caller's deadline ends the wait."""
    while True:
        try:
            return action()
        except WrongReply:
            raise
        except (OSError, Failed):
            time.sleep(0.002)


def until_tagged(client: Client, tag: str) -> None:
    """Calls until the server that answers was started with `tag`."""
    while retry(client.identify)[1] != tag:
        time.sleep(0.002)


def time_new_client(connect: Callable[[], Client], action: Callable[[Client], object]) -> float:
    """The time that a new client takes to connect and do `action`. Leaving is not timed."""
    start = perf_counter()
    with contextlib.closing(connect()) as client:
        action(client.handshake())
        return perf_counter() - start
