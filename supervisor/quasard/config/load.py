"""Reads the file into frozen specs."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from quasard.config import fields, jsonc, layout, loops, recipe, settings, sharing, variables
from quasard.config.environment import Environment
from quasard.config.fields import Entry, Warn
from quasard.config.spec import (
    MIB,
    Command,
    Config,
    ConfigError,
    EntryError,
    FromAgent,
    Http,
    Remote,
    Scope,
    ServerSpec,
    Unusable,
)
from quasard.host import trust
from quasard.host.paths import Places, home

MAX_FILE_BYTES = 4 * MIB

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


class _Loader:
    """Owns the warnings and the input files that are collected while one file is loaded."""

    def __init__(self, path: str, environ: Mapping[str, str]) -> None:
        self._places = Places(path)
        self._inputs: dict[str, bytes | None] = {}
        self._context = recipe.FileContext(
            self._places.workspace, home(), dict(environ), self._inputs
        )
        self._warnings: list[str] = []

    def config(self, document: Any) -> Config:
        entries = layout.entries(document, self._warnings.append)
        backoff, limits, http, scope = settings.read(
            document.get("quasar", {}), self._expand_setting
        )
        servers = {name: self._server(found, http, scope) for name, found in entries.items()}
        warnings, environment = tuple(self._warnings), Environment.of(self._context.environ)
        return Config(
            servers, backoff, limits, http, warnings, frozenset(self._inputs), environment
        )

    def _expander(self) -> variables.Expander:
        return variables.Expander(self._context.workspace, self._context.home, None, self._inputs)

    def _expand_setting(self, template: str, where: str) -> str:
        expander = self._expander()
        value = expander.expand(template, where, self._context.environ)
        if expander.missing:
            raise EntryError(expander.missing[0][0])
        return value

    def _server(
        self, found: layout.Found, http: Http | None, scope: Scope
    ) -> ServerSpec | Unusable:
        def warn(text: str) -> None:
            self._warnings.append(f"{found.name}: {text}")

        if found.problem:
            return Unusable(found.name, "invalid", found.problem)
        try:
            if fields.is_off(found.raw):
                return Unusable(found.name, "disabled", "disabled in the file")
            return self._spec(
                found.name, {"scope": scope} | fields.normalize(found.raw, warn), http, warn
            )
        except EntryError as error:
            return Unusable(found.name, "invalid", str(error))

    def _spec(
        self, name: str, entry: Entry, http: Http | None, warn: Warn
    ) -> ServerSpec | Unusable:
        scope, users = entry["scope"], self._places.is_users
        expander = self._expander()
        target = recipe.expand(entry, expander, self._context.environ, {})
        if reason := loops.loop(target, self._places.config, self._places.agent_socket, http):
            return Unusable(name, "disabled", reason)
        # A workspace's daemon has the variables of the shell that started it, so one that is
        # missing there is a mistake. The user's daemon has only the login shell's.
        agent_may_supply = scope in ("project", "client") or (scope == "auto" and users)
        for problem, agent_could_help in expander.missing:
            if not (agent_may_supply and agent_could_help):
                raise EntryError(problem)
        if users and scope == "auto" and sharing.names_file_under(self._context.home, entry):
            entry = entry | {"cwd": "."}
        # In the user's file the workspace is the home folder, which no server should be handed.
        folder_reason = sharing.names_its_folder(entry) if users else None
        if folder_reason and scope == "shared":
            warn(f'{folder_reason}, which here means your home folder; use "scope": "auto"')
        _warn_of_likely_mistakes(entry, warn)

        known = sharing.known_as(target, self._context.environ) if scope == "auto" else None
        from_agent = sharing.from_agent(entry, target, known, in_users_file=users)
        needs_folder = bool(folder_reason) or (users and scope == "project")
        return ServerSpec(
            name=name,
            recipe=recipe.EntryRecipe(entry, self._context),
            fingerprint=_fingerprint(entry, target, from_agent),
            scope=scope,
            known=known,
            from_agent=from_agent,
            needs_agent=scope != "shared" and (needs_folder or bool(expander.missing)),
            starts_ahead=not (scope == "auto" and from_agent.folder),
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


def _fingerprint(entry: Entry, target: Command | Remote, from_agent: FromAgent) -> str:
    facts: list[object] = [entry["scope"], entry.get("protocol", "auto")]
    if isinstance(target, Command):
        facts += [target.command, target.args, target.env, target.cwd]
    else:
        facts += [target.url, target.headers, target.transport]
    # Two templates can expand alike for the daemon and differently for an agent.
    if entry["scope"] != "shared":
        facts.append({where: text for where, text in recipe.templates(entry) if "${" in text})
        facts.append(from_agent.folder and "cwd" not in entry)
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
