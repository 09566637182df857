"""Keeps track of the jobs that servers left running, until they exit or are ended."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.jobs import Job, Jobs, short_command
from quasard.host.lifetimes import SIGNAL_SECONDS
from quasard.host.posix import traits
from quasard.host.posix.janitor import TreeRegistry
from quasard.host.posix.trees import Tree

# Jobs are not our children, so only a look at the process table shows that they forked or exited.
_LOOK_SECONDS = 5.0
# After each read of a job's output, so that a flood takes little of the daemon's time.
_DISCARD_PAUSE = 0.005


class SparedTree:
    """Owns what one server process left running, and its records in the registry."""

    def __init__(self, name: str, registry: TreeRegistry) -> None:
        self.name = name
        self._registry = registry
        self._tree: Tree | None = None
        self._records: set[tuple[int, int]] = set()
        self._pipes: list[trio.lowlevel.FdStream] = []
        self._server_stopped = trio.Event()
        self._watching = trio.CancelScope()

    def record(self, roots: Iterable[tuple[int, int]]) -> None:
        """Tell the janitor, since a job that cleared its environment has no tree id."""
        records = set(roots)
        for root in records - self._records:
            self._registry.add(*root)
        for root in self._records - records:
            self._registry.remove(*root)
        self._records = records

    def take(self, tree: Tree, pipes: Iterable[int]) -> None:
        """`pipes` are the read ends of the server's output, which its jobs may have inherited."""
        self._tree = tree
        self._pipes = [trio.lowlevel.FdStream(pipe) for pipe in pipes]
        self.record(tree.roots)

    def note_server_stopped(self) -> None:
        self._server_stopped.set()

    async def watch(self) -> None:
        """Returns when no job is left."""
        try:
            with self._watching:
                async with trio.open_nursery() as nursery:
                    for pipe in self._pipes:
                        nursery.start_soon(_discard, pipe)
                    while self._tree is not None:
                        await trio.sleep(_LOOK_SECONDS)
                        # A scan that fails, as for lack of a thread, must not end the daemon.
                        with contextlib.suppress(OSError, RuntimeError):
                            await self._look()
                    nursery.cancel_scope.cancel()
        finally:
            for pipe in self._pipes:
                pipe.close()

    async def jobs(self) -> Sequence[tuple[int, Job]]:
        """Each with its start time."""
        await self._look()
        members = self._tree.members if self._tree else {}
        found = []
        for process in members.values():
            if process.parent not in members:
                arguments: list[str] = []
                with trio.move_on_after(1), contextlib.suppress(OSError):
                    arguments = await trio.to_thread.run_sync(
                        traits.arguments, process.pid, abandon_on_cancel=True
                    )
                found.append((process.started, Job(process.pid, short_command(arguments))))
        return found

    async def end(self) -> None:
        await self._server_stopped.wait()
        await self._look()
        if tree := self._tree:
            await tree.end(SIGNAL_SECONDS)
            await self._look()

    async def _look(self) -> None:
        if (tree := self._tree) is None:
            return
        await tree.refresh()
        if tree.is_empty:
            await tree.refresh()  # One scan can miss a job that forks and exits during it.
        tree.forget_the_dead()
        if tree.is_empty:
            self._tree = None
            self._watching.cancel()
        self.record(tree.roots if self._tree else ())


async def _discard(pipe: trio.lowlevel.FdStream) -> None:
    """Without a reader, a job that writes to this pipe would die of SIGPIPE."""
    async with pipe:
        async for _ in pipe:
            await trio.sleep(_DISCARD_PAUSE)


class SparedJobs(Jobs):
    """Owns a `SparedTree` for each server process that left jobs, or is about to."""

    def __init__(self, registry: TreeRegistry, nursery: trio.Nursery) -> None:
        self._registry = registry
        self._nursery = nursery
        self._trees: set[SparedTree] = set()

    @contextlib.contextmanager
    def expect(self, name: str) -> Iterator[SparedTree]:
        """Wraps a stop that may spare jobs, so that an `end` during it does not miss them."""
        spared = SparedTree(name, self._registry)
        self._trees.add(spared)
        try:
            yield spared
        finally:
            spared.note_server_stopped()
            self._nursery.start_soon(self._keep, spared)

    async def list(self, name: str) -> list[Job]:
        found: list[tuple[int, Job]] = []

        async def collect(spared: SparedTree) -> None:
            found.extend(await spared.jobs())

        async with trio.open_nursery() as nursery:  # Together, they share their scans.
            for spared in self._named(name):
                nursery.start_soon(collect, spared)
        return [job for _, job in sorted(found)]

    async def end(self, name: str) -> None:
        await _end(self._named(name))

    async def end_all(self) -> None:
        await _end(self._trees)

    def _named(self, name: str) -> Iterator[SparedTree]:
        return (spared for spared in self._trees if spared.name == name)

    async def _keep(self, spared: SparedTree) -> None:
        try:
            await spared.watch()
        finally:
            self._trees.remove(spared)


async def _end(trees: Iterable[SparedTree]) -> None:
    with trio.CancelScope(shield=True):
        async with trio.open_nursery() as nursery:
            for spared in trees:
                nursery.start_soon(spared.end)
