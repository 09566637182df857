"""Job Objects: groups that no descendant can leave, and that end when the daemon does."""

from __future__ import annotations

import _winapi
import ctypes
import sys
from ctypes import c_int64, c_size_t, c_uint64, c_ulong, c_void_p

from quasard.host.windows import api

assert sys.platform == "win32"

CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000


class _ExtendedLimits(ctypes.Structure):
    """Win32's JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (
        ("time_limits", c_int64 * 2),
        ("flags", c_ulong),
        ("working_set", c_size_t * 2),
        ("process_limit", c_ulong),
        ("affinity", c_size_t),
        ("classes", c_ulong * 2),
        ("io", c_uint64 * 6),
        ("memory", c_size_t * 4),
    )


class _Accounting(ctypes.Structure):
    """Win32's JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", c_ulong),
        ("total", c_ulong),
        ("active", c_ulong),
        ("terminated", c_ulong),
    )


class Job:
    """Owns the handle of a Job Object. Closing it kills the job's processes."""

    def __init__(self) -> None:
        self._handle = c_void_p(api.call("kernel32", "CreateJobObjectW", None, None))
        extended_limits, limits = 9, _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE)
        size = ctypes.sizeof(limits)
        self._call("SetInformationJobObject", extended_limits, ctypes.byref(limits), size)

    def add_self(self) -> None:
        self._call("AssignProcessToJobObject", c_void_p(_winapi.GetCurrentProcess()))

    def add_and_resume(self, pid: int) -> None:
        """For a process created suspended, so that it cannot have started another yet."""
        process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)
        try:
            self._call("AssignProcessToJobObject", c_void_p(process))
            # `subprocess` does not keep the thread's handle, which ResumeThread would need.
            if api.status("ntdll", "NtResumeProcess", c_void_p(process)):
                raise OSError(None, "the new process could not be resumed")
        finally:
            _winapi.CloseHandle(process)

    def is_empty(self) -> bool:
        basic_accounting, counts = 1, _Accounting()
        size = ctypes.sizeof(counts)
        self._call("QueryInformationJobObject", basic_accounting, ctypes.byref(counts), size, None)
        return not counts.active

    def kill(self) -> None:
        self._call("TerminateJobObject", 1)

    def close(self) -> None:
        self._call("CloseHandle")

    def _call(self, name: str, *args: object) -> None:
        api.call("kernel32", name, self._handle, *args)
