"""JSON with comments and trailing commas. Both become spaces, so that positions stay exact."""

from __future__ import annotations

import codecs
import json
import re
from collections import Counter
from typing import Any

MAX_DEPTH = 64
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

# The closing quote and `*/` are optional in these patterns. Otherwise a missing one would make the
# regex rescan the text for every opening.
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?'
_UNICODE_SPACES = "\ufeff\u00a0\u2000-\u200b\u202f\u3000"  # Common in text pasted from web pages.
_COMMENT = re.compile(
    rf'((?:[^"/{_UNICODE_SPACES}]++|{_STRING}|/(?![/*])|/\*(?:(?!\*/)[\s\S])*+\Z)*+)'
    rf"(//[^\r\n]*+|/\*[\s\S]*?\*/|[{_UNICODE_SPACES}]++|\Z)"
)
# A comma straight after an opening bracket is not a trailing comma, and stays an error.
_TRAILING_COMMA = re.compile(
    rf'((?:[^",{{\[]++|{_STRING}|[{{\[](?:\s*+,)?|,(?!\s*+[}}\]]))*+)(,|\Z)'
)
_VISIBLE = re.compile(r"[^\r\n]")


class Unparsable(ValueError):
    """A syntax error. The text gives the line and the fix, but no content, which may be secret."""


class FloatLiteral(float):
    """A number that remembers its spelling: as an argument, 3.10 is not 3.1."""

    text: str

    def __init__(self, text: str) -> None:
        self.text = text


class ObjectWithRepeats(dict[str, Any]):
    """An object with duplicate keys. `repeats` tells for each whether its values agree."""

    repeats: dict[str, bool]


def repeats(value: object) -> dict[str, bool]:
    return value.repeats if isinstance(value, ObjectWithRepeats) else {}


def decode(data: bytes) -> tuple[str, str]:
    """The text, with its BOM if any, and the encoding that gives the same bytes back."""
    encoding = json.detect_encoding(data).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):
        encoding += "-le" if data.startswith(codecs.BOM_LE) else "-be"
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unparsable(f"line {line}: not {encoding.upper()} text; save it as UTF-8") from None


def blanked(text: str) -> tuple[str, str]:
    """The text with spaces for its comments, and then for its trailing commas too."""
    code = _COMMENT.sub(_blank, text)
    return code, _TRAILING_COMMA.sub(_blank, code)


def parse(text: str) -> Any:
    try:
        try:
            value = _DECODER.decode(text)
        except json.JSONDecodeError:
            value = _DECODER.decode(blanked(text)[1])
    except json.JSONDecodeError as error:
        raise Unparsable(_explain(error)) from None
    except RecursionError:
        raise Unparsable(_TOO_DEEP) from None
    except ValueError:
        raise Unparsable("a number has thousands of digits; put it in quotes") from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
        if not level:
            return value
    raise Unparsable(_TOO_DEEP)


def _blank(match: re.Match[str]) -> str:
    return match[1] + _VISIBLE.sub(" ", match[2])


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) == len(pairs):
        return result
    repeating = ObjectWithRepeats(result)
    counts = Counter(key for key, _ in pairs)
    differing = {key for key, value in pairs if counts[key] > 1 and value != result[key]}
    repeating.repeats = {key: key not in differing for key in result if counts[key] > 1}
    return repeating


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=FloatLiteral)


def _explain(error: json.JSONDecodeError) -> str:
    text, message = error.doc, error.msg
    rest = text[error.pos :].strip()
    if not text.strip():
        return "the file is empty"
    if not rest or message.startswith("Unterminated"):
        fix = "the file ends too early; it is half written, or a closing bracket is missing"
    elif message.startswith("Invalid \\"):
        fix = r"a lone backslash; double it, as in C:\\Users, or use /"
    elif message.startswith("Invalid control"):
        fix = r"a line break or tab inside a string; close the quote, or write \n or \t"
    elif rest.startswith("```"):
        fix = "a Markdown fence came along; remove the lines with ```"
    elif rest[0] in "'`“”‘’„":
        fix = 'strings need straight double quotes (")'
    elif rest.startswith("/*"):
        fix = "this comment is never closed; add */"
    elif rest[0] == "#":
        fix = "comments start with //"
    elif message.startswith("Extra data"):
        fix = "text after the end; the whole file must be one { ... }"
    elif message.startswith("Expecting ','"):
        fix = "expected a comma or a closing bracket before this"
    elif message.startswith("Expecting ':'"):
        fix = "expected a colon after the name"
    elif message.startswith("Expecting property"):
        fix = "expected a name in double quotes"
    else:
        fix = "expected a value; put text in double quotes, and true or false in lower case"
    before = text[: error.pos].replace("\r\n", "\n").replace("\r", "\n")
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    return f"line {line}, column {column}: {fix}"
