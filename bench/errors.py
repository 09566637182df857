"""How a measurement fails."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator


class Failed(Exception):
    """An entrant gave an error, or nothing."""


class WrongReply(Failed):
    """An entrant gave an answer, but not the right one."""


class TimedOut(BaseException):
    """A deadline passed. It is not an Exception, so that a retry loop cannot swallow it."""


@contextlib.contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """A signal, because a timeout on each read would add a system call to every timed call."""

    def expire(*_: object) -> None:
        raise TimedOut(f"no answer in {seconds:g} s")

    before = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
