"""Converts an entry from a client's spelling to ours and back, and writes its bridge entry."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any
from urllib.parse import urlsplit

from attrs import field, frozen

from quasard.config import fields, loops, recipe, sharing, variables
from quasard.config.fields import Entry
from quasard.config.spec import EntryError
from quasard.ctl.adopt.dialects import LOGIN_FIELDS, Dialect
from quasard.host.loopback import is_loopback

_VALUES = ("command", "args", "env", "envFile", "cwd", "url", "headers")
LAUNCH = (*_VALUES, "type")
POLICY = ("allowTools", "denyTools", "startSeconds", "callSeconds")

_BY_NAME = ("env_http_headers", "bearer_token_env_var")  # They hold variables' names.
_SHELL = r"\$\{(?P<name>[^${}:]+)(?P<default>:-[^{}]*)?\}"
_REFERENCES = {
    "literal": re.compile(r"\$\{"),
    "shell": re.compile(rf"{_SHELL}|\$\{{"),
    "bare": re.compile(rf"{_SHELL}|\$\{{|\$(?P<bare>[A-Z_][A-Z0-9_]*)\b"),
    "editor": re.compile(r"\$\{(?:env:(?P<name>[^${}]+)|(?P<editor>[\w/:.-]{1,80}))\}|\$\{"),
}
_CREDENTIAL = re.compile("auth|key|token|secret|password", re.IGNORECASE)
_CONTAINERS = re.compile(r"(?:^|[/\\])(?:docker|podman|nerdctl)(?:\.exe)?$")
_IS_NAME = re.compile(variables.NAME).fullmatch


@frozen
class ConvertedEntry:
    """A client's entry in Quasar's spelling."""

    entry: Entry = field(repr=False)  # What to run, in our spelling.
    policy: Entry  # The filters and deadlines, which the client applies itself.


def words_of(raw: dict[str, Any]) -> list[str]:
    """The command line of an entry in any spelling; empty if it has none."""
    try:
        entry = fields.normalize(
            {key: raw[key] for key in ("command", "args") if key in raw}, _ignore_warning
        )
    except EntryError:
        return []
    return [entry["command"], *entry.get("args", ())]


def is_bridge(raw: Any) -> bool:
    return isinstance(raw, dict) and loops.bridge_arguments(words_of(raw)) is not None


def to_quasar(dialect: Dialect, raw: dict[str, Any]) -> ConvertedEntry:
    """Raises EntryError with the reason why the entry must stay in the client."""
    if fields.is_off(raw):
        raise EntryError("it is switched off")
    if "command" not in raw and not {"url", "httpUrl"} & raw.keys():
        raise EntryError("it has no command or URL of its own; an extension may provide it")
    for name in dialect.client_only_fields:
        if raw.get(name):
            raise EntryError(f'only {dialect.title} can honour its "{name}"')

    own = {key: value for key, value in raw.items() if key in dialect.launch}
    by_name = {key: own.pop(key) for key in _BY_NAME if key in own}
    entry = recipe.rewritten(
        fields.normalize(own, _ignore_warning), lambda text: _to_quasar_syntax(text, dialect)
    )
    entry = fields.normalize(entry | by_name, _ignore_warning)
    if "url" in entry:
        _check_login(dialect, raw, entry)
    else:
        for name in _passed_by_name(dialect, raw, entry):
            entry.setdefault("env", {}).setdefault(name, f"${{{name}:-}}")
    for name in ("cwd", "envFile") if dialect.starts_in_project else ():
        if name in entry and not (os.path.isabs(entry[name]) or entry[name].startswith(("$", "~"))):
            entry[name] = "${workspaceFolder}/" + entry[name]

    aliases = {key: raw[key] for key in raw if fields.ALIASES.get(key, ("",))[0] in POLICY}
    policy = fields.normalize({"command": "-"} | aliases, _ignore_warning)
    return ConvertedEntry(
        {name: entry[name] for name in LAUNCH if entry.get(name)},
        {name: policy[name] for name in POLICY if name in policy},
    )


def bridge(
    dialect: Dialect, raw: dict[str, Any], converted: Entry, command: list[str]
) -> dict[str, Any]:
    """The launch fields that start `command` in place of `raw`'s own."""
    result: dict[str, Any] = {"command": command[0], "args": command[1:]}
    if isinstance(raw.get("command"), dict):
        return {"command": {"path": command[0], "args": command[1:], "env": {}}}
    if "type" in raw and "type" in dialect.launch:
        result["type"] = "stdio"
    names = sorted(sharing.named_variables(converted))
    if names and dialect.forwards_by == "env_vars":
        result["env_vars"] = list(names)
    elif names and dialect.forwards_by == "env":
        result["env"] = {name: f"${{{name}}}" for name in names}
    elif dialect.syntax == "editor" and "${workspace" in str(raw):
        # An editor may start a server in another folder than its ${workspaceFolder}.
        result["env"] = {"QUASAR_FOLDER": "${workspaceFolder}"}
    return result


