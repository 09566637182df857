"""From `key=value` words to a tool's arguments, typed by the tool's own schema. No I/O."""

from __future__ import annotations

import json

from quasard.ctl.failure import USAGE, Failure, did_you_mean

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WRONG_TYPE = object()


def parse_object(text: str) -> dict[str, Any]:
    """The value of --args."""
    try:
        value = _loads(text)
    except ValueError as error:
        raise Failure(f"--args is not JSON: {error}", USAGE) from None
    if not isinstance(value, dict):
        raise Failure('--args must be a JSON object, such as {"a": 1}', USAGE)
    return value


def parse_pairs(pairs: Sequence[str]) -> dict[str, list[str]]:
    """The values given for each key, still as text."""
    texts: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise Failure(f"{pair!r} is not of the form key=value", USAGE)
        texts.setdefault(key, []).append(text)
    return texts


def properties(schema: object) -> dict[str, Any]:
    """The arguments that a tool declares. Servers send all kinds of things as a schema."""
    found: dict[str, Any] = {}
    for branch in _branches(schema, schema):
        if isinstance(branch.get("properties"), dict):
            found |= branch["properties"]
    return found


def typed(texts: dict[str, list[str]], schema: object) -> dict[str, Any]:
    declared = properties(schema)
    others = None
    if isinstance(schema, dict) and "patternProperties" not in schema:
        others = schema.get("additionalProperties")
    arguments = {}
    for key, values in texts.items():
        if key not in declared and others is False:
            hint = did_you_mean(key, declared) or f" It takes: {', '.join(declared) or 'none'}."
            raise Failure(f"the tool has no argument {key!r}.{hint}", USAGE)
        arguments[key] = _argument(
            key, values, _branches(declared.get(key, others), schema), schema
        )
    return arguments


def _argument(key: str, texts: list[str], branches: list[dict[str, Any]], root: object) -> Any:
    types = _types(branches)
    if len(texts) == 1:
        value = _value(texts[0], types)
        if value is not _WRONG_TYPE:
            return value
        if "array" in types and texts[0].startswith("[") and texts[0].endswith("]"):
            raise Failure(f"{key} is not a JSON array; quote it, or repeat {key}=…", USAGE)
    elif types and "array" not in types:
        raise Failure(f"{key} is given {len(texts)} times, but takes one value", USAGE)
    elements = [inner for branch in branches for inner in _branches(branch.get("items"), root)]
    if not types or "array" in types:
        types = _types(elements)
    values = [_value(text, types) for text in texts]
    if _WRONG_TYPE in values:
        wrong = texts[values.index(_WRONG_TYPE)]
        raise Failure(f"{key} must be of type {' or '.join(sorted(types))}, not {wrong!r}", USAGE)
    return values


def _value(text: str, types: set[str]) -> Any:
    """The text as one of the types, where no type means any. A string is taken as it stands."""
    if types and types <= {"string", "null"} and "string" in types:
        return text
    try:
        value = _loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        value = _number(text) if types & {"integer", "number"} and "string" not in types else None
        if value is None:
            return text if not types or "string" in types else _WRONG_TYPE
    kind = _TYPE_NAMES[type(value)]
    if kind != "string" and (
        not types or kind in types or (kind == "integer" and "number" in types)
    ):
        return value
    if kind == "number" and "integer" in types and value.is_integer():
        return int(value)
    return text if not types or "string" in types else _WRONG_TYPE


def _number(text: str) -> float | None:
    """A number as people type it and JSON does not: +1, 007, .5."""
    for parse in (int, _finite):
        try:
            return parse(text)
        except ValueError:
            continue
    return None


def _types(branches: list[dict[str, Any]]) -> set[str]:
    types = set()
    for branch in branches:
        named = branch.get("type")
        types |= {n for n in (named if isinstance(named, list) else [named]) if isinstance(n, str)}
        listed = [branch["const"]] if "const" in branch else branch.get("enum")
        if named is None and isinstance(listed, list):
            types |= {_TYPE_NAMES[type(value)] for value in listed}
    return types


def _branches(schema: object, root: object) -> list[dict[str, Any]]:
    """A schema and every schema that it refers to or combines, each once, even in a cycle."""
    found: dict[int, dict[str, Any]] = {}
    pending = [schema]
    while pending:
        branch = pending.pop()
        if not isinstance(branch, dict) or id(branch) in found:
            continue
        found[id(branch)] = branch
        for word in ("anyOf", "oneOf", "allOf"):
            if isinstance(branch.get(word), list):
                pending += branch[word]
        reference = branch.get("$ref")
        if isinstance(reference, str) and reference.startswith("#/"):
            target = root
            for step in reference[2:].split("/"):
                target = target.get(step) if isinstance(target, dict) else None
            pending.append(target)
    return list(found.values())


def _finite(text: str) -> float:
    number = float(text)
    if number - number != 0:
        raise ValueError(f"{text} is not a finite number")
    return number


def _loads(text: str) -> Any:
    try:
        return json.loads(text, parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
