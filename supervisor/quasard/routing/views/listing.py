"""List results, put together from pieces that stay encoded between requests."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b

from msgspec import Raw

from quasard.config.spec import MIB, ServerSpec
from quasard.routing.client import Client
from quasard.routing.views import resources
from quasard.routing.views.toolset import Toolset
from quasard.wire import codes, revisions, translate
from quasard.wire.codec import Message, encode, load, members, members_at, text_at
from quasard.wire.description import TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

# Many clients read only the first page, so there is one unless it would pass the 10 MiB that
# the TypeScript SDK accepts.
_PAGE_BYTES = 8 * MIB
_PIECE_BYTES = MIB // 4


def pieces(
    client: Client,
    toolset: Toolset,
    spec: ServerSpec,
    description: ServerDescription,
    kind: Kind,
    collisions: frozenset[str] | None = None,
) -> list[bytes]:
    """A server's entries for this client. `collisions` are the URIs that need a prefix."""
    listing, extensions = description.lists.get(kind), client.capabilities.get("extensions")
    if listing is None:
        return []
    other_era = kind is TOOLS and description.modern != client.modern
    shows_apps = isinstance(extensions, dict) and revisions.UI_EXTENSION in extensions

    def entries() -> Iterator[bytes]:
        for key, raw in listing.entries.items():
            fields = members(raw)
            hidden = not shows_apps and _is_for_apps_only(fields)
            if kind is TOOLS and (hidden or not toolset.allows(spec, key)):
                continue
            if other_era:
                if text_at(members_at(fields, "execution"), "taskSupport") == "required":
                    continue
                fields = translate.tool_in_other_era(fields, modern=client.modern)
            if collisions is None:
                fields[kind.key] = toolset.name(spec.name, key)
            elif key in collisions:
                fields[kind.key] = resources.prefix(spec.name) + key
            yield encode(fields if other_era or toolset.merged else raw)

    def encoded() -> list[bytes]:
        return list(map(b",".join, _group(entries(), _PIECE_BYTES)))

    variant = toolset, other_era, shows_apps
    return listing.derive(variant, (collisions, toolset.stamp(spec)), encoded)


def page(kind: Kind, parts: list[bytes], params: Message) -> Message:
    pages = list(_group(parts, _PAGE_BYTES)) or [[]]
    cursor, number, stamp = load(params.get("cursor")), 0, ""
    if len(pages) > 1:
        stamp = blake2b(b"".join(parts), digest_size=6).hexdigest()
    if cursor not in (None, ""):
        cursors = [f"{stamp}-{each}" for each in range(1, len(pages))]
        if cursor not in cursors:
            raise Fault(codes.INVALID_PARAMS, "that cursor is unknown, or the list has changed")
        number = cursors.index(cursor) + 1
    result: Message = {kind.member: [Raw(part) for part in pages[number]]}
    if number + 1 < len(pages):
        result["nextCursor"] = f"{stamp}-{number + 1}"
    return result


def _group(parts: Iterable[bytes], most: int) -> Iterator[list[bytes]]:
    group: list[bytes] = []
    size = 0
    for part in parts:
        if group and size + len(part) > most:
            yield group
            group, size = [], 0
        group.append(part)
        size += len(part)
    if group:
        yield group


def _is_for_apps_only(tool: Message) -> bool:
    """Servers list these because Quasar declares MCP Apps. Other hosts would offer them."""
    return "_meta" in tool and load(members_at(tool, "_meta", "ui").get("visibility")) == ["app"]
