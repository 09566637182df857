"""From merged names back to servers, over every catalog that any client may have seen."""

from quasard.routing.servers.server import Server
from quasard.routing.views.toolset import MERGED
from quasard.wire.description import PROMPTS, TOOLS, Kind


class Index:
    """Owns the tables of merged names. A server's part is rebuilt when it is next needed."""

    def __init__(self) -> None:
        self.tools: dict[str, tuple[Server, str]] = {}
        self.with_resources: set[Server] = set()
        self._with_instructions: set[Server] = set()
        self._tables = {TOOLS: self.tools, PROMPTS: {}}
        self._names: dict[Server, list[tuple[Kind, str]]] = {}
        self._outdated: set[Server] = set()

    def invalidate(self, server: Server, *, listed: bool) -> None:
        for kind, name in self._names.pop(server, ()):
            self._tables[kind].pop(name, None)
        for group in self.with_resources, self._with_instructions, self._outdated:
            group.discard(server)
        if listed:
            self._outdated.add(server)

    def find(self, kind: Kind, name: str) -> tuple[Server, str] | None:
        while self._outdated and name not in self._tables[kind]:
            self._add(self._outdated.pop())
        return self._tables[kind].get(name)

    def with_instructions(self) -> list[Server]:
        while self._outdated:
            self._add(self._outdated.pop())
        return sorted(self._with_instructions, key=lambda server: server.name)

    def _add(self, server: Server) -> None:
        descriptions, names = server.catalog.every(), self._names.setdefault(server, [])
        for kind, table in self._tables.items():
            listings = {each.lists[kind] for each in descriptions if kind in each.lists}
            for own in {own for listing in listings for own in listing.entries}:
                name = MERGED.name(server.name, own)
                if table.setdefault(name, (server, own))[0] is server:
                    names.append((kind, name))
        if any(each.declares("resources") for each in descriptions):
            self.with_resources.add(server)
        if any("instructions" in each.handshake for each in descriptions):
            self._with_instructions.add(server)
