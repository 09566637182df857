"""Channels over descriptors, all served by one trio task.

A task per descriptor costs a scheduler pass and an `epoll_ctl` for every read, which is most of
what a small call costs. Here trio waits on one selector, and each wake-up serves every ready
descriptor, then sends what that produced with one write per destination.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import selectors
import sys
from collections import deque
from collections.abc import Callable
from itertools import islice

import trio

assert sys.platform != "win32"

# Small reads bound the number of messages, and so the time, that one peer takes in a wake-up. Large
# reads are for the middle of a long line, where there is nothing to do but copy.
_SHORT_READ = 16 * 1024
_LONG_READ = 120 * 1024  # From 128 KiB, malloc maps fresh pages for each read.
_USUAL_PIPE, _WIDE_PIPE = 64 * 1024, 1024 * 1024
_MOST_BUFFERS = 512

_poller: trio.lowlevel.RunVar[_Poller] = trio.lowlevel.RunVar("poller")


class _Poller:
    """Owns the selector for all channels, and the list of those to flush after each wake-up."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self.selector = selectors.DefaultSelector()
        self.unsent: list[FdChannel] | None = None  # None between wake-ups.

    async def run(self) -> None:
        descriptor = self.selector.fileno()  # type: ignore[attr-defined,unused-ignore]
        while True:
            await trio.lowlevel.wait_readable(descriptor)
            unsent: list[FdChannel] = []
            self.unsent = unsent
            for key, events in self.selector.select(0):
                if events & selectors.EVENT_READ:
                    key.data.read()
                if events & selectors.EVENT_WRITE:
                    key.data.send()
            self.unsent = None
            for channel in unsent:
                channel.send()


async def run_poller(task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
    """Serve every `FdChannel` of this run. It must outlive them."""
    async with trio.open_nursery() as nursery:
        poller = _Poller(nursery)
        _poller.set(poller)
        with poller.selector:
            task_status.started()
            await poller.run()


def read_pending(pipe: int) -> bytes:
    """Empty the pipe in one read, so that another reader cannot take a middle part."""
    os.set_blocking(pipe, False)
    try:
        return os.read(pipe, _WIDE_PIPE)
    except BlockingIOError:
        return b""


class FdChannel:
    """A `Channel` that owns a read and a write descriptor, and the queue of unsent bytes."""

    def __init__(self, read_fd: int, write_fd: int) -> None:
        self.backlog = 0
        self._poller = _poller.get()
        self._read_fd = read_fd
        self._write_fd = write_fd
        self._receive: Callable[[bytes], None] | None = None
        self._last_input = b""
        self._resting = False
        self._read_size = _SHORT_READ
        self._queue: deque[bytes | memoryview] = deque()
        self._blocked = False
        self._broken = False
        self._watched: dict[int, int] = {}
        self._ended = trio.Event()
        self._error: Exception | None = None
        self._flushed = trio.lowlevel.ParkingLot()
        os.set_blocking(read_fd, False)
        os.set_blocking(write_fd, False)

    async def pump(self, receive: Callable[[bytes], None]) -> None:
        self._receive = None if self._ended.is_set() else receive
        self._watch()
        try:
            await self._ended.wait()
            if self._last_input and self._error is None:
                data, self._last_input = self._last_input, b""
                receive(data)
        finally:
            self._receive = None
            self._watch()
        if self._error is not None:
            raise self._error

    def read(self) -> None:
        if self._receive is None:
            return
        try:
            data = os.read(self._read_fd, self._read_size)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._end()
            return
        size = _SHORT_READ if b"\n" in data else _LONG_READ
        if size != self._read_size:
            self._read_size = size
            self._resize_pipe()
        try:
            self._receive(data)
        except Exception as error:  # noqa: BLE001 - Raised in `pump`, so only its owner suffers.
            self._error = error
            self._end()

    def _resize_pipe(self) -> None:
        """Enlarge the pipe only during a long line, since all of a user's pipes share a quota."""
        if sys.platform == "linux" and self._read_fd != self._write_fd:
            size = _WIDE_PIPE if self._read_size == _LONG_READ else _USUAL_PIPE
            with contextlib.suppress(OSError):
                fcntl.fcntl(self._read_fd, fcntl.F_SETPIPE_SZ, size)

    def write(self, data: bytes) -> None:
        if self._broken:
            return
        self._queue.append(data)
        self.backlog += len(data)
        if len(self._queue) == 1:
            if self._poller.unsent is None:
                self.send()
            else:
                self._poller.unsent.append(self)

    def send(self) -> None:
        queue = self._queue
        if not queue:
            return
        try:
            if len(queue) == 1:
                sent = os.write(self._write_fd, queue[0])
            else:
                sent = os.writev(self._write_fd, list(islice(queue, _MOST_BUFFERS)))
        except BlockingIOError:
            sent = 0
        except OSError:
            self._drop_output()
            return
        self.backlog -= sent
        if self.backlog:
            while sent >= len(queue[0]):
                sent -= len(queue.popleft())
            queue[0] = memoryview(queue[0])[sent:]
        else:
            queue.clear()
            if self._flushed:
                self._flushed.unpark_all()
        if self._blocked != bool(queue):
            self._blocked = bool(queue)
            self._watch()

    def rest(self, seconds: float) -> None:
        if not self._resting:
            self._resting = True
            self._watch()
            self._poller.nursery.start_soon(self._wake_after, seconds)

    def hung_up(self) -> bool:
        if self._broken:
            return True
        probe = select.poll()
        probe.register(self._write_fd, select.POLLOUT)
        return any(events & (select.POLLHUP | select.POLLERR) for _, events in probe.poll(0))

    async def flush(self) -> None:
        while self.backlog:
            await self._flushed.park()

    def close_output(self) -> bytes:
        unsent = b"".join(self._queue)
        self._drop_output()
        if self._write_fd not in (-1, self._read_fd):
            os.close(self._write_fd)
            self._write_fd = -1
        return unsent

    def release_input(self) -> int:
        """End the input after what the pipe holds now, and give its descriptor to the caller."""
        self._last_input = read_pending(self._read_fd)
        self._end()
        descriptor, self._read_fd = self._read_fd, -1
        return descriptor

    def close(self) -> None:
        self._drop_output()
        self._end()
        for descriptor in {self._read_fd, self._write_fd} - {-1}:
            os.close(descriptor)
        self._read_fd = self._write_fd = -1

    async def _wake_after(self, seconds: float) -> None:
        await trio.sleep(seconds)
        self._resting = False
        self._watch()

    def _end(self) -> None:
        self._receive = None
        self._watch()
        self._ended.set()

    def _drop_output(self) -> None:
        self._queue.clear()
        self.backlog = 0
        self._broken, self._blocked = True, False
        self._watch()
        self._flushed.unpark_all()

    def _watch(self) -> None:
        selector = self._poller.selector
        wanted: dict[int, int] = {}
        if self._receive is not None and not self._resting:
            wanted[self._read_fd] = selectors.EVENT_READ
        if self._blocked:
            wanted[self._write_fd] = wanted.get(self._write_fd, 0) | selectors.EVENT_WRITE
        # When the whole run is cancelled, the selector is closed before the channels.
        if selector.get_map() is not None:
            for descriptor in self._watched.keys() - wanted.keys():
                selector.unregister(descriptor)
            for descriptor, events in wanted.items():
                change = selector.modify if descriptor in self._watched else selector.register
                change(descriptor, events, self)
        self._watched = wanted
