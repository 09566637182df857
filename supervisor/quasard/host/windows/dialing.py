"""The blocking end of a named pipe."""

from __future__ import annotations

import _winapi
import contextlib
import ctypes
import msvcrt
import sys
import time

from quasard.host.windows import api

assert sys.platform == "win32"

_BUSY_SECONDS = 30
# Whoever serves the pipe may learn who we are, but not act as us.
_IDENTIFICATION_ONLY = 0x00100000 | 0x00010000


class Connection:
    """Owns a blocking pipe to the daemon. Overlapped I/O lets two threads read and write."""

    def __init__(self, address: str) -> None:
        self._handle = _open(address)
        try:
            # Pipe names are open to all, so someone else may have taken ours first.
            if (owner := api.owner_sid(self._handle)) != api.own_sid():
                raise PermissionError(f"{address} is served by another user ({owner})")
        except OSError:
            self.close()
            raise

    def recv(self, size: int, /) -> bytes:
        try:
            reading, _ = _winapi.ReadFile(self._handle, size, overlapped=True)
            reading.GetOverlappedResult(True)
        except BrokenPipeError:
            return b""
        return reading.getbuffer() or b""

    def sendall(self, data: bytes, /) -> None:
        if data:  # An empty write would reach the daemon as an empty read.
            writing, _ = _winapi.WriteFile(self._handle, data, overlapped=True)
            if writing.GetOverlappedResult(True)[0] != len(data):
                raise BrokenPipeError("the connection was closed during a write")

    def close(self) -> None:
        handle, self._handle = self._handle, _winapi.NULL
        if handle:
            api.cancel_and_close(handle)


def _open(address: str) -> int:
    access = _winapi.GENERIC_READ | _winapi.GENERIC_WRITE
    flags = _winapi.FILE_FLAG_OVERLAPPED | _IDENTIFICATION_ONLY
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            return _winapi.CreateFile(address, access, 0, 0, _winapi.OPEN_EXISTING, flags, 0)
        except OSError as error:
            # Pipes have no backlog: between two clients, none is free for a moment.
            if error.winerror != _winapi.ERROR_PIPE_BUSY or time.monotonic() > deadline:
                raise
        with contextlib.suppress(OSError):
            _winapi.WaitNamedPipe(address, 100)


def wait_closed(fd: int, seconds: float) -> bool:
    """Wait at most `seconds` for whoever reads from `fd` to go, and say whether they have."""
    deadline = time.monotonic() + seconds
    while not (closed := _is_closing(fd)) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))
    return closed


def _is_closing(fd: int) -> bool:
    pipe_local_information, state, closing = 24, 8, 4
    outcome, fields = (ctypes.c_size_t * 2)(), (ctypes.c_ulong * 10)()
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(fd))
    size = ctypes.sizeof(fields)
    # For anything but a pipe it fails, and leaves the fields zero.
    api.status(
        "ntdll", "NtQueryInformationFile", handle, outcome, fields, size, pipe_local_information
    )
    return bool(fields[state] == closing)
