"""Handles lines that are not one valid message."""

from __future__ import annotations

import re
from itertools import islice

from msgspec import Raw

from quasard.wire import codes
from quasard.wire.codec import Malformed, Message, TooDeep, load, members
from quasard.wire.envelope import Fault
from quasard.wire.framing import Framer, Oversize
from quasard.wire.link import upstream_id
from quasard.wire.skim import skim

_START = re.compile(rb'\{\s*"(?:jsonrpc|id|result|error|method)"')
_SERVER_REQUESTS = ("ping", "roots/list", "sampling/createMessage", "elicitation/create")


def salvage(line: bytes) -> tuple[bytes, Message] | None:
    """Split a server's `loading...{"jsonrpc":…}` into the junk and the message behind it."""
    for start in islice(_START.finditer(line, 1), 4):
        try:
            message = members(line[start.start() :])
            # A log line may end in an object that only happens to have an "id" and an "error".
            if "jsonrpc" not in message:
                return None
            # A server may log the requests that it receives. Those are not requests to us.
            if "id" in message and load(message.get("method", "ping")) not in _SERVER_REQUESTS:
                return None
        except Malformed:
            continue
        return line[: start.start()], message
    return None


def unreadable(line: bytes | Oversize, error: Malformed | None, limit: int) -> Fault:
    if isinstance(line, Oversize):
        text = f"a message of {line.size} bytes is over limits.messageBytes ({limit})"
        return Fault(codes.OVER_LIMIT, text)
    if isinstance(error, TooDeep):
        return Fault(codes.OVER_LIMIT, f"a message was refused: {error}")
    try:
        load(Raw(line))
    except Malformed:
        return Fault(codes.PARSE_ERROR, f"Parse error: {error}")
    return Fault(codes.INVALID_REQUEST, f"Invalid request: {error}")


def identify(line: bytes | Oversize) -> tuple[Raw | None, bool]:
    """The id of a line that cannot be parsed, if its ends show one, and whether it has a method."""
    head, tail = (line.head, line.tail) if isinstance(line, Oversize) else (line, line)
    identifier, method, _ = skim(head, tail)
    return None if identifier is None else Raw(identifier), method is not None


def request_ids(unread: bytes) -> frozenset[int]:
    """The ids of the complete requests in `unread`. A partial first line is skipped."""
    found = set()
    for line in Framer(len(unread)).feed(unread):
        try:
            message = members(line)
        except Malformed:
            continue
        if "method" in message and (identifier := upstream_id(message.get("id"))) is not None:
            found.add(identifier)
    return frozenset(found)
