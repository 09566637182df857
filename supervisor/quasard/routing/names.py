"""Names in the merged view, and the filters on tools."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from hashlib import blake2b
from typing import TYPE_CHECKING

from quasard.config.spec import ServerSpec
from quasard.wire.description import PROMPTS, TOOLS, Kind

if TYPE_CHECKING:
    from quasard.routing.server import Server

# Model APIs take 64 characters, and hosts put their own prefix first, such as `mcp__quasar__`.
LONGEST = 48
_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_REFUSED = re.compile(r"[^A-Za-z0-9_-]")
_MARK = re.compile(r"_[0-9a-f]{8}\Z")


def merged_name(server: str, name: str) -> str:
    """`server__name`, or a marked-up form of it that model APIs accept.

    It depends on this pair alone, so no other server's arrival can change it.
    """
    plain = f"{server}__{name}"
    splits_one_way = "__" not in server + "_"
    if splits_one_way and len(plain) <= LONGEST and _ACCEPTED.fullmatch(plain):
        return plain
    pair = f"{len(server)}:{plain}".encode(errors="surrogatepass")
    mark = "_" + blake2b(pair, digest_size=4).hexdigest()
    server, name = _REFUSED.sub("_", server), _REFUSED.sub("_", name)
    if not _ACCEPTED.match(server):
        server = "_" + server
    room = LONGEST - len(mark)
    # The tool's own name tells a model more than the server's does.
    server = server[: max(12, room - len(name) - 2)]
    return f"{server}__{name}"[:room] + mark


def allows(spec: ServerSpec, tool: str) -> bool:
    if any(fnmatchcase(tool, pattern) for pattern in spec.deny_tools):
        return False
    allowed = spec.allow_tools
    return allowed is None or any(fnmatchcase(tool, pattern) for pattern in allowed)


def may_be_marked(name: str) -> bool:
    """Whether `name` could be a merged name that does not start with its server's."""
    return _MARK.search(name) is not None


class Index:
    """From merged names back to servers, over every catalog that any client may have seen."""

    def __init__(self) -> None:
        self.tools: dict[str, tuple[Server, str]] = {}
        self.with_resources: set[Server] = set()
        self._instructing: set[Server] = set()
        self._tables = {TOOLS: self.tools, PROMPTS: {}}
        self._owned: dict[Server, list[tuple[Kind, str]]] = {}
        self._outdated: set[Server] = set()

    def invalidate(self, server: Server) -> None:
        for kind, name in self._owned.pop(server, ()):
            self._tables[kind].pop(name, None)
        self.with_resources.discard(server)
        self._instructing.discard(server)
        self._outdated.add(server)

    def remove(self, server: Server) -> None:
        self.invalidate(server)
        self._outdated.remove(server)

    def find(self, kind: Kind, name: str) -> tuple[Server, str] | None:
        while self._outdated and name not in self._tables[kind]:
            self._add(self._outdated.pop())
        return self._tables[kind].get(name)

    def with_instructions(self) -> list[Server]:
        while self._outdated:
            self._add(self._outdated.pop())
        return sorted(self._instructing, key=lambda server: server.name)

    def _add(self, server: Server) -> None:
        offers = server.catalog.every_offer()
        owned = self._owned[server] = []
        for kind, table in self._tables.items():
            listings = {offer.lists[kind] for offer in offers if kind in offer.lists}
            for own in {own for listing in listings for own in listing.entries}:
                name = merged_name(server.name, own)
                if table.setdefault(name, (server, own))[0] is server:
                    owned.append((kind, name))
        if any(offer.declares("resources") for offer in offers):
            self.with_resources.add(server)
        if any("instructions" in offer.opening for offer in offers):
            self._instructing.add(server)
