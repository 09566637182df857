"""Reads the file into frozen specs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal

from quasard.config import fields, jsonc, known, layout, loops, recipe, settings, variables
from quasard.config.fields import Entry, Warn
from quasard.config.spec import (
    MIB,
    Command,
    Config,
    ConfigError,
    EntryError,
    Http,
    Remote,
    ServerSpec,
    Unusable,
)
from quasard.host import trust
from quasard.host.paths import Places, home

MAX_FILE_BYTES = 4 * MIB

_RELATIVE = re.compile(r"(?:--?[\w-]+=)?\.\.?(?:[/\\:]|$)")
_INVISIBLE = re.compile("[\u00a0\u200b\u202a-\u202f\ufeff]")
_FOREIGN_VARIABLE = re.compile(r"(?:Bearer )?(?:\$[A-Z_]{2,}|%[A-Z_]{2,}%|\{(?:env|file):.+\})")


def load(path: str, environ: Mapping[str, str]) -> Config:
    """Raises ConfigError if the file as a whole cannot be used. One bad entry is `Unusable`."""
    return interpret(read(path), path, environ)


def read(path: str) -> bytes:
    try:
        return trust.read(path, MAX_FILE_BYTES, folders=True)
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file; `quasarctl init` writes one") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def interpret(data: bytes, path: str, environ: Mapping[str, str]) -> Config:
    """What `load` would give if the file at `path` held `data`."""
    try:
        return _Loader(path, environ).config(jsonc.parse(jsonc.decode(data)[0]))
    except (jsonc.Unparsable, EntryError) as error:
        raise ConfigError(f"{path}: {error}") from None


def names_its_folder(entry: Entry) -> str | None:
    """Why the entry depends on the folder in which it is started, or None if nothing shows it."""
    for where, template in recipe.templates(entry):
        if any(name in variables.FOLDER_NAMES for name in variables.mentioned(template, where)):
            return "it mentions ${workspaceFolder}"
    if "cwd" not in entry and any(map(_RELATIVE.match, entry.get("args", ()))):
        return "an argument is a relative path"
    return None


class _Loader:
    """Owns the warnings and the input files that are collected while one file is loaded."""

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._places = Places(path)
        self._context = recipe.FileContext(self._places.workspace, home(), dict(environ))
        self._warnings: list[str] = []
        self._inputs: set[str] = set()

    def config(self, document: Any) -> Config:
        entries = layout.entries(document, self._warnings.append)
        backoff, limits, http = settings.read(document.get("quasar", {}), self._expand_setting)
        servers = {name: self._server(found, http) for name, found in entries.items()}
        return Config(
            servers, backoff, limits, http, tuple(self._warnings), frozenset(self._inputs)
        )

    def _expander(self) -> variables.Expander:
        return variables.Expander(self._context.workspace, self._context.home, None, self._inputs)

    def _expand_setting(self, template: str, where: str) -> str:
        expander = self._expander()
        value = expander.expand(template, where, self._context.environ)
        if expander.missing:
            raise EntryError(expander.missing[0][0])
        return value

    def _server(self, found: layout.Found, http: Http | None) -> ServerSpec | Unusable:
        def warn(text: str) -> None:
            self._warnings.append(f"{found.name}: {text}")

        if found.problem:
            return Unusable(found.name, "invalid", found.problem)
        try:
            if fields.is_off(found.raw):
                return Unusable(found.name, "disabled", "disabled in the file")
            return self._spec(found.name, fields.normalize(found.raw, warn), http, warn)
        except EntryError as error:
            return Unusable(found.name, "invalid", str(error))

    def _spec(
        self, name: str, entry: Entry, http: Http | None, warn: Warn
    ) -> ServerSpec | Unusable:
        scope = entry.get("scope", "auto")
        # In the user's file the workspace is the home folder, which no server should be handed.
        folder_reason = names_its_folder(entry) if self._places.is_users else None
        implied, because = _implied_scope(entry, folder_reason) if scope == "auto" else (None, "")
        effective = implied or scope
        per_agent = effective in ("project", "client")

        expander = self._expander()
        target = recipe.expand(entry, expander, self._context.environ, {})
        if reason := loops.loop(target, self._places.config, self._places.agent_socket, http):
            return Unusable(name, "disabled", reason)
        for problem, agent_could_help in expander.missing:
            if not (per_agent and agent_could_help):
                raise EntryError(problem)
        if folder_reason and not per_agent:
            warn(f'{folder_reason}, which here means your home folder; use "scope": "project"')
        _warn_of_likely_mistakes(entry, warn)

        needs_folder = bool(folder_reason) or (self._places.is_users and effective == "project")
        return ServerSpec(
            name=name,
            recipe=recipe.PerAgent(entry, self._context) if per_agent else recipe.Fixed(target),
            fingerprint=_fingerprint(entry, target, effective, per_agent),
            scope=scope,
            implied_scope=implied,
            implied_because=because,
            agent_variables=agent_variables(entry) if per_agent else (),
            needs_agent=per_agent and (needs_folder or bool(expander.missing)),
            remote="url" in entry,
            lazy=entry.get("lazy", False),
            idle_seconds=entry.get("idleSeconds"),
            start_seconds=entry.get("startSeconds", 120),
            call_seconds=entry.get("callSeconds"),
            watch=tuple(entry.get("watch", ())),
            protocol=entry.get("protocol", "auto"),
            allow_tools=tuple(entry["allowTools"]) if "allowTools" in entry else None,
            deny_tools=tuple(entry.get("denyTools", ())),
        )


def _implied_scope(
    entry: Entry, folder_reason: str | None
) -> tuple[Literal["project", "client"] | None, str]:
    if reason := known.per_conversation([entry.get("command", ""), *entry.get("args", ())]):
        return "client", reason
    return ("project", folder_reason) if folder_reason else (None, "")


def agent_variables(entry: Entry) -> tuple[str, ...]:
    names = {
        name
        for where, template in recipe.templates(entry)
        if where != "command"
        for name in variables.mentioned(template, where)
    }
    return tuple(sorted(name for name in names if not variables.is_built_in(name)))


def _fingerprint(entry: Entry, target: Command | Remote, scope: str, per_agent: bool) -> str:
    facts: list[object] = [scope, entry.get("protocol", "auto")]
    if isinstance(target, Command):
        facts += [target.command, target.args, target.env, target.cwd]
    else:
        facts += [target.url, target.headers, target.transport]
    if per_agent:  # Two templates can expand alike for the daemon and differently for an agent.
        facts.append({where: text for where, text in recipe.templates(entry) if "${" in text})
        facts.append("cwd" in entry)
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]


def _warn_of_likely_mistakes(entry: Entry, warn: Warn) -> None:
    for where, template in recipe.templates(entry):
        if _FOREIGN_VARIABLE.fullmatch(template):
            warn(f"{where} is passed on as it stands; to expand a variable, write ${{NAME}}")
        if _INVISIBLE.search(template):
            warn(f"{where} holds an invisible character or a no-break space; type it again")
    program, space, _ = entry.get("command", "").partition(" ")
    if space and re.fullmatch(r"[\w.-]+", program):
        warn('command is not split at spaces; put its arguments in "args"')
