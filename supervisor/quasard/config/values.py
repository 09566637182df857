"""Readers for single values and for the names of fields.

A reader takes a value and the place to name in an error. Errors never quote a value.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

from quasard.config.jsonc import FloatLiteral, repeats
from quasard.config.spec import EntryError

Reader = Callable[[Any, str], Any]

_UNPASSABLE = re.compile("[\0\ud800-\udfff]")
_SEPARATORS = re.compile(r"[\s_-]+")
_YEAR_SECONDS = 365 * 24 * 3600


def quoted(name: str) -> str:
    """A name from the file, shortened and with control characters escaped."""
    return json.dumps(name[:80], ensure_ascii=not name.isprintable())


def fold(name: str) -> str:
    """A name in lower case, without spaces, dashes and underscores."""
    return _SEPARATORS.sub("", name).lower()


def is_comment(key: str) -> bool:
    return key.startswith(("_", "//", "#", "$")) or key.lower() in ("comment", "comments")


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The known name of which `name` is probably a misspelling."""
    from difflib import get_close_matches

    folded, wanted = {fold(each): each for each in known}, fold(name[:80])
    close = get_close_matches(wanted, folded, 1, 0.75) or [
        each for each in folded if sorted(each) == sorted(wanted)
    ]
    return folded[close[0]] if close else None


def refuse_repeats(value: object, where: str) -> None:
    for key in repeats(value):
        raise EntryError(f"{where}{quoted(key)} stands twice; keep one")


def text(value: Any, where: str) -> str:
    if isinstance(value, str):
        if _UNPASSABLE.search(value):
            raise EntryError(f"{where}: holds a NUL or half of a character; remove it")
        return value
    if isinstance(value, FloatLiteral):
        return value.text
    if isinstance(value, int):
        return json.dumps(value)
    raise EntryError(f"{where}: must be a string")


def word(value: Any, where: str) -> str:
    """A path, a URL or a glob. Spaces around it are taken as a mistake, and stripped."""
    if not isinstance(value, str) or not value.strip():
        raise EntryError(f"{where}: must be a string that is not empty")
    return text(value, where).strip()


def texts(value: Any, where: str) -> list[str]:
    if not isinstance(value, list):
        raise EntryError(f'{where}: must be a list with one string for each word: ["-y", "name"]')
    return [text(item, f"{where}[{index}]") for index, item in enumerate(value)]


def words(value: Any, where: str) -> list[str]:
    # "a,b" as one name would match nothing, which in a deny list lets both through.
    if isinstance(value, str) and "," not in value:
        return [word(value, where)]
    if not isinstance(value, list):
        raise EntryError(f'{where}: must be a list of strings: ["first", "second"]')
    return [word(item, f"{where}[{index}]") for index, item in enumerate(value)]


def flag(value: Any, where: str) -> bool:
    spelled = str(value).strip().lower() if isinstance(value, str | int) else None
    if spelled not in ("true", "false", "1", "0"):
        raise EntryError(f"{where}: must be true or false")
    return spelled in ("true", "1")


def _number(value: Any) -> float:
    try:
        return float(value) if not isinstance(value, bool) else 0
    except (TypeError, ValueError, OverflowError):
        return 0


def seconds(value: Any, where: str) -> float:
    number = _number(value)
    if not 0 < number <= _YEAR_SECONDS:
        raise EntryError(f"{where}: must be a number of seconds above 0, and at most a year")
    return number


def count(value: Any, where: str) -> int:
    number = _number(value)
    if not 1 <= number < 2**53 or number != int(number):
        raise EntryError(f"{where}: must be a whole number above 0")
    return int(number)


def choice(*options: str, **aliases: str) -> Reader:
    known = {fold(option): option for option in options} | aliases

    def read(value: Any, where: str) -> str:
        if isinstance(value, str) and fold(value) in known:
            return known[fold(value)]
        guess = nearest(value, options) if isinstance(value, str) else None
        hint = f'; did you mean "{guess}"?' if guess else ""
        raise EntryError(f"{where}: must be one of {', '.join(options)}{hint}")

    return read


def table(name_pattern: str, *, nullable: bool = False) -> Reader:
    """A reader for an object of names and strings."""
    valid = re.compile(name_pattern).fullmatch

    def read(value: Any, where: str) -> dict[str, str | None]:
        if not isinstance(value, dict):
            raise EntryError(f'{where}: must be an object: {{"NAME": "value"}}')
        refuse_repeats(value, f"{where}: ")
        result: dict[str, str | None] = {}
        for position, (key, item) in enumerate(value.items(), 1):
            name = key.strip()
            # The name is left out of the error: a common mistake is to write NAME=secret as the
            # name.
            if not valid(name) or not name.isprintable():
                raise EntryError(
                    f'{where}: name number {position} is not valid; write {{"NAME": "value"}}'
                )
            if name in result:
                raise EntryError(f"{where}: {quoted(name)} stands twice; keep one")
            result[name] = None if item is None and nullable else text(item, f"{where}.{name}")
        return result

    return read
