"""The one MCP server behind every entrant, as lean as Python allows so that it is not measured.

Run as `server.py [tag=TEXT] [tools=N] [era=modern]`.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from typing import Any

from msgspec import Raw
from msgspec.json import decode, encode

MODERN = "2026-07-28"
RESOURCE = "bench://page"
RESOURCE_BYTES = 37_000
_LINE = '    if (name == "quasar") { return lookup(table, name, 42); }\t// as a source file has\n'
_INFO = {"name": "bench", "version": "1"}
_CAPABILITIES: Any = {"tools": {}, "resources": {}, "logging": {}}
_CACHING = {"ttlMs": 0, "cacheScope": "private"}
_TOOLS = {
    "echo": {"text": "string"},
    "produce": {"size": "integer"},
    "consume": {"text": "string"},
    "identify": {},
    "count": {"steps": "integer"},
    "flood": {"kind": "string", "seconds": "number"},
}
OWN_TOOLS = len(_TOOLS)


@functools.cache
def filler(size: int) -> str:
    """Text with the quotes and line ends that JSON must escape."""
    return (_LINE * (size // len(_LINE) + 1))[:size]


@functools.cache
def _encoded_filler(size: int) -> Raw:
    return Raw(encode(filler(size)))


class Server:
    """Owns the benchmark server's tag, protocol era and tool list."""

    def __init__(self, tag: str = "", tools: str = "0", era: str = "legacy") -> None:
        self._tag = tag
        self._modern = era == "modern"
        spare = {"path": "string", "limit": "integer", "recursive": "boolean"}
        self._tools = _TOOLS | {f"spare_{n}": spare for n in range(OWN_TOOLS, int(tools))}

    def serve(self) -> None:
        pieces: list[bytes] = []
        while chunk := os.read(0, 65536):
            *lines, rest = chunk.split(b"\n")
            if lines:
                lines[0] = b"".join([*pieces, lines[0]])
                pieces.clear()
                _write(1, b"".join([self._reply(decode(line)) for line in lines]))
            pieces.append(rest)

    def _reply(self, request: dict[str, Any]) -> bytes:
        if "id" not in request or "method" not in request:
            return b""
        result = self._result(request["method"], request.get("params") or {})
        if result is None:
            return _line(id=request["id"], error={"code": -32601, "message": "no such method"})
        if self._modern:
            result["resultType"] = "complete"
            result["_meta"] = {"io.modelcontextprotocol/serverInfo": _INFO}
            if "content" not in result:
                result |= _CACHING
        return _line(id=request["id"], result=result)

    def _result(self, method: str, params: dict[str, Any]) -> dict[str, Any] | None:
        match method:
            case "tools/call":
                return {"content": [{"type": "text", "text": self._call(params)}]}
            case "initialize" if not self._modern:
                revision = min(params["protocolVersion"], "2025-11-25")
                return {
                    "protocolVersion": revision,
                    "capabilities": _CAPABILITIES,
                    "serverInfo": _INFO,
                }
            case "server/discover" if self._modern:
                return {"supportedVersions": [MODERN], "capabilities": _CAPABILITIES}
            case "ping" | "logging/setLevel" if not self._modern:
                return {}
            case "tools/list":
                return {"tools": [_describe(*tool) for tool in self._tools.items()]}
            case "resources/list":
                return {"resources": [{"uri": RESOURCE, "name": "page"}]}
            case "resources/templates/list":
                return {"resourceTemplates": []}
            case "resources/read":
                return {"contents": [{"uri": RESOURCE, "text": _encoded_filler(RESOURCE_BYTES)}]}
        return None

    def _call(self, params: dict[str, Any]) -> str | Raw:
        arguments = params.get("arguments") or {}
        match params["name"]:
            case "echo":
                return str(arguments["text"])
            case "produce":
                return _encoded_filler(arguments["size"])
            case "consume":
                text = arguments["text"]
                return str(len(text)) if text == filler(len(text)) else "damaged"
            case "identify":
                return f"{os.getpid()} {self._tag}"
            case "count":
                _count(params["_meta"]["progressToken"], arguments["steps"])
            case "flood":
                _flood(arguments["kind"], arguments["seconds"])
        return "done"


def _describe(name: str, fields: dict[str, str]) -> dict[str, Any]:
    properties = {
        field: {"type": kind, "description": f"The {field} to use."}
        for field, kind in fields.items()
    }
    return {
        "name": name,
        "description": f"Runs {name}. " + "A real tool explains itself at about this length. " * 4,
        "inputSchema": {"type": "object", "properties": properties},
        "annotations": {"readOnlyHint": True},  # It keeps no state, so Quasar may share it.
    }


def _count(token: object, steps: int) -> None:
    for step in range(steps):
        params = {"progressToken": token, "progress": step, "total": steps}
        _write(1, _line(method="notifications/progress", params=params))


def _flood(kind: str, seconds: float) -> None:
    line = _LINE.encode()
    if kind == "notifications":
        line = _line(method="notifications/message", params={"level": "info", "data": _LINE})
    block, end = line * 500, time.monotonic() + seconds
    while time.monotonic() < end:
        _write(2 if kind == "stderr" else 1, block)


def _line(**fields: object) -> bytes:
    return encode({"jsonrpc": "2.0", **fields}) + b"\n"


def _write(fd: int, data: bytes) -> None:
    while data:  # A blocking write takes it all, unless a signal comes.
        data = data[os.write(fd, data) :]


if __name__ == "__main__":
    Server(**dict(argument.split("=") for argument in sys.argv[1:])).serve()
