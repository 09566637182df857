"""A server that is a child process, with its stdin and stdout as the link."""

from __future__ import annotations

import contextlib
import math
import signal
from collections.abc import Mapping
from time import perf_counter

import trio

from quasard.config.spec import Command
from quasard.host.commands import SpawnError
from quasard.host.system import Child, Spawner
from quasard.upstream import inbox
from quasard.upstream.logfile import ServerLog, StderrTail
from quasard.upstream.ports import Settings, StartError
from quasard.wire import lines
from quasard.wire.codec import Message, encode_line
from quasard.wire.framing import Framer, Oversize
from quasard.wire.link import Exit, Link
from quasard.wire.tap import Direction, Tap

_STDERR_READ = 16 * 1024
_LAST_OUTPUT_SECONDS = 0.5
# A flood on stderr, or of junk on stdout, gets this small a share of the daemon's time.
_FLOOD_SHARE = 0.1
_FLOOD_LINES = 32  # In one read.
_PROMPT_SECONDS = 1


async def spawn(
    nursery: trio.Nursery,
    command: Command,
    environ: Mapping[str, str],
    *,
    spawner: Spawner,
    settings: Settings,
    log: ServerLog,
    tap: Tap,
) -> Stdio:
    env = {name: value for name, value in {**environ, **command.env}.items() if value is not None}
    try:
        child = await spawner.spawn(command.command, command.args, env, command.cwd, name=log.name)
    except SpawnError as error:
        raise StartError(f"could not be started: {error}") from None
    return Stdio(nursery, child, settings, log, tap)


class Stdio:
    """Owns the pipes of one child process."""

    def __init__(
        self, nursery: trio.Nursery, child: Child, settings: Settings, log: ServerLog, tap: Tap
    ) -> None:
        self.link = Link(self._send)
        self.pid: int | None = child.pid
        self.executable: str | None = log.masker.text(child.executable)
        self.stderr_tail = StderrTail()
        self._child = child
        self._channel = child.channel
        self._settings = settings
        self._log = log
        self._tap = tap
        self._framer = Framer(settings.limits.message_bytes)
        self._answered = False
        self._stdout_ended = trio.Event()
        self._stderr_ended = trio.Event()
        nursery.start_soon(self._read_stdout)
        nursery.start_soon(self._read_stderr)

    @property
    def backlog(self) -> int:
        return self._channel.backlog

    async def wait(self) -> Exit:
        async def give_up_after_stdout() -> None:
            await self._stdout_ended.wait()
            nursery.cancel_scope.deadline = trio.current_time() + _LAST_OUTPUT_SECONDS

        status = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(give_up_after_stdout)
            status = await self._child.wait()
            nursery.cancel_scope.cancel()
        if status is None:
            return Exit("closed its stdout")
        if status >= 0:
            return Exit(f"exited with status {status}")
        name = signal.Signals(-status).name if -status in list(signal.Signals) else -status
        return Exit(f"was killed by {name}", by_itself=False)

    async def close(self, *, spare_detached: bool = False) -> frozenset[int]:
        with trio.CancelScope(shield=True):
            try:
                unread = await self._child.stop(spare_detached=spare_detached)
                with trio.move_on_after(_LAST_OUTPUT_SECONDS):
                    await self._stdout_ended.wait()
                    await self._stderr_ended.wait()
            finally:
                self._channel.close()
                await self._child.stderr.aclose()
        return lines.request_ids(unread)

    def _send(self, message: Message) -> None:
        line = encode_line(message)
        if self._tap.listeners:
            self._trace("out", line)
        self._channel.write(line)

    def _receive(self, data: bytes) -> None:
        self._framer.limit = self._settings.limits.message_bytes
        self._take(self._framer.feed(data))

    def _take(self, found: list[bytes | Oversize]) -> None:
        began, link, limit, log = perf_counter(), self.link, self._framer.limit, self._log
        junk = []
        log.begin_batch()
        try:
            for line in found:
                if self._tap.listeners and isinstance(line, bytes):
                    self._trace("in", line)
                if rest := inbox.deliver(link, line, limit):
                    junk.append(rest.rstrip())
            if junk and (text := b"\n".join(filter(None, junk))):
                log.note_bytes(b"on stdout: " + text)
        finally:
            logged = log.end_batch()
        if not self._answered and link.received:
            self._answered = True
            self._child.note_answer()
        if len(junk) + logged > _FLOOD_LINES:
            self._channel.rest((perf_counter() - began) / _FLOOD_SHARE)

    def _trace(self, direction: Direction, line: bytes) -> None:
        self._tap.emit(f"{self._log.name} (pid {self.pid})", self._log.name, direction, line)

    async def _read_stdout(self) -> None:
        try:
            await self._channel.pump(self._receive)
            self._take(self._framer.finish())
        finally:
            self._stdout_ended.set()

    async def _read_stderr(self) -> None:
        held = b""
        try:
            with contextlib.suppress(trio.ClosedResourceError, trio.BrokenResourceError):
                while True:
                    data: bytes | bytearray = b""
                    # A line left open may be a prompt, and the very reason that a server is stuck.
                    with trio.move_on_after(_PROMPT_SECONDS if held else math.inf):
                        if not (data := await self._child.stderr.receive_some(_STDERR_READ)):
                            return
                    began = perf_counter()
                    held = self._log.stderr(self.stderr_tail, held, bytes(data))
                    await trio.sleep((perf_counter() - began) / _FLOOD_SHARE)
        finally:
            self._log.stderr(self.stderr_tail, held, b"")
            self._stderr_ended.set()
