"""Which server a URI belongs to, in the merged view. URIs stay as they are unless two collide."""

import re
from collections import Counter
from collections.abc import Callable
from urllib.parse import quote, unquote

from msgspec import Raw

from quasard.routing.servers.server import Server
from quasard.wire import codes
from quasard.wire.codec import Malformed, Message, elements, encode, load, members_at, text_at
from quasard.wire.description import RESOURCES, TEMPLATES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

_SCHEME = "quasar://"
_MOST_LINKS = 4096
_LINK = re.compile(rb'"uri"\s*:\s*("(?:[^"\\]|\\.){1,2048}+")')
_EXPRESSION = re.compile(r"\{[^}]*\}")


def prefix(server: str) -> str:
    return f"{_SCHEME}{quote(server, safe='', errors='surrogatepass')}/"


def collisions(catalogs: dict[Server, ServerDescription], kind: Kind) -> frozenset[str]:
    listings = [catalog.lists[kind] for catalog in catalogs.values() if kind in catalog.lists]
    if len(listings) < 2:
        return frozenset()
    counts = Counter(uri for listing in listings for uri in listing.entries)
    return frozenset(uri for uri, count in counts.items() if count > 1)


class Links:
    """Owns the URIs that a client was given in results. They may be in no server's list."""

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
    catalogs: dict[Server, ServerDescription],
    links: Links,
    not_found: int,
    *,
    guess: bool = True,
) -> tuple[Server, str]:
    """The server, and the URI as that server knows it. A guess goes by scheme, or by default."""
    if uri.startswith(_SCHEME):
        name, _, rest = uri.removeprefix(_SCHEME).partition("/")
        for server in catalogs:
            if server.name == unquote(name, errors="surrogatepass"):
                return server, rest
    serving = {
        server: catalog for server, catalog in catalogs.items() if catalog.declares("resources")
    }
    linked = links.servers.get(uri)
    scheme = uri.partition(":")[0] + ":"
    tests: tuple[Callable[[Server, ServerDescription], bool], ...] = (
        lambda server, catalog: any(
            uri in catalog.entries(kind) for kind in (RESOURCES, TEMPLATES)
        ),
        lambda server, catalog: server is linked or uri in _app_uris(catalog),
        lambda server, catalog: any(_fits(uri, each) for each in catalog.entries(TEMPLATES)),
        lambda server, catalog: any(each.startswith(scheme) for each in catalog.entries(RESOURCES)),
        lambda server, catalog: len(serving) == 1,
    )
    for test in tests if guess else tests[:3]:
        found = [server for server, catalog in serving.items() if test(server, catalog)]
        if linked in found or len(found) == 1:
            return (linked if linked in found else found[0]), uri
        if found:
            choices = " or ".join(prefix(server.name) + uri for server in found)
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


def _app_uris(catalog: ServerDescription) -> set[str | None]:
    def find() -> set[str | None]:
        metas = (members_at(tool, "_meta") for tool in catalog.entries(TOOLS).values())
        return {
            text_at(members_at(meta, "ui"), "resourceUri") or text_at(meta, "ui/resourceUri")
            for meta in metas
        }

    return catalog.lists[TOOLS].derive("apps", None, find) if TOOLS in catalog.lists else set()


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
