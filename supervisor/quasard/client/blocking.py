"""A JSON-RPC client for one request at a time, on either of the daemon's sockets."""

from __future__ import annotations

import _thread
import json
import sys

from quasard.host.dial import dial
from quasard.wire.framing import Framer, message_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any, Self


_PROMPT_SECONDS = 20
_PROMPT_METHODS = frozenset({"ping", "version", "status", "shutdown"})


class NoDaemon(Exception):
    """No daemon listens at the address."""


class Disconnected(Exception):
    """The daemon went away before it answered."""


class Frozen(TimeoutError):
    """The daemon accepted the connection, but did not answer a quick request in time."""

    def __init__(self) -> None:
        super().__init__(f"the daemon has not answered in {_PROMPT_SECONDS} s; is it suspended?")


class RpcError(Exception):
    """The daemon's error reply to a request."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.data = data


class Client:
    """Owns one connection to the daemon, and its request ids."""

    def __init__(self, address: str) -> None:
        try:
            self._connection = dial(address)
        except (FileNotFoundError, ConnectionError, NotADirectoryError) as error:
            raise NoDaemon(address) from error
        self.on_notification: Callable[[dict[str, Any]], None] = lambda _: None
        self._last_id = 0
        self._incoming = self._read()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def notify(self, method: str, params: dict[str, Any] | None = None) -> None:
        self._send({"method": method, "params": params or {}})

    def request(self, method: str, params: dict[str, Any] | None = None) -> dict[str, Any]:
        if method not in _PROMPT_METHODS:
            return self._request(method, params)
        answered, overdue = _thread.allocate_lock(), []

        def watch() -> None:
            if not answered.acquire(timeout=_PROMPT_SECONDS):
                overdue.append(Frozen())
                self.close()

        with answered:
            _thread.start_new_thread(watch, ())  # A named pipe has no timeout of its own.
            try:
                return self._request(method, params)
            except Disconnected:
                if overdue:
                    raise overdue[0] from None
                raise

    def _request(self, method: str, params: dict[str, Any] | None) -> dict[str, Any]:
        self._last_id += 1
        self._send({"id": self._last_id, "method": method, "params": params or {}})
        for message in self._incoming:
            if "method" in message:
                self.on_notification(message)
            elif "error" in message:
                error = message["error"] if isinstance(message["error"], dict) else {}
                raise RpcError(error.get("code", 0), str(error.get("message")), error.get("data"))
            else:
                result: dict[str, Any] = message["result"]
                return result
        raise Disconnected

    def messages(self) -> Iterator[dict[str, Any]]:
        """Whatever arrives, until the daemon closes the connection."""
        return self._incoming

    def _send(self, message: dict[str, Any]) -> None:
        try:
            self._connection.sendall(message_line(message))
        except OSError as error:
            raise Disconnected from error

    def _read(self) -> Iterator[dict[str, Any]]:
        framer = Framer(sys.maxsize)
        try:
            while data := self._connection.recv(120 * 1024):
                for line in framer.feed(data):
                    assert isinstance(line, bytes)
                    yield json.loads(line.decode(errors="replace"))
        except OSError:
            return
