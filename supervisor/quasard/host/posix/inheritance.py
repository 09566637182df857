"""Keeps what is special about the daemon's own process from passing on to servers."""

from __future__ import annotations

import contextlib
import resource
import signal
import sys

assert sys.platform != "win32"

# macOS reports no hard limit, but refuses a soft one above OPEN_MAX.
_WANTED = 65536 if sys.platform == "linux" else 10240


class DescriptorLimit:
    """Owns the daemon's raised limit on descriptors, and the original one.

    Servers get the original limit, since `select` fails on descriptors above it.
    """

    def __init__(self) -> None:
        self._original = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # One short of a round number, to tell it from a limit that a child has set for itself.
        wanted = (_WANTED if hard == resource.RLIM_INFINITY else min(_WANTED, hard)) - 1
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        self._raised = resource.getrlimit(resource.RLIMIT_NOFILE)

    def restore_for(self, pid: int) -> None:
        # Set after the spawn: setting it between fork and exec would need the slow fork instead of
        # vfork.
        if sys.platform == "linux" and self._raised != self._original:
            with contextlib.suppress(OSError):
                if resource.prlimit(pid, resource.RLIMIT_NOFILE) == self._raised:
                    resource.prlimit(pid, resource.RLIMIT_NOFILE, self._original)


def normalize_signals() -> None:
    """Catch the signals that `nohup` or `&` set to ignored, as children would inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    # `subprocess` restores the first two. Catching the third would make a write to a terminal spin.
    for number in set(signal.Signals) - {signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTTOU}:
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
