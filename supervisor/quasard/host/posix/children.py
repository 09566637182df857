"""Starts a server's process, and sees to it that none of its tree outlives it."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.lifetimes import INPUT_SECONDS, SIGNAL_SECONDS, Child, Spawner
from quasard.host.posix import processes, traits
from quasard.host.posix.channel import FdChannel, read_pending
from quasard.host.posix.detached import JobRule
from quasard.host.posix.inheritance import DescriptorLimit
from quasard.host.posix.janitor import TreeRegistry
from quasard.host.posix.jobs import SparedJobs, SparedTree
from quasard.host.posix.trees import ProcessScanner, Tree
from quasard.host.variables import TREE_VARIABLE

_USUAL_READ = 64 * 1024
# A signal would cost the server its jobs, so one that is merely slow to exit gets longer.
_INPUT_SECONDS_WITH_JOBS = 3.0


class SessionSpawner(Spawner):
    """Starts each server in a session of its own, and owns the counter for tree ids."""

    def __init__(self, registry: TreeRegistry, limit: DescriptorLimit, jobs: SparedJobs) -> None:
        super().__init__(jobs)
        self._expect_jobs = jobs.expect
        self._registry = registry
        self._limit = limit
        self._scanner = ProcessScanner()
        self._numbers = itertools.count()

    async def _spawn(
        self, executable: str, args: Sequence[str], env: Mapping[str, str], cwd: str, name: str
    ) -> Child:
        tree_id = f"{self._registry.run}.{next(self._numbers)}"
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            stdin, to_stdin = _pipe(on_failure, on_failure)
            from_stdout, stdout = _pipe(on_failure, always)
            from_stderr, stderr = _pipe(on_failure, always)
            process = await trio.lowlevel.open_process(
                [executable, *args],
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env={**env, TREE_VARIABLE: tree_id},
                cwd=cwd,
                start_new_session=True,
            )
            on_failure.pop_all()
        self._limit.restore_for(process.pid)
        seen = processes.read_process(process.pid)
        root = (process.pid, seen.started if seen else 0)

        tree = Tree(self._scanner, tree_id, [root])
        pipes = os.fstat(stdin).st_ino, os.fstat(from_stdout).st_ino
        expect_jobs = partial(self._expect_jobs, name)
        child = _SessionChild(executable, process, tree, stdin, pipes, expect_jobs)
        child.channel = FdChannel(from_stdout, to_stdin)
        child.stderr = _ErrorPipe(from_stderr)
        self._registry.add(*root)
        child.cleanup.callback(self._registry.remove, *root)
        self._scanner.servers.add(child.pid)
        child.cleanup.callback(self._scanner.servers.discard, child.pid)
        return child


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    """A pipe whose ends the two stacks close."""
    read_end, write_end = os.pipe()
    reader.callback(os.close, read_end)
    writer.callback(os.close, write_end)
    return read_end, write_end


class _ErrorPipe(trio.abc.ReceiveStream):
    """Owns the read end of a server's stderr, until it is closed or released."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor = descriptor
        self._last = b""

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        size = max_bytes or _USUAL_READ
        while self._descriptor != -1:
            with contextlib.suppress(BlockingIOError, trio.ClosedResourceError):
                await trio.lowlevel.wait_readable(self._descriptor)
                if self._descriptor != -1:
                    return os.read(self._descriptor, size)
        await trio.lowlevel.checkpoint()
        data, self._last = self._last[:size], self._last[size:]
        return data

    def release(self) -> int:
        """End the stream after what the pipe holds now, and give its descriptor to the caller."""
        self._last = read_pending(self._descriptor)
        return self._let_go()

    async def aclose(self) -> None:
        self._last = b""
        if self._descriptor != -1:
            os.close(self._let_go())
        await trio.lowlevel.checkpoint()

    def _let_go(self) -> int:
        descriptor, self._descriptor = self._descriptor, -1
        trio.lowlevel.notify_closing(descriptor)
        return descriptor


class _SessionChild(Child):
    """Owns a server's process tree on POSIX, and a copy of the read end of its stdin."""

    channel: FdChannel
    stderr: _ErrorPipe

    def __init__(
        self,
        executable: str,
        process: trio.Process,
        tree: Tree,
        stdin: int,
        pipes: Collection[int],
        expect_jobs: Callable[[], contextlib.AbstractContextManager[SparedTree]],
    ) -> None:
        """`stdin` is our copy of the end that it reads. `pipes` are stdin's and stdout's inodes."""
        super().__init__(executable, process)
        self._tree = tree
        self._stdin = stdin
        self._pipes = pipes
        self._expect_jobs = expect_jobs
        self._answered = math.inf
        self.cleanup.callback(os.close, stdin)

    def note_answer(self) -> None:
        self._answered = min(self._answered, traits.now())

    async def _stop(self, spare_detached: bool) -> bytes:
        spared = self.cleanup.enter_context(self._expect_jobs()) if spare_detached else None
        # Find the members while their parents live. An orphan may have nothing that links it to
        # this tree.
        await self._tree.refresh()
        running = self._process.poll() is None
        rule, seconds = None, INPUT_SECONDS
        if spared and running and self.pid in self._tree.members:
            with contextlib.suppress(OSError):  # Without descriptors to look, nothing is spared.
                rule = JobRule(self._tree.members, self.pid, self._answered, self._pipes)
                if any(map(rule.is_job, self._tree.members.values())):
                    seconds = _INPUT_SECONDS_WITH_JOBS
        backlog = self.channel.close_output()
        if running:
            await self._exit_within(seconds)
            if rule and self._process.poll() == 0:
                self._tree.spare(rule.is_job)
            await self._tree.refresh()
        if spared:
            spared.record(self._tree.spared().roots)  # The daemon may be killed in the next step.
        await self._tree.end(SIGNAL_SECONDS if running else 0)
        self._process.kill()
        await self._exit_within(SIGNAL_SECONDS)
        if spared:
            self._hand_over(spared)
        return read_pending(self._stdin) + backlog

    def _hand_over(self, spared: SparedTree) -> None:
        jobs = self._tree.spared()
        if jobs.is_empty:
            spared.record(())
        else:
            # A job may hold these pipes open for days, but all of the server's output is in them.
            spared.take(jobs, [self.channel.release_input(), self.stderr.release()])
