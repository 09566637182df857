"""From an entry's templates to the command or URL itself."""

from __future__ import annotations

import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import field, frozen

from quasard.config.fields import Entry
from quasard.config.secrets import secrets_of
from quasard.config.spec import Command, EntryError, Remote
from quasard.config.variables import Expander

_UNSENDABLE = re.compile(r"[^\t -~]")


@frozen
class FileContext:
    """The workspace, home folder and environment that all entries of one file share."""

    workspace: str
    home: str
    environ: Mapping[str, str] = field(repr=False)
    # The envFile and ${file:} files as they were loaded. A change of one reloads the entries.
    inputs: Mapping[str, bytes | None] = field(repr=False)


@frozen
class EntryRecipe:
    """An entry that is expanded anew for each process."""

    entry: Entry = field(repr=False)
    context: FileContext

    def resolve(self, folder: str | None, variables: Mapping[str, str]) -> Command | Remote:
        context = self.context
        expander = Expander(context.workspace, context.home, folder, dict(context.inputs))
        target = expand(self.entry, expander, context.environ, variables)
        if expander.missing:
            raise EntryError(expander.missing[0][0])
        return target


def templates(entry: Entry) -> Iterator[tuple[str, str]]:
    """The location and the text of each string that is subject to expansion."""
    for name in ("command", "url", "cwd", "envFile"):
        if name in entry:
            yield name, entry[name]
    for index, argument in enumerate(entry.get("args", ())):
        yield f"args[{index}]", argument
    for name in ("env", "headers"):
        for key, value in entry.get(name, {}).items():
            if value is not None:
                yield f"{name}.{key}", value


def rewritten(entry: Entry, rewrite: Callable[[str], str]) -> Entry:
    """The entry with `rewrite` applied to each string that is expanded."""
    result = dict(entry)
    for name in ("command", "url", "cwd", "envFile"):
        if name in entry:
            result[name] = rewrite(entry[name])
    if "args" in entry:
        result["args"] = [rewrite(argument) for argument in entry["args"]]
    for name in ("env", "headers"):
        if name in entry:
            result[name] = {key: value and rewrite(value) for key, value in entry[name].items()}
    return result


def expand(
    entry: Entry, expander: Expander, environ: Mapping[str, str], agent: Mapping[str, str]
) -> Command | Remote:
    """The result is usable only if `expander.missing` is empty afterwards."""
    layers: list[Any] = [agent, environ]
    from_file = {}
    if "envFile" in entry:
        from_file = expander.env_file(entry["envFile"], ChainMap(*layers))
        agent_first = entry.get("scope") in ("project", "client")
        layers.insert(1 if agent_first else 0, from_file)
    variables = ChainMap(*layers)
    if "url" in entry:
        return _remote(entry, expander, variables)

    # The command is expanded without the agent's variables, so that an agent cannot choose which
    # program runs.
    command = expander.expand(entry["command"], "command", environ)
    if not command and not expander.missing:
        raise EntryError("command: its variables are empty; set them")
    args = tuple(
        expander.expand(argument, f"args[{index}]", variables)
        for index, argument in enumerate(entry.get("args", ()))
    )
    env: dict[str, str | None] = dict(from_file)
    for name, value in entry.get("env", {}).items():
        env[name] = value and expander.expand(value, f"env.{name}", variables)
    cwd = expander.folder
    if "cwd" in entry:
        cwd = os.path.join(expander.workspace, expander.expand(entry["cwd"], "cwd", variables))
    private = (*expander.substituted, *from_file.values(), *filter(None, env.values()))
    secrets = secrets_of(private, args, exclude={expander.home, expander.folder})
    return Command(command, args, env, os.path.normpath(cwd), secrets)


def _remote(entry: Entry, expander: Expander, variables: Mapping[str, str]) -> Remote:
    url = expander.expand(entry["url"], "url", variables).strip()
    headers = {}
    for name, template in entry.get("headers", {}).items():
        headers[name] = expander.expand(template, f"headers.{name}", variables).strip()
        if _UNSENDABLE.search(headers[name]):
            raise EntryError(f"headers.{name}: holds a line break or a character outside ASCII")
    if not expander.missing and not _is_http(url):
        raise EntryError("url: must be a URL that starts with http:// or https://")
    private = (*expander.substituted, *headers.values())
    secrets = secrets_of(private, [url], exclude={expander.home, expander.folder})
    return Remote(url, headers, entry.get("type"), secrets)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and parts.scheme in ("http", "https") and url.isprintable()
