"""The platform-independent part of starting and stopping children, and of closing connections."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence

import trio

from quasard.host import commands
from quasard.host.channel import Channel
from quasard.host.jobs import Jobs

#: How long a server has to exit after its stdin is closed, and then after a signal.
INPUT_SECONDS = 1.0
SIGNAL_SECONDS = 2.0


async def handle_and_close(handler: Callable[[Channel], Awaitable[None]], channel: Channel) -> None:
    try:
        await handler(channel)
    finally:
        channel.close()


class Child(abc.ABC):
    """Owns a server's process, its pipes, and every process that it starts."""

    #: Its stdin and stdout.
    channel: Channel
    stderr: trio.abc.ReceiveStream

    def __init__(self, executable: str, process: trio.Process) -> None:
        self.pid = process.pid
        self.executable = executable
        self._process = process
        #: What to release once it has stopped.
        self.cleanup = contextlib.ExitStack()
        self._stopping = trio.Lock()
        self._stopped = False

    async def wait(self) -> int:
        """The exit status of the spawned process itself; negative for a signal."""
        return await self._process.wait()

    def note_answer(self) -> None:  # noqa: B027 - Only a system that spares jobs needs it.
        """Call at the server's first message. No process that starts later can be the server."""

    async def stop(self, *, spare_detached: bool = False) -> bytes:
        """End the whole tree, and return the trailing input that certainly was never read.

        With `spare_detached`, a server that exits with status 0 at the end of its input, before any
        signal, leaves its detached jobs to the spawner's `jobs`.

        It cannot be cancelled. Stdout and stderr stay open, for the caller to drain and close.
        """
        unread = b""
        with trio.CancelScope(shield=True):
            async with self._stopping:
                if not self._stopped:
                    self._stopped = True
                    with self.cleanup:
                        unread = await self._stop(spare_detached)
        return unread

    @abc.abstractmethod
    async def _stop(self, spare_detached: bool) -> bytes: ...

    async def _exit_within(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            await self._process.wait()


class Spawner(abc.ABC):
    """Starts children, and owns the limit on how many are being spawned at once."""

    def __init__(self, jobs: Jobs) -> None:
        self.jobs = jobs
        # Each spawn takes a thread, and a thread for each of 200 servers would only cost memory.
        self._spawning = trio.Semaphore(2)

    async def spawn(
        self, command: str, args: Sequence[str], env: Mapping[str, str], cwd: str, *, name: str = ""
    ) -> Child:
        """Raises SpawnError. The caller must `stop` the child, even one that has died.

        Jobs that it leaves are kept under `name`.
        """
        async with self._spawning:
            executable, env = commands.locate(command, env, cwd)
            try:
                return await self._spawn(executable, args, env, cwd, name)
            except (OSError, ValueError) as error:
                raise commands.refused(executable, error) from None

    @abc.abstractmethod
    async def _spawn(
        self, executable: str, args: Sequence[str], env: Mapping[str, str], cwd: str, name: str
    ) -> Child: ...
