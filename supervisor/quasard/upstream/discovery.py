"""Reads a server's lists, every page of each."""

from __future__ import annotations

import math
from typing import Any

import trio

from quasard.upstream.handshake import Reply
from quasard.upstream.ports import StartError
from quasard.wire import codes, envelope
from quasard.wire.codec import NULL, Malformed, Message, elements, members_at, text_at
from quasard.wire.description import TOOLS, Kind, Listing, ServerDescription
from quasard.wire.link import Link

_MOST_PAGES = 10_000
# A server is useful without these lists, and some never answer for one that they declare.
_OPTIONAL_SECONDS = 10


async def read_list(
    link: Link, description: ServerDescription, kind: Kind, most_bytes: int
) -> Listing | None:
    """None if the server has no such list, or will not give it."""
    declared = description.declares(kind.capability)
    # Hand-written servers often have tools and declare nothing.
    if not declared and (kind is not TOOLS or description.capabilities):
        return None
    essential = declared and kind is TOOLS
    with trio.move_on_after(math.inf if essential else _OPTIONAL_SECONDS):
        try:
            return await _read_pages(link, kind, most_bytes)
        except StartError:
            if essential:
                raise
    return None


async def _read_pages(link: Link, kind: Kind, most_bytes: int) -> Listing | None:
    items: list[Any] = []
    cursors: set[str | None] = {None}
    params: Message = {}
    extra: Message | None = None
    size = 0
    while True:
        request = Reply(link, kind.method, params)
        try:
            reply = await request.wait()
        finally:
            link.forget(request.id)
        if envelope.error_code(reply) == codes.METHOD_NOT_FOUND:
            return None
        if "error" in reply:
            raise StartError(f"refused {kind.method}: {envelope.error_text(reply)}")
        result = members_at(reply, "result")
        try:
            page = result.pop(kind.member, NULL)
            items += [] if page == NULL else elements(page)  # Go writes an empty list as null.
        except Malformed as error:
            raise StartError(f"answered {kind.method} with no list: {error}") from None
        size += len(reply["result"])
        if size > most_bytes or len(cursors) > _MOST_PAGES:
            limits = f"{_MOST_PAGES} pages or limits.messageBytes ({most_bytes})"
            raise StartError(f"answered {kind.method} with more than {limits}")
        cursor = text_at(result, "nextCursor")
        result.pop("nextCursor", None)
        if extra is None:
            extra = {key: value.copy() for key, value in result.items()}
        if cursor in cursors:  # The end, or a server that repeats its cursors.
            return Listing.of(kind, items, extra)
        cursors.add(cursor)
        params = {"cursor": cursor}
