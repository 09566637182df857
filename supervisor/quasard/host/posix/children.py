"""Starts a server's process, and sees to it that none of its tree outlives it."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
from collections.abc import Mapping, Sequence

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.lifetimes import INPUT_SECONDS, SIGNAL_SECONDS, Child, Spawner
from quasard.host.posix import processes
from quasard.host.posix.channel import FdChannel
from quasard.host.posix.inheritance import DescriptorLimit
from quasard.host.posix.janitor import TreeRegistry
from quasard.host.posix.trees import ProcessScanner, Tree
from quasard.host.variables import TREE_VARIABLE

_LARGEST_PIPE = 2**20


class SessionSpawner(Spawner):
    """Starts each server in a session of its own, and owns the counter for tree ids."""

    def __init__(self, registry: TreeRegistry, limit: DescriptorLimit) -> None:
        super().__init__()
        self._registry = registry
        self._limit = limit
        self._scanner = ProcessScanner()
        self._numbers = itertools.count()

    async def _spawn(
        self, executable: str, args: Sequence[str], env: Mapping[str, str], cwd: str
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

        child = _SessionChild(executable, process, Tree(self._scanner, tree_id, [root]), stdin)
        child.channel = FdChannel(from_stdout, to_stdin)
        child.stderr = trio.lowlevel.FdStream(from_stderr)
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


class _SessionChild(Child):
    """Owns a server's process tree on POSIX, and a copy of the read end of its stdin."""

    def __init__(self, executable: str, process: trio.Process, tree: Tree, stdin: int) -> None:
        """`stdin` is our copy of the end that the child reads."""
        super().__init__(executable, process)
        self._tree = tree
        self._stdin = stdin
        self.cleanup.callback(os.close, stdin)

    async def _stop(self) -> bytes:
        # Find the members while their parents live. An orphan may have nothing that links it to
        # this tree.
        await self._tree.refresh()
        running = self._process.poll() is None
        backlog = self.channel.close_output()
        if running:
            await self._exit_within(INPUT_SECONDS)
            await self._tree.refresh()
        await self._tree.end(SIGNAL_SECONDS if running else 0)
        self._process.kill()
        await self._exit_within(SIGNAL_SECONDS)
        return _read_unconsumed(self._stdin) + backlog


def _read_unconsumed(pipe: int) -> bytes:
    """Empty the pipe in one read, so that a reader that survived KILL cannot take a middle part."""
    os.set_blocking(pipe, False)
    try:
        return os.read(pipe, _LARGEST_PIPE)
    except BlockingIOError:
        return b""
