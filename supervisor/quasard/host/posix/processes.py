"""The system's table of processes: from /proc on Linux, which spares loading psutil."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

assert sys.platform != "win32"


class Process(NamedTuple):
    """One live process, as read from the system."""

    pid: int
    #: In the system's own unit. Together with the pid, it tells a process from all others.
    started: int
    parent: int
    session: int
    rss: int


if sys.platform == "linux":
    _PAGE = os.sysconf("SC_PAGE_SIZE")

    def _read(path: str, size: int) -> bytes:
        """Empty for what has gone or is not ours. Having no descriptor left is an error."""
        try:
            fd = os.open(path, os.O_RDONLY)
            try:
                return os.read(fd, size)
            finally:
                os.close(fd)
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""

    def boot() -> str:
        """Differs between two boots whose start times could be confused."""
        return _read("/proc/sys/kernel/random/boot_id", 8).decode()

    def read_process(pid: int) -> Process | None:
        """The process, unless it has ended."""
        # The name before the last bracket may itself hold brackets and spaces.
        fields = _read(f"/proc/{pid}/stat", 1024).rpartition(b")")[2].split(None, 22)
        if not fields or (fields[0] in b"ZX" and int(fields[17]) <= 1):
            return None  # A zombie that still has threads is alive.
        started, parent, session = int(fields[19]), int(fields[1]), int(fields[3])
        return Process(pid, started, parent, session, int(fields[21]) * _PAGE)

    def variable(pid: int, name: str) -> str | None:
        environ = b"\0" + _read(f"/proc/{pid}/environ", 2**21)
        _, found, rest = environ.partition(f"\0{name}=".encode())
        return os.fsdecode(rest.partition(b"\0")[0]) if found else None

    def _pids() -> list[int]:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]

else:
    import psutil

    def boot() -> str:
        return "any"  # Start times count from the epoch here.

    def read_process(pid: int) -> Process | None:
        try:
            process = psutil.Process(pid)
            with process.oneshot():
                if process.status() == psutil.STATUS_ZOMBIE:
                    return None
                started, rss = int(process.create_time() * 1e6), process.memory_info().rss
                return Process(pid, started, process.ppid(), os.getsid(pid), rss)
        except (psutil.Error, ProcessLookupError, PermissionError):
            return None

    def variable(pid: int, name: str) -> str | None:
        try:
            return psutil.Process(pid).environ().get(name)
        except psutil.Error:
            return None

    _pids = psutil.pids


class Table:
    """Owns a listing of all processes and their relations, which any number of trees can share.

    `getsid` is a hundred times cheaper than `read_process`. So this reads one process of each
    session, and the others only when `family` reaches their session.
    """

    def __init__(self, accounted_for: Container[int] = ()) -> None:
        """Sessions that are `accounted_for` are known to belong to no other family."""
        self._unloaded: defaultdict[int, list[int]] = defaultdict(list)
        self._session_of: dict[int, int] = {}
        self._loaded: dict[int, Process] = {}
        self._below: defaultdict[int, set[int]] = defaultdict(set)
        for pid in _pids():
            try:
                if session := os.getsid(pid):  # The kernel's threads have none.
                    self._session_of[pid] = session
                    self._unloaded[session].append(pid)
            except OSError:
                continue

        #: Session leaders and, in a session whose leader has exited, the members whose parent is
        #: outside it. Any process that left a tree's session is one of these, or descends from one.
        self.session_roots: list[Process] = []
        for session in [each for each in self._unloaded if each not in accounted_for]:
            if leader := self._load(session, session):
                self.session_roots.append(leader)
            else:
                members = self._load_session(session)
                self.session_roots += [
                    m for m in members if self._session_of.get(m.parent) != session
                ]

    def get(self, pid: int) -> Process | None:
        self._load_session(self._session_of.get(pid, 0))
        return self._loaded.get(pid)

    def family(self, pids: Iterable[int]) -> list[Process]:
        """These processes, their descendants, and the members of sessions that any of them led."""
        found = set(pids)
        waiting = list(found)
        members = []
        while waiting:
            pid = waiting.pop()
            if process := self.get(pid):
                members.append(process)
            self._load_session(pid)
            fresh = self._below[pid] - found
            found |= fresh
            waiting += fresh
        return members

    def _load_session(self, session: int) -> list[Process]:
        seen = [self._load(pid, session) for pid in self._unloaded.get(session, ())]
        self._unloaded.pop(session, None)
        return [process for process in seen if process]

    def _load(self, pid: int, session: int) -> Process | None:
        process = read_process(pid)
        # Since the listing, the process may have created a session, but cannot have joined one. Any
        # other session means that the pid was reused.
        if process is None or process.session not in (session, pid):
            return None
        self._loaded[pid] = process
        self._below[process.parent].add(pid)
        self._below[session].add(pid)
        return process
