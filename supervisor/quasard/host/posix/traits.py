"""What is asked only of a process that may be a detached job. One that has gone has no traits."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Collection
from typing import Literal

assert sys.platform != "win32"


def on_hangup(pid: int) -> Literal["ignore", "catch", "default"]:
    ignored, caught = _signal_masks(pid)
    bit = 1 << (signal.SIGHUP - 1)
    return "ignore" if ignored & bit else "catch" if caught & bit else "default"


if sys.platform == "linux":
    _GONE_OR_FOREIGN = (FileNotFoundError, ProcessLookupError, PermissionError)

    def now() -> float:
        """The time, in the unit of `Process.started`."""
        return time.clock_gettime(time.CLOCK_BOOTTIME) * os.sysconf("SC_CLK_TCK")

    def arguments(pid: int) -> list[str]:
        """It can hang on a stuck process."""
        return os.fsdecode(_read(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")

    def program(pid: int) -> str:
        return _target(f"/proc/{pid}/exe").removesuffix(" (deleted)")

    def could_serve(pid: int, pipes: Collection[int]) -> bool:
        """Whether it holds all of `pipes`, or has streams that a launcher may relay them to."""
        folder = f"/proc/{pid}/fd"
        if all(_target(f"{folder}/{fd}").startswith(("pipe:", "socket:")) for fd in (0, 1)):
            return True
        try:
            held = {_target(f"{folder}/{fd}") for fd in os.listdir(folder)}
        except _GONE_OR_FOREIGN:
            return True  # What cannot be seen cannot be ruled out.
        return all(f"pipe:[{inode}]" in held for inode in pipes)

    def _signal_masks(pid: int) -> tuple[int, int]:
        lines = (line.partition(b":") for line in _read(f"/proc/{pid}/status").split(b"\n"))
        fields = {name: value for name, _, value in lines}
        return int(fields.get(b"SigIgn", b"0"), 16), int(fields.get(b"SigCgt", b"0"), 16)

    def _read(path: str) -> bytes:
        with contextlib.suppress(*_GONE_OR_FOREIGN), open(path, "rb") as file:
            return file.read()
        return b""

    def _target(link: str) -> str:
        with contextlib.suppress(*_GONE_OR_FOREIGN):
            return os.readlink(link)
        return ""

else:
    import ctypes
    import struct

    import psutil

    # From <sys/sysctl.h> and <sys/proc.h>. Neither psutil nor Apple's ps shows ignored signals.
    _CTL_KERN, _KERN_PROC, _KERN_PROC_PID = 1, 14, 1
    _KINFO_PROC_SIZE, _P_SIGIGNORE_OFFSET = 648, 232
    # From <sys/proc_info.h>.
    _PROC_PIDLISTFDS, _PROX_FDTYPE_SOCKET, _PROX_FDTYPE_PIPE = 1, 2, 6

    def now() -> float:
        return time.time() * 1e6

    def arguments(pid: int) -> list[str]:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).cmdline()
        return []

    def program(pid: int) -> str:
        with contextlib.suppress(psutil.Error):
            return psutil.Process(pid).exe()
        return ""

    def could_serve(pid: int, pipes: Collection[int]) -> bool:
        listing = ctypes.create_string_buffer(4096)  # The lowest descriptors come first.
        size = ctypes.CDLL(None).proc_pidinfo(
            pid, _PROC_PIDLISTFDS, ctypes.c_uint64(0), listing, len(listing)
        )
        if size <= 0:
            return True  # What cannot be seen cannot be ruled out.
        kinds = dict(struct.iter_unpack("iI", listing.raw[:size]))
        return all(kinds.get(fd) in (_PROX_FDTYPE_SOCKET, _PROX_FDTYPE_PIPE) for fd in (0, 1))

    def _signal_masks(pid: int) -> tuple[int, int]:
        name = (ctypes.c_int * 4)(_CTL_KERN, _KERN_PROC, _KERN_PROC_PID, pid)
        info = ctypes.create_string_buffer(_KINFO_PROC_SIZE)  # A failure leaves it all zeros.
        size = ctypes.c_size_t(len(info))
        ctypes.CDLL(None).sysctl(name, 4, info, ctypes.byref(size), None, ctypes.c_size_t(0))
        ignored, caught = struct.unpack_from("II", info.raw, _P_SIGIGNORE_OFFSET)
        return ignored, caught
