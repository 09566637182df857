"""Parses a request's URL and its JSON-RPC body."""

from __future__ import annotations

import os
from functools import lru_cache
from urllib.parse import parse_qs, unquote, urlsplit

from attrs import frozen

from quasard.listeners.http.requests import Refusal
from quasard.wire import lines
from quasard.wire.codec import (
    BOM,
    Malformed,
    Message,
    elements,
    load,
    members,
    members_at,
    one_line,
)


@frozen
class Target:
    """What a request's URL selects: the metrics or a view, and the client's folder and name."""

    metrics: bool = False
    server: str | None = None
    folder: str | None = None
    agent: str = ""


@lru_cache(maxsize=64)
def target(raw: bytes) -> Target:
    """Raises a Refusal for anything but the listener's own paths."""
    try:
        url = urlsplit(raw.decode(errors="replace"))
    except ValueError:
        raise Refusal(400, "the request's target is not a URL") from None
    path = url.path.removesuffix("/")
    if path == "/metrics":
        return Target(metrics=True)
    if path != "/mcp" and not path.startswith("/mcp/"):
        raise Refusal(404, "there are /mcp, /mcp/NAME and /metrics")
    # A folder's name is more likely to hold a real + than a space that was written as one.
    query = {key: found[-1] for key, found in parse_qs(url.query.replace("+", "%2B")).items()}
    folder = query.get("cwd")
    if folder is not None and ("\0" in folder or not os.path.isabs(folder)):
        raise Refusal(400, "?cwd= must be an absolute path on the daemon's machine")
    return Target(
        server=unquote(path.removeprefix("/mcp")[1:]) or None,
        folder=folder and os.path.normpath(folder),
        agent=query.get("agent", ""),
    )


class Posted:
    """One well-formed JSON-RPC message."""

    def __init__(self, message: Message, json: bytes) -> None:
        self.message = message
        self.json = json
        self.method = method = load(message.get("method"))
        self.id = None  # Set for a request only.
        if type(method) is not str:
            if "method" in message or not ("result" in message or "error" in message):
                raise Refusal(400, "a message needs a method, a result or an error")
        elif "id" in message:
            self.id = message["id"]
            if type(load(self.id)) not in (str, int, float):
                raise Refusal(400, "id must be a string or a number")


def read(body: bytes) -> Posted | list[Posted]:
    """The message or the batch in a POST, with no line break left: servers read by lines."""
    body = body.removeprefix(BOM)
    try:
        try:
            message = members(body)
        except Malformed as error:
            return _batch(body, error)
        # Replace line breaks only after parsing. A raw break inside a string is an error, which a
        # space would hide.
        line = one_line(body)
        return Posted(message if line is body else members(line), line)
    except Malformed as error:
        fault = lines.unreadable(body, error, 0)
        raise Refusal(400, str(fault), fault.code) from None


def _batch(body: bytes, error: Malformed) -> list[Posted]:
    try:
        items = [one_line(bytes(item)) for item in elements(body)]
    except Malformed:
        items = []
    if not items:
        raise error
    return [Posted(members_at(item), item) for item in items]
