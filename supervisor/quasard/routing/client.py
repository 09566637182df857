"""A client as every layer sees it. `sessions/` adds the messages that it sends."""

from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import Any

from attrs import frozen

from quasard.config.environment import NO_VARIABLES, Environment
from quasard.routing.ports import Peer
from quasard.routing.requests import OpenRequests
from quasard.routing.roots import NO_ROOTS, Roots, RootsCache
from quasard.routing.runtime import Runtime
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message
from quasard.wire.envelope import Fault


@frozen
class Origin:
    """What a listener knows about a client before its first message."""

    server: str | None = None  # The one server that it connects to. None is the merged view.
    folder: str | None = None
    inode: int | None = None  # The folder's, because a fresh clone at the same path is another.
    environment: Environment = NO_VARIABLES
    # It has shown that it can use the control socket. Variables and a folder can run code, so
    # only such a client's are given to a process.
    trusted: bool = False
    bridge: bool = False
    quasarctl: bool = False  # Its name, era and roots are nothing that a server needs to see.
    # Set where one client makes many short sessions. Sessions with equal values count as one
    # client for tasks, retries and private processes.
    stateless_as: str | None = None
    watched: bool = False  # Its listener will call `Router.forget` when that client has gone.
    modern_only: bool = False  # The transport has already shown the client's era.
    # The client may leave without a word, so its idle private process may have to make room.
    may_vanish: bool = False


class Change(Enum):
    """What a client tells its observers."""

    DECLARED = auto()  # Its era or its capabilities differ.
    INITIALIZED = auto()
    ROOTS = auto()  # Its roots differ, or it has said that they do.
    LOG_LEVEL = auto()
    LEFT = auto()


class _NoPeer:
    """The peer of a client that only looks at catalogs."""

    backlog = 0

    def send(self, message: Message, call: bytes | None) -> None:
        raise AssertionError("nothing is sent to a client that never initialized")


class Client:
    """Owns what one client has said about itself, and the list of its observers."""

    def __init__(self, runtime: Runtime, origin: Origin, peer: Peer | None = None) -> None:
        self.runtime = runtime
        self.origin = origin
        self.peer = peer or _NoPeer()
        self.number = runtime.client_number()
        self.modern, self.stateless = origin.modern_only, origin.stateless_as is not None
        self.identity: Hashable = origin.stateless_as if self.stateless else self.number
        self.revision = revisions.MODERN if self.modern else revisions.LATEST_LEGACY
        self.capabilities: dict[str, Any] = {}
        self.client_info: Any = None
        self.log_level: str | None = None
        self.initialized = self.closed = False
        self.requests = OpenRequests(self.peer, runtime.request_id)
        self.roots_cache = RootsCache(runtime, self.requests, lambda: self._tell(Change.ROOTS))
        self._envelope: Message | None = None
        self._observers: dict[Callable[[Client, Change], None], None] = {}

    @property
    def reachable(self) -> bool:
        """Whether it may be sent questions and log messages."""
        return self.initialized or self.modern

    @property
    def has_roots(self) -> bool:
        return "roots" in self.capabilities and self.reachable

    @property
    def roots(self) -> Roots | None:
        """None until the client has been asked."""
        return self.roots_cache.known if self.has_roots else NO_ROOTS

    @property
    def name(self) -> str:
        name = self.client_info.get("name") if isinstance(self.client_info, dict) else None
        return str(name or "client")[:60]

    @property
    def label(self) -> str:
        place = f" in {self.origin.folder}" if self.origin.folder else ""
        sandboxed = " (sandboxed)" if self.origin.bridge and not self.origin.trusted else ""
        return f"{self.name} #{self.number}{place}{sandboxed}"

    def introduce(self, revision: str, capabilities: dict[str, Any], client_info: Any) -> None:
        self.revision, self.capabilities, self.client_info = revision, capabilities, client_info
        self.modern = revision == revisions.MODERN
        self._envelope = None
        self._tell(Change.DECLARED)

    def set_log_level(self, level: str) -> None:
        self.log_level = level
        self._tell(Change.LOG_LEVEL)

    def envelope(self) -> Message:
        """The `_meta` that a modern server needs in this client's name."""
        if self._envelope is None:
            declared = {k: v for k, v in self.capabilities.items() if k != "tasks"}
            self._envelope = revisions.envelope(declared, self.client_info)
        return self._envelope

    def over_limit(self, what: str) -> Fault:
        limit = self.runtime.limits.open_calls
        return Fault(codes.OVER_LIMIT, f"this client has {limit} {what} (limits.openCalls)")

    def server_info(self) -> Any:
        """The `serverInfo` of the results that the daemon composes for this client."""

    def notify(self, message: Message, during: bytes | None = None) -> None:
        """Send to a legacy client. One that never says `initialized` takes any line as a reply."""
        if self.initialized and not self.closed:
            self.peer.send(message, during)

    def list_changed(self, capability: str, message: Message) -> None:
        self.notify(message)

    def note_state(self, server: str, *, at_risk: bool) -> None:
        """A bridge keeps track of where its agent has state, for the case that the daemon dies."""
        if self.origin.bridge and not self.closed:
            params = {"server": server, "at_risk": at_risk}
            self.peer.send(envelope.notification(codes.BRIDGE_STATE, params), None)

    def observe(self, observer: "Callable[[Client, Change], None]") -> None:
        self._observers[observer] = None

    def close(self) -> None:
        self.closed = True
        self._tell(Change.LEFT)
        self._observers.clear()
        self.runtime.flush()

    def _tell(self, change: Change) -> None:
        for observer in list(self._observers):
            observer(self, change)
