"""What a process runs and whom it serves. Only the pool calls the methods that change this."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from attrs import define, field, frozen

from quasard.config.spec import Era, ServerSpec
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


@frozen(cache_hash=True)
class Key:
    """Clients with equal keys may share a process. A field that does not matter is empty."""

    folder: str | None = None
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    era: Era | None = None
    roots: Roots | None = None
    capabilities: str | None = None
    client: Hashable = None  # Set for a private process.

    @property
    def place(self) -> Key:
        return Key(self.folder, self.variables)

    @property
    def rooted(self) -> bool:
        return self.roots is not None and bool(self.roots.uris)

    @property
    def lookup(self) -> Key:
        """What the pool indexes by. A client keeps its private process when its roots change."""
        if self.client is None:
            return self
        return Key(self.folder, self.variables, self.era, client=self.client)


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
    clients: set[Client] = field(factory=set)
    has_stateless_clients: bool = False
    vacated_at: float = 0

    @property
    def owner(self) -> Client | None:
        """The one client of a private process."""
        private = self.key.client is not None and len(self.clients) == 1
        return next(iter(self.clients)) if private else None

    def configure(self, spec: ServerSpec, facts: Facts) -> None:
        self.spec, self.facts = spec, facts

    def rekey(self, key: Key) -> None:
        self.key = key

    def add(self, client: Client) -> None:
        self.used = True
        self.has_stateless_clients |= client.stateless
        self.vacated_at = self.runtime.now()
        if not client.closed:
            self.clients.add(client)

    def abandon(self) -> None:
        """Its stateless client will not come back."""
        self.has_stateless_clients = False

    def remove(self, client: Client) -> None:
        self.clients.discard(client)
        self.vacated_at = self.runtime.now()
