"""List results, put together from pieces that stay encoded between requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING

from msgspec import Raw

from quasard.config.spec import MIB
from quasard.routing import names
from quasard.wire import codes, revisions, translate
from quasard.wire.codec import Message, encode, load, members, members_at, text_at
from quasard.wire.description import TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.server import Server
    from quasard.routing.session import Session

# Many clients read only the first page, so there is one unless it would pass the 10 MiB that
# the TypeScript SDK accepts.
_PAGE_BYTES = 8 * MIB
_PIECE_BYTES = MIB // 4


def pieces(
    session: Session,
    server: Server,
    offer: ServerDescription,
    kind: Kind,
    rename: Callable[[str], str] | None = None,
    renaming: object = None,
) -> list[bytes]:
    """A server's entries for this client. Equal `renaming` values must mean equal `rename`s."""
    listing, spec = offer.lists.get(kind), server.spec
    if listing is None:
        return []
    other_era = kind is TOOLS and offer.modern != session.modern
    hide_apps = kind is TOOLS and not session.shows_apps
    slot = (rename is not None, other_era, hide_apps)
    stamp = (renaming, spec.allow_tools, spec.deny_tools)

    def entries() -> Iterator[bytes]:
        for key, raw in listing.entries.items():
            if kind is TOOLS and not names.allows(spec, key):
                continue
            fields = members(raw)
            if hide_apps and _is_for_apps_only(fields):
                continue
            if other_era:
                if text_at(members_at(fields, "execution"), "taskSupport") == "required":
                    continue
                fields = translate.tool_in_other_era(fields, modern=session.modern)
            if rename is not None:
                fields[kind.key] = rename(key)
            yield encode(fields if other_era or rename else raw)

    cached = listing.derived.get(slot)
    if cached is None or cached[0] != stamp:
        cached = listing.derived[slot] = (
            stamp,
            list(map(b",".join, _group(entries(), _PIECE_BYTES))),
        )
    found: list[bytes] = cached[1]
    return found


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
    """Servers list these because we declared MCP Apps. A host without them would show the model."""
    return "_meta" in tool and load(members_at(tool, "_meta", "ui").get("visibility")) == ["app"]


def shows_apps(capabilities: Message) -> bool:
    extensions = capabilities.get("extensions")
    return isinstance(extensions, dict) and revisions.UI_EXTENSION in extensions
