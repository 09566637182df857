"""Which process holds the other end of a loopback TCP connection, and when that process exits."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import trio

from quasard.host.loopback import is_loopback

_RECENT = 16
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 5.0
# These pass. Any other error means that this system does not tell.
_SHORTAGES = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS})

Address = tuple[str, int]


class Ends(NamedTuple):
    """The two addresses of a TCP connection."""

    client: Address
    server: Address


class Owner(NamedTuple):
    """A process. Its start time tells it from a later one with the same pid."""

    pid: int
    started: int
    program: str


def loopback_ends(accepted: socket.socket) -> Ends | None:
    """None for a connection from elsewhere, or one that has been reset."""
    try:
        ends = Ends(accepted.getpeername()[:2], accepted.getsockname()[:2])
    except OSError:
        return None
    return ends if ends.client[0] == "127.0.0.1" or is_loopback(ends.client[0]) else None


class Finder:
    """Owns the connections that wait for a search, and where the last owners were found."""

    def __init__(self) -> None:
        self._waiting: dict[Ends, list[Owner | None]] = {}  # Each list gets one answer.
        self._searching = trio.Lock()
        # Pids and descriptors, newest first. It is replaced whole, since a thread reads it.
        self._recent: tuple[tuple[int, int], ...] = ()
        self._kernel_answers = False

    def guess(self, ends: Ends) -> Owner | None:
        """The owner, if a few system calls can prove it. None says only that `find` is needed."""
        if sys.platform == "linux" and self._recent:
            with contextlib.suppress(OSError):
                link = _socket_link(ends)
                for pid, last in self._recent if link else ():
                    # A new socket gets the lowest free descriptor, which is often one of these.
                    for descriptor in last, last + 1:
                        if _link(pid, descriptor) == link:
                            self._remember(pid, descriptor)
                            return _describe(pid)
        return None

    async def find(self, ends: Ends) -> Owner | None:
        """None if the owner has closed its end, or is hidden from this user.

        Raises OSError while descriptors or memory are short. One search, in a thread, serves all
        the connections that arrived during the one before.
        """
        answer = self._waiting[ends] = []
        try:
            async with self._searching:
                if not answer:
                    batch = {each: box for each, box in self._waiting.items() if not box}
                    batch[ends] = answer
                    found = await trio.to_thread.run_sync(
                        self._search, batch.keys(), abandon_on_cancel=True
                    )
                    for each, box in batch.items():
                        box.append(found.get(each))
        finally:
            self._waiting.pop(ends, None)
        return answer[0]

    def _search(self, wanted: Collection[Ends]) -> dict[Ends, Owner | None]:
        found: dict[Ends, Owner | None] = {}
        with _unless_hidden():
            for ends, pid, descriptor in self._holders(wanted):
                self._remember(pid, descriptor)
                found[ends] = _describe(pid)
        return found

    def _holders(self, wanted: Collection[Ends]) -> Iterator[tuple[Ends, int, int]]:
        first = [pid for pid, _ in self._recent]
        if sys.platform == "linux":
            # A kernel without the module answers as it does for a closed socket, so ask for ours.
            ours = (Ends(ends.server, ends.client) for ends in wanted)
            self._kernel_answers = self._kernel_answers or any(map(_socket_link, ours))
            if self._kernel_answers:
                return _from_descriptors(wanted, first)
        # On macOS only root may read the table of all connections.
        return _from_processes(wanted, first) if sys.platform == "darwin" else _from_table(wanted)

    def _remember(self, pid: int, descriptor: int) -> None:
        others = (each for each in self._recent if each != (pid, descriptor))
        self._recent = ((pid, descriptor), *others)[:_RECENT]


async def wait_exit(owner: Owner) -> None:
    """Linux reports an exit. Elsewhere this looks ever less often, since most exits come early."""
    if sys.platform == "linux":
        # Old kernels and some sandboxes lack the call, and so do some builds of Python.
        with contextlib.suppress(OSError, AttributeError):
            descriptor = os.pidfd_open(owner.pid)
            try:
                if _runs(owner):  # The pid may have been reused before it was opened.
                    await trio.lowlevel.wait_readable(descriptor)
                return
            finally:
                os.close(descriptor)
    pause = _FIRST_POLL_SECONDS
    while True:
        with contextlib.suppress(OSError):
            if not _runs(owner):
                return
        await trio.sleep(pause)
        pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)


def _runs(owner: Owner) -> bool:
    now = _describe(owner.pid)
    return now is not None and now.started == owner.started  # A process may change its name.


@contextlib.contextmanager
def _unless_hidden() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise


def _likeliest_first(first: Iterable[int], pids: Iterable[int]) -> Iterator[int]:
    """A client that is not a known one has probably just started, and so has a high pid."""
    # The daemon has the most sockets of all, and they are the wrong ends.
    own = os.getpid()
    return (pid for pid in dict.fromkeys([*first, *sorted(pids, reverse=True)]) if pid != own)


def _ends_of(connection: Any) -> Ends | None:
    """From psutil's record. Java reaches an IPv4 address through an IPv6 socket."""
    if not connection.raddr:
        return None
    both = connection.laddr, connection.raddr
    return Ends(*((ip.removeprefix("::ffff:"), port) for ip, port in both))


