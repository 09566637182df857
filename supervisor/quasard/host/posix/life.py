"""Sets up and tears down what the daemon needs on POSIX: the poller, the janitor and limits."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from collections.abc import AsyncIterator

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.lifetimes import Spawner
from quasard.host.paths import Places
from quasard.host.posix import janitor
from quasard.host.posix.channel import run_poller
from quasard.host.posix.children import SessionSpawner
from quasard.host.posix.inheritance import DescriptorLimit, normalize_signals
from quasard.host.posix.jobs import SparedJobs

SIGNALS: dict[int, str] = {signal.SIGHUP: "reload", signal.SIGINT: "stop", signal.SIGTERM: "stop"}


@contextlib.asynccontextmanager
async def running(places: Places) -> AsyncIterator[Spawner]:
    """Enter it with the lock held: whatever an earlier daemon for `places` started is ended."""
    normalize_signals()
    limit = DescriptorLimit()
    registries = os.path.join(places.state, "trees")
    await janitor.sweep_predecessors(registries)
    registry = janitor.TreeRegistry.create(registries)
    helpers_scope = trio.CancelScope(shield=True)

    async def run_helpers(task_status: trio.TaskStatus[SparedJobs]) -> None:
        # Shielded, because servers that are being stopped still need the poller and the janitor.
        with helpers_scope:
            async with trio.open_nursery() as helpers:
                await helpers.start(run_poller)
                await helpers.start(janitor.supervise, registry)
                task_status.started(SparedJobs(registry, helpers))

    async with trio.open_nursery() as nursery:
        try:
            jobs = await nursery.start(run_helpers)
            assert isinstance(jobs, SparedJobs)
            try:
                yield SessionSpawner(registry, limit, jobs)
            finally:
                await jobs.end_all()
        finally:
            with trio.CancelScope(shield=True):
                try:
                    await janitor.sweep(registry, just_died=True)
                finally:
                    helpers_scope.cancel()
