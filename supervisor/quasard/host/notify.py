"""Tells systemd how the daemon is doing. Under anything else, does nothing."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import time


class Notifier:
    """Owns the socket for systemd's sd_notify messages."""

    def __init__(self) -> None:
        """Removes systemd's variables from the environment, so that no child can notify as us."""
        address = os.environ.pop("NOTIFY_SOCKET", "")
        interval = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())

        self.managed = bool(address)
        #: How often to call `alive`, which is twice as often as systemd insists on.
        self.watchdog_seconds = int(interval) / 2e6 if address and interval and watched else None
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket: socket.socket | None = None
        if sys.platform == "linux" and address:
            # Opened now, so that running out of descriptors does not look like a hang.
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
            self._socket.settimeout(1)

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        """Follow it with `ready`, also when the file was rejected."""
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def status(self, text: str) -> None:
        # A line break in a server's name would start an instruction of its own.
        self._send("STATUS=" + "".join(c if c.isprintable() else " " for c in text[:500]))

    def alive(self) -> None:
        self._send("WATCHDOG=1")

    def _send(self, message: str) -> None:
        if self._socket is not None:
            with contextlib.suppress(OSError):  # The manager may be restarting itself.
                self._socket.sendto(message.encode(), self._address)
