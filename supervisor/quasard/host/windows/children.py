"""Starts each server in a Job Object of its own."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform == "win32"

from quasard.host.lifetimes import INPUT_SECONDS, SIGNAL_SECONDS, Child, Spawner
from quasard.host.windows import pipes
from quasard.host.windows.channel import StreamChannel
from quasard.host.windows.jobs import CREATE_SUSPENDED, Job
from quasard.host.windows.quoting import command_line


class JobSpawner(Spawner):
    """Starts each server suspended, and resumes it inside a new Job Object."""

    async def _spawn(
        self, executable: str, args: Sequence[str], env: Mapping[str, str], cwd: str, name: str
    ) -> Child:
        line = command_line(executable, args, env)
        with contextlib.ExitStack() as always, contextlib.ExitStack() as on_failure:
            job = Job()
            on_failure.callback(job.close)
            to_stdin, stdin = pipes.pair(on_failure, on_failure)
            from_stdout, stdout = pipes.pair(on_failure, always)
            from_stderr, stderr = pipes.pair(on_failure, always)
            process = await trio.lowlevel.open_process(
                line,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                # A console of its own, unseen, also keeps our Ctrl+C from reaching it.
                creationflags=CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
            on_failure.callback(process.kill)
            job.add_and_resume(process.pid)
            on_failure.pop_all()
        child = _JobChild(executable, process, job, stdin)
        child.channel = StreamChannel(from_stdout, to_stdin)
        child.stderr = from_stderr
        return child


class _JobChild(Child):
    """Owns a server's Job Object, and a copy of the child's end of its stdin."""

    channel: StreamChannel

    def __init__(self, executable: str, process: trio.Process, job: Job, stdin: int) -> None:
        """`stdin` is our copy of the end that the child reads."""
        super().__init__(executable, process)
        self._job = job
        self._stdin = stdin
        self.cleanup.callback(job.close)
        self.cleanup.callback(os.close, stdin)

    async def _stop(self, spare_detached: bool) -> bytes:
        # Nothing is spared: a Job Object does not show which members were meant to live on.
        with trio.move_on_after(0.05):
            await self.channel.flush()  # After an interrupted write, the pipe's content is unknown.
        backlog = self.channel.close_output()
        # Windows has no SIGTERM, so the wait after closing stdin includes the signal's time.
        await self._exit_within(INPUT_SECONDS + SIGNAL_SECONDS)
        self._job.kill()
        with trio.move_on_after(SIGNAL_SECONDS):
            await self._process.wait()
            while not self._job.is_empty():  # noqa: ASYNC110 - A job signals nothing when it empties.
                await trio.sleep(0.002)
            if not self.channel.partial_write:
                return pipes.read_unconsumed(self._stdin) + backlog
        return backlog