def _from_table(wanted: Collection[Ends]) -> Iterator[tuple[Ends, int, int]]:
    import psutil

    with contextlib.suppress(psutil.Error):
        for connection in psutil.net_connections("tcp"):
            if connection.pid and (ends := _ends_of(connection)) and ends in wanted:
                yield ends, connection.pid, connection.fd


def _from_processes(wanted: Collection[Ends], first: list[int]) -> Iterator[tuple[Ends, int, int]]:
    import psutil

    missing = set(wanted)
    for pid in _likeliest_first(first, psutil.pids()):
        with contextlib.suppress(psutil.Error), _unless_hidden():
            for connection in psutil.Process(pid).net_connections("tcp"):
                if (ends := _ends_of(connection)) and ends in missing:
                    missing.remove(ends)
                    yield ends, pid, connection.fd
        if not missing:
            return


if sys.platform == "linux":
    # psutil would parse every socket of the machine and read every descriptor, for each search.
    from quasard.host.posix.processes import read_process

    _NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _TCP_LISTEN = 4, 20, 1, 10
    # `nlmsghdr` and `inet_diag_req_v2`; then the type, state and inode of the `inet_diag_msg`.
    _QUESTION = struct.Struct("=IHH8x BB2xI 2s2s16s16s4xq")
    _ANSWER = struct.Struct("=4xH10x xB66xI")

    def _socket_link(ends: Ends) -> str | None:
        """What a descriptor for the client's end links to in /proc. It is one hash look-up."""
        family = socket.AF_INET6 if ":" in ends.client[0] else socket.AF_INET
        every_state, no_cookie = 0xFFFFFFFF, -1
        question = _QUESTION.pack(
            *(_QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
            *(family, socket.IPPROTO_TCP, every_state),
            *(port.to_bytes(2, "big") for _, port in ends),
            *(socket.inet_pton(family, ip) for ip, _ in ends),
            no_cookie,
        )
        answer = b""
        with (
            _unless_hidden(),
            socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel,
        ):
            kernel.send(question)
            answer = kernel.recv(1024, socket.MSG_DONTWAIT)  # The kernel answers within `send`.
        if len(answer) < _ANSWER.size:
            return None
        kind, state, inode = _ANSWER.unpack_from(answer)
        # For a connection that has gone, the kernel offers whatever listens on its port.
        is_open = kind == _SOCK_DIAG_BY_FAMILY and state != _TCP_LISTEN and inode
        return f"socket:[{inode}]" if is_open else None

    def _link(pid: int, descriptor: int) -> str:
        try:
            return os.readlink(f"/proc/{pid}/fd/{descriptor}")
        except OSError:
            return ""

    def _from_descriptors(
        wanted: Collection[Ends], first: list[int]
    ) -> Iterator[tuple[Ends, int, int]]:
        missing = {link: ends for ends in wanted if (link := _socket_link(ends))}
        if not missing:
            return
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        for pid in _likeliest_first(first, pids):
            with _unless_hidden():
                for descriptor in map(int, reversed(os.listdir(f"/proc/{pid}/fd"))):
                    if (link := _link(pid, descriptor)) in missing:
                        yield missing.pop(link), _eldest(pid, descriptor, link), descriptor
                        if not missing:
                            return

    def _eldest(pid: int, descriptor: int, link: str) -> int:
        """Between fork and exec, a child holds all of its parent's sockets."""
        while (process := read_process(pid)) and _link(process.parent, descriptor) == link:
            pid = process.parent
        return pid

    def _describe(pid: int) -> Owner | None:
        with _unless_hidden(), open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
            if process := read_process(pid):
                return Owner(pid, process.started, os.fsdecode(file.read(64).rstrip()))
        return None

else:

    def _describe(pid: int) -> Owner | None:
        import psutil

        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # Windows has no zombies, and a status costs it a list of all processes.
            if sys.platform == "win32" or process.status() != psutil.STATUS_ZOMBIE:
                return Owner(pid, int(process.create_time() * 1e6), process.name())
        return None
