"""Sets up and tears down what the daemon needs on Windows: its own job, and the writer tasks."""

from __future__ import annotations

import contextlib
import signal
import sys
from collections.abc import AsyncIterator

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform == "win32"

from quasard.host.jobs import Jobs
from quasard.host.lifetimes import Spawner
from quasard.host.paths import Places
from quasard.host.windows.channel import open_writers
from quasard.host.windows.children import JobSpawner
from quasard.host.windows.jobs import Job

SIGNALS: dict[int, str] = {signal.SIGINT: "stop", signal.SIGBREAK: "stop", signal.SIGTERM: "stop"}


@contextlib.asynccontextmanager
async def running(places: Places) -> AsyncIterator[Spawner]:
    """There is nothing to sweep: Windows ends each job when its last handle closes."""
    # This covers a child in the moment before it joins its own job. The handle stays open for
    # as long as we live.
    Job().add_self()
    async with open_writers():
        yield JobSpawner(Jobs())
