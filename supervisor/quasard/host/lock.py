"""One daemon for each file. The system drops the lock with its holder, so none is ever stale."""

from __future__ import annotations

import os
import sys
import time

if sys.platform == "win32":
    import _winapi
    import msvcrt

    def _take(path: str, *, exclusive: bool) -> int | None:
        share_read, open_always, sharing_violation = 1, 4, 32
        access = _winapi.GENERIC_WRITE if exclusive else _winapi.GENERIC_READ
        creation = open_always if exclusive else _winapi.OPEN_EXISTING
        try:
            handle = _winapi.CreateFile(path, access, share_read, 0, creation, 0, 0)
        except OSError as error:
            if error.winerror == sharing_violation:
                return None
            raise
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

else:
    import fcntl

    def _take(path: str, *, exclusive: bool) -> int | None:
        fd = os.open(path, os.O_RDWR | os.O_CREAT if exclusive else os.O_RDONLY, 0o600)
        try:
            fcntl.flock(fd, fcntl.LOCK_NB | (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH))
        except OSError as error:
            os.close(fd)
            if isinstance(error, BlockingIOError):
                return None
            raise
        return fd


class Lock:
    """Owns the descriptor that holds an exclusive lock on a file."""

    def __init__(self, path: str, fd: int) -> None:
        self._path = path
        self._fd: int | None = fd

    def renew(self) -> bool:
        """Lock the path again if its file was deleted. False if another process got there first."""
        if self._fd is not None and os.fstat(self._fd).st_nlink:
            return True
        fd = _take_exclusive(self._path)
        self.release()
        self._fd = fd
        return fd is not None

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


def acquire(path: str) -> Lock | None:
    """The lock, which children do not inherit, or None if it has a holder."""
    fd = _take_exclusive(path)
    return None if fd is None else Lock(path, fd)


def held(path: str) -> bool:
    try:
        fd = _take(path, exclusive=False)
    except FileNotFoundError:
        return False
    if fd is not None:
        os.close(fd)
    return fd is None


def _take_exclusive(path: str) -> int | None:
    while (fd := _take(path, exclusive=True)) is None and not held(path):
        time.sleep(0.001)  # Another process was only testing the lock, with `held`.
    return fd
