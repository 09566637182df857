"""Which server a URI belongs to, in the merged view. URIs stay as they are unless two collide."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from msgspec import Raw

from quasard.wire import codes
from quasard.wire.codec import Malformed, Message, elements, encode, load, members_at, text_at
from quasard.wire.description import RESOURCES, TEMPLATES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.server import Server

_SCHEME = "quasar://"
_MOST_LINKS = 4096
_LINK = re.compile(rb'"uri"\s*:\s*("(?:[^"\\]|\\.){1,2048}+")')
_EXPRESSION = re.compile(r"\{[^}]*\}")


def prefix(server: Server) -> str:
    return f"{_SCHEME}{quote(server.name, safe='', errors='surrogatepass')}/"


def collisions(offers: dict[Server, ServerDescription], kind: Kind) -> frozenset[str]:
    listings = [offer.lists[kind] for offer in offers.values() if kind in offer.lists]
    if len(listings) < 2:
        return frozenset()
    counts = Counter(uri for listing in listings for uri in listing.entries)
    return frozenset(uri for uri, count in counts.items() if count > 1)


class Links:
    """The URIs that one client has been given in results. They need be in no list."""

    def __init__(self) -> None:
        self.servers: dict[str, Server] = {}

    def note(self, server: Server, reply: Message) -> Message:
        result = encode(reply.get("result"))
        for found in _LINK.finditer(result) if b'"uri"' in result else ():
            self.servers[load(Raw(found[1]))] = server
            if len(self.servers) > _MOST_LINKS:
                del self.servers[next(iter(self.servers))]
        return reply


def owner(
    uri: str,
    offers: dict[Server, ServerDescription],
    links: Links,
    not_found: int,
    *,
    guess: bool = True,
) -> tuple[Server, str]:
    """The server, and the URI as that server knows it. A guess goes by scheme, or by default."""
    if uri.startswith(_SCHEME):
        name, _, rest = uri.removeprefix(_SCHEME).partition("/")
        for server in offers:
            if server.name == unquote(name, errors="surrogatepass"):
                return server, rest
    serving = {server: offer for server, offer in offers.items() if offer.declares("resources")}
    linked = links.servers.get(uri)
    scheme = uri.partition(":")[0] + ":"
    tests: tuple[Callable[[Server, ServerDescription], bool], ...] = (
        lambda server, offer: any(uri in offer.entries(kind) for kind in (RESOURCES, TEMPLATES)),
        lambda server, offer: server is linked or uri in _app_uris(offer),
        lambda server, offer: any(_fits(uri, each) for each in offer.entries(TEMPLATES)),
        lambda server, offer: any(each.startswith(scheme) for each in offer.entries(RESOURCES)),
        lambda server, offer: len(serving) == 1,
    )
    for test in tests if guess else tests[:3]:
        found = [server for server, offer in serving.items() if test(server, offer)]
        if linked in found or len(found) == 1:
            return (linked if linked in found else found[0]), uri
        if found:
            choices = " or ".join(prefix(server) + uri for server in found)
            raise Fault(codes.INVALID_PARAMS, f"several servers may have {uri}; ask for {choices}")
    raise Fault(not_found, "Resource not found", {"uri": uri})


def with_prefix(added: str, reply: Message) -> Message:
    """A `resources/read` reply, with the URIs in the form in which the client asked."""
    result = members_at(reply, "result")
    try:
        contents = [members_at(each) for each in elements(result.get("contents"))]
    except Malformed:
        return reply
    shown = [each | {"uri": added + (text_at(each, "uri") or "")} for each in contents]
    return reply | {"result": result | {"contents": shown}}


def _app_uris(offer: ServerDescription) -> set[str | None]:
    listing = offer.lists.get(TOOLS)
    if listing is None:
        return set()
    if "apps" not in listing.derived:
        metas = [members_at(tool, "_meta") for tool in listing.entries.values()]
        listing.derived["apps"] = {
            text_at(members_at(meta, "ui"), "resourceUri") or text_at(meta, "ui/resourceUri")
            for meta in metas
        }
    found: set[str | None] = listing.derived["apps"]
    return found


def _fits(uri: str, template: str) -> bool:
    """Whether the template's literal parts appear in order. The server is the real judge."""
    first, *rest = _EXPRESSION.split(template)
    if not rest or not uri.startswith(first) or not uri.endswith(rest[-1]):
        return False
    at = len(first)
    for literal in rest:
        at = uri.find(literal, at)
        if at < 0:
            return False
        at += len(literal)
    return True
