"""Finds the entries in a parsed file."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from attrs import field, frozen

from quasard.config import values
from quasard.config.fields import Warn
from quasard.config.jsonc import repeats
from quasard.config.spec import EntryError
from quasard.config.values import fold, quoted

MAX_NAME_LENGTH = 128

Path = tuple[str | int, ...]

_LISTS = ("mcpServers", "servers", "context_servers", "mcp_servers")
_FOLDED_LISTS = {fold(name) for name in _LISTS}


@frozen
class Found:
    """One unvalidated entry, and where it is in the file."""

    name: str
    path: Path  # The keys and indexes that lead to it.
    raw: Any = field(repr=False)
    problem: str | None = None


def lists(document: dict[str, Any]) -> list[str]:
    """The top-level keys that hold servers."""
    return [key for key in document if fold(key) in _FOLDED_LISTS]


def entries(document: Any, warn: Warn) -> dict[str, Found]:
    """The entries by name, in the file's order. Raises EntryError if the outline is wrong."""
    if not isinstance(document, dict):
        raise EntryError('the file must be an object: {"mcpServers": {"name": {...}}}')
    values.refuse_repeats(document, "")
    keys = lists(document)
    _check_other_keys(document, keys, warn)
    result: dict[str, Found] = {}
    for key in keys:
        if key not in _LISTS:
            warn(f'{quoted(key)} is read as "mcpServers"; spell it so')
        for found in members(key, document[key]):
            if found.name in result:
                found = Found(found.name, found.path, found.raw, _TWICE)
            result[found.name] = found
    return result


def insertion_point(
    document: dict[str, Any], name: str, earlier: int = 0
) -> tuple[Path, dict[str, str]]:
    """The path for a new entry that follows `earlier` other new ones, and any fields it needs."""
    key = next(iter(lists(document)), "mcpServers")
    if isinstance(document.get(key), list):
        return (key, len(document[key]) + earlier), {"name": name}
    return (key, name), {}


def name_problem(name: str) -> str | None:
    if not name or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        return f"a name needs 1 to {MAX_NAME_LENGTH} visible characters; rename it"
    return None


_TWICE = "two entries have this name; rename or remove one"


def members(key: str, servers: Any) -> Iterator[Found]:
    """The entries of one object or list, which stands under `key`."""
    if isinstance(servers, dict):
        for name, raw in servers.items():
            if isinstance(raw, dict) or not values.is_comment(name):
                yield _found(name, (key, name), raw, _TWICE if name in repeats(servers) else None)
    elif isinstance(servers, list):
        for index, raw in enumerate(servers):
            if isinstance(raw, dict) and isinstance(raw.get("name"), str):
                yield _found(raw["name"], (key, index), raw, None)
            else:
                problem = 'an entry in a list must be an object with a "name"'
                yield _found(f"{key.strip()}[{index}]", (key, index), raw, problem)
    elif servers is not None:
        raise EntryError(f'{quoted(key)} must be an object: {{"name": {{"command": ...}}}}')


def _found(name: str, path: Path, raw: Any, problem: str | None) -> Found:
    name = name.strip()
    if bad_name := name_problem(name):
        return Found(quoted(name), path, raw, bad_name)
    if not isinstance(raw, dict):
        problem = problem or 'an entry must be an object: {"command": "npx", "args": [...]}'
    return Found(name, path, raw, problem)


def _check_other_keys(document: dict[str, Any], keys: list[str], warn: Warn) -> None:
    for key, value in document.items():
        if key in keys or key in ("quasar", "inputs") or values.is_comment(key):
            continue
        if isinstance(value, dict) and ("command" in value or "url" in value):
            problem = f'the server {quoted(key)} stands outside "mcpServers"; move it inside'
        elif meant := values.nearest(key, ("mcpServers", "servers", "quasar")):
            raise EntryError(f'{quoted(key)} is not a top-level key; did you mean "{meant}"?')
        elif key in ("backoff", "limits", "http"):
            problem = f'"{key}" is ignored here; move it inside "quasar"'
        else:
            problem = f'{quoted(key)} is not a top-level key; servers go in "mcpServers"'
        # Without a server list this is an error: going on would stop every server over a typo.
        if not keys:
            raise EntryError(problem)
        warn(problem)
