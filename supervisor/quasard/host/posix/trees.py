"""Finds and ends everything that a server started.

A server leads a session of its own, and its environment holds a tree id. A process belongs to the
tree if it is in that session, has that id, or descends from a process that belongs. Only a process
that leaves the session, clears its environment and loses its parent is missed.
"""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable

import trio

from quasard.host.posix import processes
from quasard.host.variables import TREE_VARIABLE

assert sys.platform != "win32"

# A process that waits for a dead disk, or runs as another user, outlasts even KILL.
_KILL_SECONDS = 2.0


class Snapshot:
    """The process table at one moment, with session roots indexed by their tree ids."""

    def __init__(self, servers: frozenset[int]) -> None:
        self.table = processes.Table(accounted_for=servers)
        #: A tree id is RUN.NUMBER, for one tree of one daemon. RUN alone selects all that daemon's
        #: trees.
        self.by_tree_id: defaultdict[str, list[int]] = defaultdict(list)
        for process in self.table.session_roots:
            if tree_id := processes.variable(process.pid, TREE_VARIABLE):
                self.by_tree_id[tree_id].append(process.pid)
                self.by_tree_id[tree_id.partition(".")[0]].append(process.pid)


class ProcessScanner:
    """Owns the latest `Snapshot`, and shares it so that many trees can stop on one scan."""

    def __init__(self) -> None:
        #: The sessions of running servers, in which no other tree needs to look.
        self.servers: set[int] = set()
        self._lock = trio.Lock()
        self._thread = trio.CapacityLimiter(1)
        self._begun = 0
        self._latest: tuple[int, Snapshot] | None = None

    async def snapshot_now(self) -> Snapshot:
        """A snapshot that was begun after this call."""
        stale = self._begun
        async with self._lock:
            if self._latest is None or self._latest[0] <= stale:
                self._begun += 1
                servers = frozenset(self.servers)
                # In a thread, since reading a stuck process's environment can hang.
                snapshot = await trio.to_thread.run_sync(Snapshot, servers, limiter=self._thread)
                self._latest = self._begun, snapshot
            snapshot = self._latest[1]
            if not self._lock.statistics().tasks_waiting:
                self._latest = None
            return snapshot


class Tree:
    """Owns the known members of one process tree, each as a pid and a start time."""

    def __init__(
        self, scanner: ProcessScanner, tree_id: str, roots: Iterable[tuple[int, int]]
    ) -> None:
        """`roots` are pids with their start times, and must have been in use a moment ago."""
        self._scanner = scanner
        self._tree_id = tree_id
        self._known = dict(roots)
        self._living = dict(self._known)
        #: As of the last refresh, by pid. Spared processes are not members.
        self.members: dict[int, processes.Process] = {}
        self._is_job: Callable[[processes.Process], bool] | None = None
        self._spared: dict[int, processes.Process] = {}

    @property
    def is_empty(self) -> bool:
        return not self._living

    @property
    def roots(self) -> list[tuple[int, int]]:
        """All that another `Tree` needs to find the same members."""
        return list(self._known.items())

    def spare(self, is_job: Callable[[processes.Process], bool]) -> None:
        """From the next refresh on, leave out these processes and their families."""
        self._is_job = is_job

    def spared(self) -> Tree:
        """What was left out, as a tree that has this one's id and so takes its place."""
        return Tree(self._scanner, self._tree_id, _with_sessions(self._spared).items())

    def forget_the_dead(self) -> None:
        """A tree that is kept for long must do this, or it would claim pids that were reused."""
        if self.members or self.is_empty:  # Otherwise no refresh has succeeded yet.
            self._known = _with_sessions(self.members)

    async def refresh(self) -> None:
        """Find the members. They stay known when their parents die."""
        try:
            self._find_members(await self._scanner.snapshot_now())
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise
            await trio.sleep(0.05)

    def _find_members(self, snapshot: Snapshot) -> None:
        table = snapshot.table
        # The kernel does not reuse a pid while a session has it as its id. So if an unrelated
        # process now has a member's pid, the session with that id is unrelated too.
        self._known = {
            pid: started
            for pid, started in self._known.items()
            if (holder := table.get(pid)) is None or holder.started == started
        }
        members = table.family([*self._known, *snapshot.by_tree_id.get(self._tree_id, ())])
        self._known |= {process.pid: process.started for process in members}
        if self._is_job is not None:
            before = {(process.pid, process.started) for process in self._spared.values()}
            jobs = [m.pid for m in members if (m.pid, m.started) in before or self._is_job(m)]
            self._spared = {process.pid: process for process in table.family(jobs)}
        self.members = {each.pid: each for each in members if each.pid not in self._spared}
        self._living = {pid: process.started for pid, process in self.members.items()}

    async def end(self, grace: float) -> None:
        """Send TERM and allow `grace` seconds, if any, then KILL until no member is left."""
        if grace and self._living:
            with trio.move_on_after(grace):
                self._signal(signal.SIGTERM, signal.SIGCONT)  # A stopped process sees no TERM.
                await self.wait()
            await self.refresh()
        with trio.move_on_after(_KILL_SECONDS):
            while self._living:
                self._signal(signal.SIGKILL)
                await self.wait()
                await self.refresh()

    async def wait(self) -> None:
        """Wait for the members last found to exit. They are not our children, so this polls."""
        pause = 0.001
        for pid, started in self._living.items():
            while _may_be_alive(pid, started):
                await trio.sleep(pause)
                pause = min(pause * 1.25, 0.05)

    def _signal(self, *signals: signal.Signals) -> None:
        for pid, started in self._living.items():
            with contextlib.suppress(OSError):
                if is_alive(pid, started):
                    for number in signals:
                        os.kill(pid, number)


def _with_sessions(members: dict[int, processes.Process]) -> dict[int, int]:
    """Their start times by pid, and 0 for the dead leader of each session that they are in."""
    sessions = {process.session: 0 for process in members.values()}
    return sessions | {pid: process.started for pid, process in members.items()}


def is_alive(pid: int, started: int) -> bool:
    process = processes.read_process(pid)
    return process is not None and process.started == started


def _may_be_alive(pid: int, started: int) -> bool:
    try:
        return is_alive(pid, started)
    except OSError:
        return True
