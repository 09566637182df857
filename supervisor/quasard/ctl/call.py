"""`call`: one tool call, made over the agent socket as any agent would make it."""

from __future__ import annotations

import json
import sys

from quasard import __version__
from quasard.ctl import arguments
from quasard.ctl.control import Session, ask, caller
from quasard.ctl.failure import FAILED, NOT_FOUND, USAGE, Failure, did_you_mean
from quasard.ctl.text import complain, one_line, paint, print_json, safe
from quasard.host.paths import Places, find_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_HANDSHAKE = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "quasarctl", "version": __version__},
}


def call(
    config: str | None, name: str, pairs: Sequence[str], args: str | None, *, as_json: bool
) -> int:
    texts = arguments.parse_pairs(pairs)
    given = (
        {} if args is None else arguments.parse_object(sys.stdin.read() if args == "-" else args)
    )
    places = Places(find_config(config)[0])
    tool = find_tool(places, name)
    given |= arguments.typed(texts, tool.get("inputSchema"))
    declared = arguments.properties(tool.get("inputSchema"))
    for key in texts.keys() - declared.keys():
        if hint := did_you_mean(key, declared.keys() - given.keys()):
            complain(f"the tool does not list an argument {key!r}.{hint}", "warning")

    result = _send(places, tool, given)
    if not isinstance(result, dict):
        raise Failure(f"server {tool['server']!r} gave no tool result, but {json.dumps(result)}")
    failed = result.get("isError") is True
    if as_json:
        print_json(result)
    elif text := safe(describe(result)):
        print(text.removesuffix("\n"), file=sys.stderr if failed else sys.stdout)
    return FAILED if failed else 0


def find_tool(places: Places, name: str) -> dict[str, Any]:
    with Session(places) as control:
        matches: list[dict[str, Any]] = control.ask("tools", match=name, **caller())["tools"]
        # A full name wins over some other server's tool that happens to be called the same.
        matches = [tool for tool in matches if tool["merged_name"] == name] or matches
        if len(matches) == 1:
            return matches[0]
        if matches:
            choices = ", ".join(tool["merged_name"] for tool in matches)
            raise Failure(f"several servers have a tool {name!r}. Name one of: {choices}", USAGE)
        listing = control.ask("tools", **caller())
    for server, reason in listing["unavailable"].items():
        if name.startswith(f"{server}__"):
            raise Failure(f"server {server!r} in {places.config} is not available: {reason}")
    spelling = "merged_name" if "__" in name else "name"
    hint = did_you_mean(name, (tool[spelling] for tool in listing["tools"]))
    message = f"no tool named {name!r} in {places.config}.{hint or ' See `quasarctl tools`.'}"
    if listing["unavailable"]:
        message += f"\nNot searched, as they are not running: {', '.join(listing['unavailable'])}"
    raise Failure(message, NOT_FOUND)


def _send(places: Places, tool: dict[str, Any], given: dict[str, Any]) -> object:
    attach = {"server": tool["server"], "casual": True, **caller(), **ask(places, "credential")}
    with Session(places, places.agent_socket) as agent:
        agent.client.notify("quasar/attach", attach)
        agent.ask("initialize", **_HANDSHAKE)
        agent.client.notify("notifications/initialized", {})
        meta = None
        if sys.stderr.isatty():
            agent.client.on_notification = _show_progress
            meta = {"progressToken": 1}
        return agent.ask("tools/call", name=tool["name"], arguments=given, _meta=meta)


def _show_progress(message: dict[str, Any]) -> None:
    if message.get("method") != "notifications/progress":
        return
    params = message["params"]
    done = "/".join(
        str(params[key]) for key in ("progress", "total") if params.get(key) is not None
    )
    line = one_line(f"[{done}] {params.get('message') or ''}")
    print(paint(line, "dim", sys.stderr), file=sys.stderr)


def describe(result: dict[str, Any]) -> str:
    """A result's text, with a note in place of each part that is not text."""
    content = result.get("content")
    if content and isinstance(content, list):
        return "\n".join(map(_describe_block, content))
    rest = result.get("structuredContent", content or None)
    return "" if rest is None else json.dumps(rest, indent=2, ensure_ascii=False)


def _describe_block(block: object) -> str:
    match block:
        case {"type": "text", "text": str(text)} | {"resource": {"text": str(text)}}:
            return text
        case {"type": "resource_link", "uri": uri}:
            return f"[link: {uri}]"
        case {"data": str(data), **about} | {"resource": {"blob": str(data), **about}}:
            size = len(data.rstrip("=")) * 3 // 4
            return f"[{about.get('mimeType', 'data')}, {size} bytes; --json has them]"
        case _:
            return json.dumps(block, ensure_ascii=False)
