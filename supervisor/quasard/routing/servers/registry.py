"""The servers of one daemon, by name, and what a new version of the file changes."""

from collections.abc import Callable, Mapping

from attrs import field, frozen

from quasard.config.spec import ServerSpec, Unusable
from quasard.routing.servers.plan import Startup
from quasard.routing.servers.server import Server
from quasard.wire import codes
from quasard.wire.envelope import Fault

Entries = Mapping[str, ServerSpec | Unusable]


@frozen
class Changes:
    """How a new version of the file differs from the one in force."""

    added: list[str] = field(factory=list)
    removed: list[str] = field(factory=list)  # Disabled ones too.
    restarted: list[str] = field(factory=list)
    updated: list[str] = field(factory=list)  # Other settings, which need no restart.
    invalid: dict[str, str] = field(factory=dict)


class Registry:
    """Owns the file's entries and the set of servers."""

    def __init__(self, new_server: Callable[[ServerSpec], Server]) -> None:
        self.entries: Entries = {}
        self.servers: dict[str, Server] = {}  # Those with a spec to run, in the file's order.
        self.removed: dict[str, Server] = {}  # Gone from the file, but with processes or watchers.
        self.shutting_down = False
        self._new_server = new_server

    @property
    def all(self) -> list[Server]:
        return [*self.servers.values(), *self.removed.values()]

    def find(self, name: str) -> Server | None:
        return self.servers.get(name) or self.removed.get(name)

    def server(self, name: str) -> Server:
        if server := self.servers.get(name):
            return server
        if isinstance(entry := self.entries.get(name), Unusable):
            raise Fault(codes.UNAVAILABLE, f"{name} is {entry.state}: {entry.reason}")
        known = ", ".join(list(self.entries)[:30]) or "none"
        raise Fault(codes.UNAVAILABLE, f"the file has no server {name[:200]!r}; it has {known}")

    def check_running(self) -> None:
        """A stopping daemon's lists are empty, and an agent that got them would not ask again."""
        if self.shutting_down:
            raise Fault(codes.SHUTTING_DOWN, codes.SHUTTING_DOWN_TEXT)

    def compare(self, entries: Entries) -> Changes:
        changes = Changes(removed=[name for name in self.servers if name not in entries])
        for name, entry in entries.items():
            server = self.servers.get(name)
            if isinstance(entry, Unusable):
                if entry.state == "invalid":
                    changes.invalid[name] = entry.reason
                elif server is not None and entry.state == "disabled":
                    changes.removed.append(name)
            elif server is None:
                changes.added.append(name)
            elif entry.fingerprint != server.wanted.spec.fingerprint:
                changes.restarted.append(name)
            elif entry != server.wanted.spec:
                changes.updated.append(name)
        return changes

    def apply(self, entries: Entries) -> Changes:
        changes, self.entries = self.compare(entries), entries
        for name in changes.removed:
            server = self.removed[name] = self.servers.pop(name)
            server.stop(Fault(codes.UNAVAILABLE, f"{name} was removed from the file or disabled"))
        for name, entry in entries.items():
            if running := self.servers.get(name):
                if entry != running.wanted.spec or running.problem is not None:
                    running.update(entry)
            elif isinstance(entry, ServerSpec):
                # An old process may still be draining, and must be gone before a new one starts.
                returned = self.removed.pop(name, None)
                added = self.servers[name] = returned or self._new_server(entry)
                added.update(entry)
                added.start(Startup.AS_CONFIGURED)
        self.servers = {name: self.servers[name] for name in entries if name in self.servers}
        return changes

    def prune(self, server: Server) -> bool:
        """Forget a removed server once nothing refers to it. Watchers wait for its return."""
        in_use = server.pool.processes or server.watches.by_uri
        unused = self.removed.get(server.name) is server and not in_use
        if unused:
            del self.removed[server.name]
        return unused

    def shut_down(self, stop_by: float) -> None:
        self.shutting_down = True
        for server in self.all:
            server.stop(Fault(codes.SHUTTING_DOWN, codes.SHUTTING_DOWN_TEXT), stop_by)
