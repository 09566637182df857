"""Parses JSON one level at a time, so that payloads are forwarded as their original bytes.

msgspec refuses lone surrogate escapes and NaN, which real servers write and real clients accept, so
each direction has a slow path through the standard library for those alone.
"""

from __future__ import annotations

import json
import re
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

# A JSON object whose values are either `Raw` (untouched) or plain Python (composed here).
Message: TypeAlias = dict[str, Any]

NULL = Raw(b"null")
BOM = b"\xef\xbb\xbf"

_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode
_decode_elements = msgspec.json.Decoder(list[Raw]).decode
_decode = msgspec.json.Decoder().decode
_encoder = msgspec.json.Encoder()
_scan = json.JSONDecoder(parse_int=len).raw_decode
_BREAKS_TO_SPACES = bytes.maketrans(b"\r\n", b"  ")
_SPACE = re.compile(r"[ \t\r\n]*")


class Malformed(ValueError):
    """Not JSON, or not the JSON type that was asked for."""


class TooDeep(Malformed):
    """JSON that is nested more deeply than the parser allows."""

    def __init__(self) -> None:
        super().__init__("it is nested too deeply; the limit is at least 900 levels")


def members(value: Any) -> Message:
    """An object's members, unparsed. A dict is returned as it is."""
    if type(value) is dict:
        return value
    try:
        return _decode_members(value)
    except (msgspec.ValidationError, TypeError):
        raise Malformed("expected a JSON object") from None
    except RecursionError:
        raise TooDeep from None
    except ValueError:
        return dict(_split(bytes(value), "{}"))


def elements(value: Any) -> list[Any]:
    """An array's elements, unparsed. A list is returned as it is."""
    if type(value) is list:
        return value
    try:
        return _decode_elements(value)
    except (msgspec.ValidationError, TypeError):
        raise Malformed("expected a JSON array") from None
    except RecursionError:
        raise TooDeep from None
    except ValueError:
        return [item for _, item in _split(bytes(value), "[]")]


def load(value: Any) -> Any:
    """The Python value of a `Raw`. Anything else is returned as it is."""
    if type(value) is not Raw:
        return value
    try:
        try:
            return _decode(value)
        except ValueError:
            return json.loads(str(value, "utf-8", "replace"), parse_int=_integer)
    except RecursionError:
        raise TooDeep from None
    except ValueError as error:
        raise Malformed(str(error)) from None


def members_at(value: Any, *path: str) -> Message:
    """The object found by following `path`, or an empty one if there is none."""
    try:
        for key in path:
            value = members(value).get(key)
        return members(value)
    except Malformed:
        return {}


def text_at(parent: Message, key: str) -> str | None:
    value = load(parent.get(key))
    return value if type(value) is str else None


def encode(value: Any) -> bytes:
    try:
        return _encoder.encode(value)
    except UnicodeEncodeError:
        return _encode_escaped(value)


def encode_line(value: Any) -> bytes:
    try:
        return _encoder.encode_lines((value,))
    except UnicodeEncodeError:
        return _encode_escaped(value) + b"\n"


def one_line(data: bytes) -> bytes:
    """JSON text with spaces for its line breaks; the same object if it has none.

    Valid JSON has line breaks only between tokens, so its meaning does not change.
    """
    return data.translate(_BREAKS_TO_SPACES) if b"\n" in data or b"\r" in data else data


def canonical(value: Any) -> str:
    """Equal text for equal plain values."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _integer(digits: str) -> int | float:
    """Python refuses thousands of digits as an int, but they are good JSON."""
    return int(digits) if len(digits) < 640 else float(digits)


def _encode_escaped(value: Any) -> bytes:
    if isinstance(value, Raw):
        return bytes(value)
    if isinstance(value, dict):
        pairs = (_encode_escaped(key) + b":" + encode(item) for key, item in value.items())
        return b"{%s}" % b",".join(pairs)
    if isinstance(value, list | tuple):
        return b"[%s]" % b",".join(map(encode, value))
    return json.dumps(value).encode()


def _split(data: bytes, brackets: str) -> list[tuple[str, Raw]]:
    # Latin-1 maps each byte to one character, so offsets in the text are offsets in the data.
    text = data.decode("latin-1")

    def past(at: int, expected: str = "") -> int:
        if not text.startswith(expected, at):
            raise json.JSONDecodeError(f"Expecting '{expected}'", text, at)
        space = _SPACE.match(text, at + len(expected))
        return space.end() if space else at

    found: list[tuple[str, Raw]] = []
    try:
        at = past(past(0), brackets[0])
        while not text.startswith(brackets[1], at):
            if found:
                at = past(at, ",")
            key = ""
            if brackets == "{}":
                past(at, '"')
                end = _scan(text, at)[1]
                key, at = load(Raw(data[at:end])), past(past(end), ":")
            end = _scan(text, at)[1]
            found.append((key, Raw(data[at:end])))
            at = past(end)
        if past(at, brackets[1]) != len(text):
            raise json.JSONDecodeError("Extra data", text, at + 1)
    except RecursionError:
        raise TooDeep from None
    except json.JSONDecodeError as error:
        raise Malformed(f"{error.msg.removesuffix(' at')} at byte {error.pos}") from None
    return found
