"""Converts an entry in any client's spelling to our own fields. Variables are not expanded."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from quasard.config import values
from quasard.config.spec import EntryError
from quasard.config.values import Reader, fold, quoted

Entry = dict[str, Any]
Warn = Callable[[str], None]


def _command(value: Any, where: str) -> list[str]:
    if not isinstance(value, list) or not value:
        return [values.word(value, where)]
    return [values.word(value[0], f"{where}[0]"), *values.texts(value, where)[1:]]


_env = values.table(r"[^=]+", nullable=True)
_headers = values.table(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_type = values.choice("stdio", "http", "sse", local="stdio", streamablehttp="http", remote="")

FIELDS: dict[str, Reader] = {
    "command": _command,
    "args": values.texts,
    "env": _env,
    "envFile": values.word,
    "cwd": values.word,
    "disabled": values.flag,
    "url": values.word,
    "headers": _headers,
    "type": _type,
    "scope": values.choice("auto", "shared", "project", "client"),
    "lazy": values.flag,
    "idleSeconds": values.seconds,
    "startSeconds": values.seconds,
    "callSeconds": values.seconds,
    "watch": values.words,
    "protocol": values.choice("auto", "legacy", "modern"),
    "allowTools": values.words,
    "denyTools": values.words,
}


def _bearer(value: Any, where: str) -> dict[str, str]:
    return {"Authorization": f"Bearer ${{{values.word(value, where)}}}"}


def _named_headers(value: Any, where: str) -> dict[str, str]:
    return {header: f"${{{name}}}" for header, name in _headers(value, where).items()}


def _milliseconds(value: Any, where: str) -> float:
    return values.count(value, where) / 1000


# Other clients' fields that can mean only one thing: our field, and how to read theirs.
ALIASES: dict[str, tuple[str, Reader]] = {
    "enabled": ("disabled", lambda value, where: not values.flag(value, where)),
    "environment": ("env", _env),
    "serverUrl": ("url", values.word),
    "httpUrl": ("url", values.word),
    "transport": ("type", _type),
    "transportType": ("type", _type),
    "http_headers": ("headers", _headers),
    "env_http_headers": ("headers", _named_headers),
    "bearer_token_env_var": ("headers", _bearer),
    "startup_timeout_sec": ("startSeconds", values.seconds),
    "startup_timeout_ms": ("startSeconds", _milliseconds),
    "tool_timeout_sec": ("callSeconds", values.seconds),
    "includeTools": ("allowTools", values.words),
    "allowedTools": ("allowTools", values.words),
    "enabled_tools": ("allowTools", values.words),
    "excludeTools": ("denyTools", values.words),
    "disabledTools": ("denyTools", values.words),
    "disabled_tools": ("denyTools", values.words),
}
_KNOWN = {name: (name, reader) for name, reader in FIELDS.items()} | ALIASES
_FOLDED = {fold(name): name for name in _KNOWN}

# Other clients' fields that say nothing about how a server runs.
_IGNORED_SILENTLY = {
    "name", "description", "autoApprove", "alwaysAllow", "trust", "source", "gallery", "version",
    "required", "icon", "env_vars", "settings", "dev",
}  # fmt: skip
_NO_LOGIN = "is ignored; if the server needs a login, run `quasarctl login`"
_IGNORED_WITH_WARNING = {
    "timeout": "is ignored, since its unit differs by client; use callSeconds or startSeconds",
    "oauth": _NO_LOGIN,
    "auth": _NO_LOGIN,
    "scopes": _NO_LOGIN,
}
# Ignoring one of these would run the server differently from what the file says.
_REFUSED = {
    "sandboxEnabled": "Quasar has no sandbox; remove the field to run the server without one",
    "headersHelper": "not supported; put the headers in headers, with ${file:PATH} for a token",
    "http_headers_helper": "not supported; put the headers in headers",
    "mcpServers": "a whole file was pasted inside the entry; keep only the inner entries",
}
_SYNONYMS = {
    "cmd": "command", "arguments": "args", "workingdirectory": "cwd", "workingdir": "cwd",
    "workdir": "cwd", "active": "enabled", "isactive": "enabled", "skip": "disabled",
    "blockedtools": "denyTools", "blocktools": "denyTools",
}  # fmt: skip
# A misspelling of one of these is only a warning, as the server still works without it.
_TYPO_IS_HARMLESS = {"lazy", "idleSeconds", "startSeconds", "watch"}

_LOCAL_ONLY = ("args", "env", "cwd", "watch")


def switches(raw: dict[str, Any]) -> dict[str, str]:
    """The keys that turn the entry on or off, each mapped to "disabled" or "enabled"."""
    return {key: fold(key) for key in raw if fold(key) in ("disabled", "enabled")}


def is_off(raw: dict[str, Any]) -> bool:
    return any(
        raw[key] is not None and _KNOWN[name][1](raw[key], name)
        for key, name in switches(raw).items()
    )


def normalize(raw: dict[str, Any], warn: Warn) -> Entry:
    """The entry with only the keys of FIELDS, each of the right type. Raises EntryError."""
    values.refuse_repeats(raw, "")
    entry: Entry = {}
    for key, value in _flatten(raw):
        name = key if key in _KNOWN else _FOLDED.get(fold(key))
        if name is None:
            _unknown(key, value, warn)
            continue
        if name != key:
            warn(f'{quoted(key)} is read as "{name}"; spell it so')
        field, read = _KNOWN[name]
        if value is not None and (value != "" or field not in ("cwd", "envFile", "url", "command")):
            _merge(entry, field, read(value, name), name)
    if "httpUrl" in raw:
        entry.setdefault("type", "http")
    if "command" in entry:
        entry["command"], *first = entry["command"]
        if first:
            entry["args"] = first + entry.get("args", [])
    _check_kind(entry, warn)
    return entry


def _flatten(raw: dict[str, Any]) -> list[tuple[str, Any]]:
    pairs: list[tuple[str, Any]] = []
    for key, value in raw.items():
        if key == "command" and isinstance(value, dict):  # Zed's earlier form.
            values.refuse_repeats(value, "command: ")
            pairs += [("command" if k == "path" else k, v) for k, v in value.items()]
        elif key == "tools" and isinstance(value, list):  # Copilot's allow list.
            pairs.append(("allowTools", value))
        else:
            pairs.append((key, value))
    return pairs


def _merge(entry: Entry, field: str, value: Any, name: str) -> None:
    entry.setdefault(field, value)
    earlier = entry[field]
    if earlier == value:
        return
    if field == "denyTools":
        entry[field] = earlier + value
    elif field == "disabled":
        entry[field] = True
    elif isinstance(value, dict) and earlier.keys().isdisjoint(value):
        entry[field] = earlier | value
    else:
        raise EntryError(f'{name}: another field also sets "{field}", differently; keep one')


def _unknown(key: str, value: Any, warn: Warn) -> None:
    if key in _IGNORED_SILENTLY or values.is_comment(key):
        return
    if key in _REFUSED:
        if value:
            raise EntryError(f"{key}: {_REFUSED[key]}")
    elif key in _IGNORED_WITH_WARNING:
        warn(f"{key} {_IGNORED_WITH_WARNING[key]}")
    elif meant := _intended_field(key):
        problem = f'{quoted(key)} is not a field; did you mean "{meant}"?'
        if _KNOWN[meant][0] not in _TYPO_IS_HARMLESS:
            raise EntryError(problem)
        warn(problem)
    elif isinstance(value, dict) and ("command" in value or "url" in value):
        raise EntryError(f"{quoted(key)} looks like a server inside this one; move it up a level")
    else:
        warn(f"{quoted(key)} is not a field, and is ignored")


@lru_cache(64)  # Another client's field tends to stand in every entry, and guessing is slow.
def _intended_field(key: str) -> str | None:
    return _SYNONYMS.get(fold(key)) or values.nearest(key, _KNOWN)


def _check_kind(entry: Entry, warn: Warn) -> None:
    kind = entry.pop("type", None)
    if ("command" in entry) == ("url" in entry):
        both = "has both command and url; keep one"
        raise EntryError(both if "url" in entry else 'needs a "command" to run or a "url" to dial')
    if kind is not None and (kind == "stdio") != ("command" in entry):
        raise EntryError(f"type: does not go with {'url' if 'url' in entry else 'command'}")
    if kind in ("http", "sse"):
        entry["type"] = kind
    for field in _LOCAL_ONLY if "url" in entry else ("headers",):
        if entry.pop(field, None):
            warn(f"{field} is ignored beside {'url' if 'url' in entry else 'command'}")
