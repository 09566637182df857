"""The way into routing for listeners, for reloads and for quasarctl's orders."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from quasard.config.environment import Environment, lasting
from quasard.config.spec import Limits
from quasard.routing.asking import Asking
from quasard.routing.client import Change, Client, Origin
from quasard.routing.ports import Host, Peer
from quasard.routing.processes.relay import Services
from quasard.routing.processes.tasks import TaskIndex
from quasard.routing.runtime import Runtime
from quasard.routing.servers.registry import Changes, Entries, Registry
from quasard.routing.servers.server import Announced, Backend, Server
from quasard.routing.servers.status import ServerStatus, snapshot
from quasard.routing.sessions.session import Session
from quasard.routing.views.changes import ListChanges
from quasard.routing.views.index import Index
from quasard.routing.views.resources import Links
from quasard.routing.views.view import Directory


class World(Host, Backend, Protocol):
    """Everything that routing is handed."""


class Router:
    """Owns the set of connected clients, and wires the layers together."""

    def __init__(self, world: World) -> None:
        self._world = world
        self.runtime = runtime = Runtime(world)
        self.services = services = Services(runtime, Asking(runtime), TaskIndex())
        self.registry = Registry(lambda spec: Server(services, world, spec, self._server_changed))
        self.clients: set[Client] = set()
        self.credential = world.token()  # The control socket gives it out, as proof of access.
        changes = ListChanges(runtime, self.registry, self.clients)
        self.directory = Directory(self.registry, Index(), changes, Links())

    def connect(self, peer: Peer, origin: Origin, lost: Iterable[str] = ()) -> Session:
        """`lost` names the servers in which an earlier daemon held state of this client's."""
        session = Session(self.services, self.directory, origin, peer)
        self.clients.add(session)
        session.observe(self._client_changed)
        for server in filter(None, map(self.registry.find, lost)):
            server.lost_state.add(session.identity, "Quasar itself was ended")
        return session

    def forget(self, identity: str) -> None:
        """The client whose sessions had this `stateless_as` has gone for good."""
        for server in self.registry.all:
            server.pool.forget_identity(identity)
        self.runtime.flush()

    def apply(self, entries: Entries, limits: Limits, environment: Environment) -> Changes:
        # Keys hold only what differs from this environment, so older processes no longer fit them.
        if lasting(environment.variables) != lasting(self.runtime.environment.variables):
            for server in self.registry.all:
                server.pool.environment_changed()
        self.runtime.configure(limits, environment)
        changes = self.registry.apply(entries)
        self.runtime.flush()
        self.runtime.host.changed()
        return changes

    def order(self, servers: Iterable[Server], order: Callable[[Server], None]) -> None:
        """Give each server an order, such as `Server.restart`, and carry out what follows."""
        for server in servers:
            order(server)
        self.runtime.flush()

    def shut_down(self, drain_seconds: float) -> None:
        self.registry.shut_down(self.runtime.now() + drain_seconds)
        self.runtime.flush()

    def status(self, names: Iterable[str]) -> list[ServerStatus]:
        """A server's clients are those that have used it, or are connected to it alone."""
        counts = Counter(client.origin.server for client in self.clients)
        for server in self.registry.all:
            counts[server.name] += sum(not client.origin.server for client in server.pool.assigned)
        return [snapshot(self.registry, name, counts[name]) for name in names]

    def _client_changed(self, client: Client, change: Change) -> None:
        if change is Change.LEFT:
            self.clients.discard(client)

    def _server_changed(self, server: Server, announced: Announced | None) -> None:
        listed = self.registry.servers.get(server.name) is server
        self.directory.index.invalidate(server, listed=listed)
        self.directory.changes.note(server, announced)
        if self.registry.prune(server):
            self._world.end_jobs(server.name)
