"""All that routing knows of the outside. None of these methods calls back into routing."""

from collections.abc import Callable
from typing import Protocol

from quasard.wire.codec import Message
from quasard.wire.description import Kind


class Peer(Protocol):
    """The connection to one client."""

    @property
    def backlog(self) -> int:
        """Bytes sent that the client has not read."""

    def send(self, message: Message, call: bytes | None) -> None:
        """`call` is the JSON id of the client's request that `message` belongs to, if any."""


class Supervisor(Protocol):
    """The task that spawns and watches one server process."""

    pid: int | None
    executable: str | None

    @property
    def backlog(self) -> int:
        """Bytes written that the server has not read."""

    def relist(self, kind: Kind) -> None: ...

    def retry(self, *, reset_backoff: bool) -> None:
        """Spawn the process again, after it was lost."""

    def stop(self, *, spare_detached: bool) -> None:
        """`spare_detached` lets the jobs live on that the server has detached from itself."""


class Timer(Protocol):
    """An action that is due later."""

    def cancel(self) -> None: ...


class Host(Protocol):
    """The clocks, the logs and the source of randomness."""

    now: Callable[[], float]  # Monotonic seconds.
    date: Callable[[], float]  # Seconds since the epoch.

    def later(self, seconds: float, action: Callable[[], None]) -> Timer: ...

    def log(self, server: str, text: str, *, verbose: bool = False) -> None: ...

    def changed(self) -> None:
        """Some server's state may differ now."""

    def token(self) -> str:
        """Text that nobody can guess."""
