"""What a process runs and whom it serves. Only the pool calls the methods that change this."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

from attrs import define, field, frozen

from quasard.config.environment import Variables
from quasard.config.spec import ServerSpec
from quasard.routing.client import Client
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.reports import ProcessReport
from quasard.routing.roots import Roots
from quasard.routing.runtime import Runtime
from quasard.wire.revisions import UI_EXTENSION

# The capabilities that a process is told while it may serve any client.
ANY_CLIENT: dict[str, Any] = {
    "roots": {"listChanged": True},
    "sampling": {"tools": {}},
    "elicitation": {"form": {}, "url": {}},
    "extensions": {UI_EXTENSION: {"mimeTypes": ["text/html;profile=mcp-app"]}},
}


@frozen
class Launch:
    """What a process takes from the client that it is started for."""

    folder: str | None = None
    inode: int | None = None
    variables: Variables = field(default=(), repr=False)
    inherits: bool = False  # If not, the variables serve only to expand the entry.
    # What a private process is told in its handshake. A shared one talks to Quasar.
    client_info: Any = None
    revision: str | None = None


@frozen(cache_hash=True)
class Key:
    """Clients with equal keys may share a process. A field that does not matter is empty."""

    folder: str | None = None
    inode: int | None = None
    variables: Variables = field(default=(), repr=False)  # Where they differ from the daemon's.
    roots: Roots | None = None
    capabilities: str | None = None
    client: Hashable = None  # Set for a private process.
    launch: Launch = field(default=Launch(), eq=False)

    @cached_property
    def place(self) -> Key:
        return Key(self.folder, self.inode, self.variables)

    @property
    def rooted(self) -> bool:
        return self.roots is not None and bool(self.roots.uris)

    @cached_property
    def lookup(self) -> Key:
        """What the pool indexes by. A client keeps its private process, whatever else changes."""
        return self if self.client is None else Key(client=self.client)


@define(eq=False)
class Slot:
    """Owns the pool's record of one process: its settings, its key and its clients."""

    runtime: Runtime
    report: Callable[[ProcessReport], None]  # Queues a report for the server.
    generation: int
    spec: ServerSpec
    facts: Facts
    key: Key
    started_at: float
    used: bool  # False while the process has only been started ahead of any client.
    for_roots: bool = False  # Its client was asked for roots, if need be, before it was started.
    clients: set[Client] = field(factory=set)
    has_stateless_clients: bool = False
    watched: bool = False  # `abandon` will be called when its stateless client has gone.
    for_shell: bool = False  # Its client is a series of `quasarctl call`s.
    vacated_at: float = 0
    bridges: int = 0
    spent: bool = False  # No further bridge is to be given this process.

    @property
    def private(self) -> bool:
        return self.key.client is not None

    @property
    def owner(self) -> Client | None:
        """The one client of a private process."""
        return next(iter(self.clients)) if self.private and len(self.clients) == 1 else None

    def configure(self, spec: ServerSpec, facts: Facts) -> None:
        self.spec, self.facts = spec, facts

    def rekey(self, key: Key) -> None:
        self.key = key

    def add(self, client: Client) -> None:
        self.used = True
        self.has_stateless_clients |= client.stateless
        self.for_shell = client.origin.quasarctl
        self.watched = client.origin.watched and self.private
        self.vacated_at = self.runtime.now()
        if not (client.closed or client in self.clients):
            self.clients.add(client)
            self.bridges += client.origin.bridge

    def remove(self, client: Client) -> None:
        self.clients.remove(client)
        self.vacated_at = self.runtime.now()
        self.bridges -= client.origin.bridge
        # Restarting an agent has always cured a server's expired token or leak, and still must.
        if client.closed and client.origin.bridge and not self.bridges:
            self.mark_spent()

    def mark_spent(self) -> None:
        self.spent = self.spec.scope == "auto" and not self.private

    def abandon(self) -> None:
        """Its stateless client will not come back."""
        self.has_stateless_clients = self.watched = False
