"""All that routing knows of the outside: things with a synchronous method or two."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from quasard.config.spec import ServerSpec
    from quasard.routing.instance import Instance
    from quasard.routing.memory import Memory
    from quasard.wire.codec import Message
    from quasard.wire.description import Kind


class Peer(Protocol):
    @property
    def backlog(self) -> int:
        """Bytes sent that the client has not read."""

    def send(self, message: Message, call: bytes | None) -> None:
        """Deliver to the client, without calling back into routing.

        `call` is the JSON id of the client's request that this answers or belongs to, if any.
        """


class Timer(Protocol):
    def cancel(self) -> None: ...


class Process(Protocol):
    """Keeps one process alive, and reports to its `Instance` later, never from these methods."""

    pid: int | None
    executable: str | None

    @property
    def backlog(self) -> int:
        """Bytes written that the server has not read."""

    def relist(self, kind: Kind) -> None: ...

    def hurry(self) -> None:
        """Skip what is left of a backoff."""

    def stop(self) -> None: ...


class World(Protocol):
    now: Callable[[], float]

    def later(self, seconds: float, action: Callable[[], None]) -> Timer: ...

    def launch(self, instance: Instance) -> Process: ...

    def recall(self, spec: ServerSpec) -> Memory: ...

    def remember(self, spec: ServerSpec, memory: Memory) -> None: ...

    def log(self, server: str, text: str) -> None:
        """Write to that server's log."""

    def changed(self) -> None:
        """Some server's state may differ now."""

    def token(self) -> str:
        """Text that nobody can guess."""