def to_client(
    dialect: Dialect, original: dict[str, Any], then: Entry, now: Entry
) -> dict[str, Any]:
    """The client's launch fields `original`, updated with the changes made in our file since.

    `then` is our entry at adoption, and `now` is our entry today. Raises EntryError if the client
    cannot express a change.
    """
    if all(now.get(name) == then.get(name) for name in _VALUES):
        return original
    # A value that has not changed keeps its old spelling, which we may be unable to derive.
    result: dict[str, Any] = {}
    for name in _VALUES:
        value = now.get(name)
        spellings = [key for key in original if _field_of(key) == name]
        if value == then.get(name) and isinstance(original.get("command", ""), str):
            result |= {key: original[key] for key in spellings}
        elif value:
            key = next((key for key in (*spellings, *dialect.launch) if _holds(key, name)), None)
            if key is None:
                raise EntryError(f'{dialect.title} has no field for "{name}"')
            if name == "env":
                value = {key: text for key, text in value.items() if text != f"${{{key}:-}}"}
            result[key] = recipe.rewritten({name: value}, lambda t: _to_client_syntax(t, dialect))[
                name
            ]
    if "env_vars" in original and "command" in now:
        result["env_vars"] = original["env_vars"]
    if "command" in now:
        result.setdefault("args", [])  # Zed requires "args".
    if "type" in original:
        result["type"] = now.get("type", "http") if "url" in now else "stdio"
    return result


def _field_of(key: str) -> str:
    return fields.ALIASES[key][0] if key in fields.ALIASES else key


def _holds(key: str, name: str) -> bool:
    return _field_of(key) == name and key not in _BY_NAME


def _ignore_warning(warning: str) -> None:
    """The client's other fields stay with the client, so a warning about them would mislead."""


def _to_quasar_syntax(text: str, dialect: Dialect) -> str:
    def translate(match: re.Match[str]) -> str:
        groups = match.groupdict()
        if editor := groups.get("editor"):
            if not variables.is_built_in(editor):
                raise EntryError(f"only {dialect.title} can fill in its ${{{editor}}}")
            return match[0]
        name = groups.get("name") or groups.get("bare") or ""
        if not _IS_NAME(name) or variables.is_built_in(name):
            return variables.escape(match[0])
        return f"${{{name}{groups.get('default') or ''}}}"

    return _REFERENCES[dialect.syntax].sub(translate, text)


def _to_client_syntax(text: str, dialect: Dialect) -> str:
    def translate(part: variables.Part) -> str:
        if isinstance(part, str):
            return part
        name, default = part
        if name is not None and default is None and dialect.syntax == "editor":
            return f"${{{name}}}" if variables.is_built_in(name) else f"${{env:{name}}}"
        if name and dialect.syntax in ("shell", "bare") and not variables.is_built_in(name):
            tail = "" if default is None else ":-" + "".join(map(translate, default))
            return f"${{{name}{tail}}}"
        raise EntryError(f"{dialect.title} cannot expand ${{{name or 'file:'}}} as Quasar does")

    home = os.path.expanduser(text) if text == "~" or text.startswith("~/") else text
    return "".join(map(translate, variables.parse(home, "a value")))


def _check_login(dialect: Dialect, raw: dict[str, Any], entry: Entry) -> None:
    """A remote server with no credential in the entry may rely on a token that the client holds."""
    if not any(name in raw for name in LOGIN_FIELDS):
        query_names = re.findall(r"[?&]([^=&?]++)=", entry["url"])
        if any(map(_CREDENTIAL.search, [*entry.get("headers", ()), *query_names])):
            return
        if _is_loopback(entry["url"]):
            return
    raise EntryError(
        f"it may rely on a login that {dialect.title} holds;"
        " to move it, use `quasarctl add` and `quasarctl login`"
    )


def _is_loopback(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _passed_by_name(dialect: Dialect, raw: dict[str, Any], entry: Entry) -> Iterator[str]:
    """The variables that the entry shows the server to inherit from the client's environment."""
    args = entry.get("args", [])
    if _CONTAINERS.search(entry["command"]):
        names = [name for option, name in pairwise(args) if option in ("-e", "--env")]
        names += [word.removeprefix("--env=") for word in args if word.startswith("--env=")]
        yield from filter(_IS_NAME, names)
    if dialect.forwards_by == "env_vars":
        listed = raw.get("env_vars", [])
        if not isinstance(listed, list) or not all(
            isinstance(n, str) and _IS_NAME(n) for n in listed
        ):
            raise EntryError("env_vars: only a list of plain names can be carried over")
        yield from listed
    if any("$CLAUDE_PROJECT_DIR" in word for word in args):
        yield "CLAUDE_PROJECT_DIR"
