"""Learns from `tools/list` which arguments a modern server wants repeated in HTTP headers."""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Raw

from quasard.wire import headers
from quasard.wire.codec import Malformed, Message, elements, encode, members_at, text_at


class ParamHeaders:
    """Owns the definitions of one server's tools that have `x-mcp-header` annotations."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._tools: dict[str | None, Message] = {}  # Only the annotated tools.
        self._left_out: set[str | None] = set()

    def headers_for(self, method: str, params: Message) -> dict[str, str]:
        tool = self._tools.get(text_at(params, "name")) if self._tools else None
        return headers.for_request(method, params, tool)

    def filter_tools(self, reply: Message) -> Message:
        """A page of `tools/list`, without the tools whose annotations are invalid."""
        result = members_at(reply, "result")
        try:
            kept = list(filter(self._register_tool, elements(result.get("tools"))))
        except Malformed:
            return reply
        return reply | {"result": Raw(encode(result | {"tools": kept}))}

    def _register_tool(self, entry: object) -> bool:
        tool = members_at(encode(entry))  # A copy, which does not hold the whole page in memory.
        name = text_at(tool, "name")
        self._tools.pop(name, None)
        try:
            if headers.mirrored(tool):
                self._tools[name] = tool
        except (headers.BadAnnotation, Malformed) as error:
            if name not in self._left_out:
                self._left_out.add(name)
                self._warn(f"lists the tool {name!r:.200}, which is left out: {error}")
            return False
        return True
