"""The blocking end of a Unix socket, and the check of who is at the other end."""

from __future__ import annotations

import _socket  # `socket` adds enums and selectors, which take longer to import than all of this.
import os
import sys

assert sys.platform != "win32"


def peer_uid(sock: _socket.socket) -> int:
    if sys.platform == "linux":
        credentials = sock.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
    else:
        sol_local, local_peercred, sizeof_xucred = 0, 1, 76
        credentials = sock.getsockopt(sol_local, local_peercred, sizeof_xucred)
    # The uid is the second 32-bit field of both `struct ucred` and `struct xucred`.
    return int.from_bytes(credentials[4:8], sys.byteorder)


def enlarge_send_buffer(sock: _socket.socket) -> None:
    """Lets a long line pass in fewer writes. The buffer takes no memory until it is used."""
    sock.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, 1024 * 1024)


class Connection:
    """Owns a blocking Unix socket to the daemon. One thread may read while another writes."""

    def __init__(self, address: str) -> None:
        self._socket = _socket.socket(_socket.AF_UNIX)
        try:
            enlarge_send_buffer(self._socket)
            self._socket.connect(address)
            if (uid := peer_uid(self._socket)) != os.geteuid():
                raise PermissionError(f"{address} is served by another user (uid {uid})")
        except OSError:
            self._socket.close()
            raise
        self.recv = self._socket.recv
        self.sendall = self._socket.sendall

    def close(self) -> None:
        try:
            # Closing alone would not wake a thread that waits in `recv` or `sendall`.
            self._socket.shutdown(_socket.SHUT_RDWR)
        except OSError:
            pass
        finally:
            self._socket.close()


def wait_closed(fd: int, seconds: float) -> bool:
    """Wait at most `seconds` for whoever reads from `fd` to go, and say whether they have."""
    import select

    poller = select.poll()
    poller.register(fd, select.POLLHUP | select.POLLERR)
    return bool(poller.poll(seconds * 1000))
