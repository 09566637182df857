"""The headers in which a modern HTTP request repeats parts of its body, for proxies to route by.

`for_request` writes them and the two `check_` functions read them. Names are in lower case.
A `tool` is a tool's entry as its server listed it, or None if that is not known.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from quasard.wire import codes, revisions
from quasard.wire.codec import Message, encode, load, members_at, text_at
from quasard.wire.envelope import Fault

SESSION: Final = "mcp-session-id"
VERSION: Final = "mcp-protocol-version"
METHOD: Final = "mcp-method"
NAME: Final = "mcp-name"
PARAM: Final = "mcp-param-"

_ANNOTATION = "x-mcp-header"
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_OPENS, _CLOSES = "=?base64?", "?="
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_WHOLE_NUMBER = re.compile(r"(-?)0*(\d+?)(?:\.0+)?", re.ASCII)
# Keywords that hold instances, in which "x-mcp-header" would be a mere key.
_DATA = frozenset({"const", "default", "enum", "examples"})
_BY_NAME = frozenset({"$defs", "definitions", "dependentSchemas", "patternProperties"})

Path = tuple[str, ...]


class BadAnnotation(ValueError):
    """A tool's `x-mcp-header` breaks the rules, so an HTTP client must leave the tool out."""


def wrap(text: str) -> str:
    """`text` in a form that a header carries unchanged."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text):
        return text
    return _OPENS + base64.b64encode(text.encode(errors="surrogatepass")).decode() + _CLOSES


def unwrap(value: str) -> str | None:
    """What a header's value stands for; None if it is malformed."""
    if not _is_wrapped(value):
        return value if value.isascii() and value.replace("\t", " ").isprintable() else None
    try:
        data = base64.b64decode(value[len(_OPENS) : -len(_CLOSES)], validate=True)
        return data.decode(errors="surrogatepass")
    except ValueError:
        return None


def mirrored(tool: Message | None) -> dict[str, Path]:
    """Each `Mcp-Param-` header of a tool, and where its argument is. Raises BadAnnotation."""
    schema = None if tool is None else tool.get("inputSchema")
    if b"mcp-header" not in encode(schema):  # Spares nearly every tool the parsing.
        return {}
    found: dict[str, Path] = {}
    for path, annotated in _annotated(load(schema)):
        token = annotated[_ANNOTATION]
        if not path:
            raise BadAnnotation(f"{_ANNOTATION} is not on a property reached through properties")
        where = f"{_ANNOTATION} of {'.'.join(path)[:200]!r}"
        if not (isinstance(token, str) and _TOKEN.fullmatch(token)):
            raise BadAnnotation(f"{where} is not a header name")
        if annotated.get("type") not in ("string", "integer", "boolean"):
            raise BadAnnotation(f"{where} is not on a string, an integer or a boolean")
        if found.setdefault(PARAM + token.lower(), path) != path:
            raise BadAnnotation(f"{where} is another property's too")
    return found


def for_request(method: str, params: Message, tool: Message | None = None) -> dict[str, str]:
    """The headers to send with a modern request or notification."""
    version = text_at(members_at(params, "_meta"), revisions.VERSION_KEY) or revisions.MODERN
    found = {VERSION: wrap(version), METHOD: wrap(method)}
    if (name := _name(method, params)) is not None:
        found[NAME] = wrap(name)
    for header, argument in _arguments(params, tool if method == "tools/call" else None):
        if (text := _as_text(argument)) is not None:
            found[header] = wrap(text)
    return found


def check_request(given: Mapping[str, str], method: str, params: Message, version: str) -> None:
    """Raise a Fault unless the version, the method and the name are those of the body."""
    _expect(given, VERSION, version)
    _expect(given, METHOD, method)
    if (name := _name(method, params)) is not None:
        _expect(given, NAME, name)


def check_arguments(given: Mapping[str, str], params: Message, tool: Message | None) -> None:
    """Raise a Fault unless each argument of a `tools/call` that `tool` marks has its header."""
    for header, argument in _arguments(params, tool):
        text = _as_text(argument)
        if text is None:
            if header in given:
                raise Fault(codes.HEADER_MISMATCH, f"the body has no value for the header {header}")
            continue
        number = type(argument) in (int, float) and _WHOLE_NUMBER.fullmatch(given.get(header, ""))
        if not (number and number[1] + number[2] == text):  # 42.0 is 42.
            _expect(given, header, text)


def _expect(given: Mapping[str, str], header: str, text: str) -> None:
    value = given.get(header)
    if value is None:
        raise Fault(codes.HEADER_MISMATCH, f"the header {header} is missing")
    if unwrap(value) != text:
        raise Fault(codes.HEADER_MISMATCH, f"the header {header} does not match the body")


def _is_wrapped(value: str) -> bool:
    return value.startswith(_OPENS) and value.endswith(_CLOSES, len(_OPENS))


def _name(method: str, params: Message) -> str | None:
    return text_at(params, _NAMED_BY[method]) if method in _NAMED_BY else None


def _arguments(params: Message, tool: Message | None) -> Iterator[tuple[str, Any]]:
    try:
        wanted = mirrored(tool)
    except BadAnnotation:
        return
    for header, (*parents, last) in wanted.items():
        yield header, load(members_at(params, "arguments", *parents).get(last))


def _as_text(argument: Any) -> str | None:
    if isinstance(argument, bool):
        return "true" if argument else "false"
    if isinstance(argument, float) and argument.is_integer():
        return str(int(argument))
    return str(argument) if isinstance(argument, str | int | float) else None


def _annotated(root: Any) -> Iterator[tuple[Path | None, dict[str, Any]]]:
    """Each annotated schema, with its path if `properties` alone leads to it."""
    pending: list[tuple[Path | None, Any]] = [((), root)]
    while pending:
        path, schema = pending.pop()
        if isinstance(schema, list):
            pending += ((None, item) for item in schema)
        for keyword, value in schema.items() if isinstance(schema, dict) else ():
            if keyword == _ANNOTATION:
                yield path, schema
            elif keyword == "properties" and isinstance(value, dict):
                pending += ((None if path is None else (*path, k), v) for k, v in value.items())
            elif keyword in _BY_NAME and isinstance(value, dict):
                pending.append((None, list(value.values())))
            elif keyword not in _DATA:
                pending.append((None, value))
