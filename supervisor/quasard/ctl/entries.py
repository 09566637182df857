"""add, remove, enable and disable. They only edit the file; a running daemon sees the save."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from typing import Any

import click

from quasard.config import edit, fields, layout, load, recipe, variables
from quasard.config.spec import EntryError, Unusable
from quasard.ctl.common import (
    USAGE,
    Failure,
    complain,
    complete_servers,
    no_such_server,
    say,
    with_places,
)
from quasard.ctl.editing import Editable, edit_lock, read_editable
from quasard.host.paths import Places

_names = click.argument(
    "names", metavar="NAME...", nargs=-1, required=True, shell_complete=complete_servers
)


def _is_url(word: str) -> bool:
    return word.partition("://")[0].isalpha() and "://" in word


class _AddCommand(click.Command):
    """The `add` command, whose options end where the server's command line begins."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Gives all that follows COMMAND to the server, which may have a --config of its own."""
        valued = {
            spelling
            for option in self.params
            if isinstance(option, click.Option) and not option.is_flag
            for spelling in option.opts
        }
        words = [
            index
            for index, word in enumerate(args)
            if not word.startswith("-") and not (index and args[index - 1] in valued)
        ]
        if len(words) > 1 and "--" not in args[: words[1]] and not _is_url(args[words[1]]):
            args = [*args[: words[1]], "--", *args[words[1] :]]
        return super().parse_args(ctx, args)


@click.command(cls=_AddCommand, short_help="Add a server to the file.")
@click.argument("name")
@click.argument("words", metavar="COMMAND [ARG]... | URL", nargs=-1, required=True)
@click.option("-e", "--env", metavar="NAME[=VALUE]", multiple=True, help="A variable to set.")
@click.option("-H", "--header", metavar="'NAME: VALUE'", multiple=True, help="A header to send.")
@click.option("--cwd", metavar="FOLDER", help="Where the server runs.")
@click.option("--scope", type=click.Choice(["auto", "shared", "project", "client"]))
@click.option("--lazy", is_flag=True, help="Start it at its first call.")
@click.option("--replace", is_flag=True, help="Replace an entry of the same name.")
@with_places
def add(
    places: Places,
    name: str,
    words: tuple[str, ...],
    env: tuple[str, ...],
    header: tuple[str, ...],
    cwd: str | None,
    scope: str | None,
    lazy: bool,
    replace: bool,
) -> None:
    """Add a server to the file, which is created if need be.

    Options go before COMMAND. `-e NAME` writes ${NAME}, which keeps the value out of the file.
    """
    name = name.strip()
    if cwd is None and scope not in ("project", "client") and _names_a_file_here(words):
        cwd = None if os.getcwd() == places.workspace else "."
    given: dict[str, Any] = {
        "url" if _is_url(words[0]) else "command": words[0],
        "args": list(words[1:]),
        "env": dict(map(_variable, env)),
        "headers": dict(map(_header, header)),
        "cwd": cwd and _from_workspace(cwd, places),
        "scope": scope,
        "lazy": lazy,
    }
    entry = {field: value for field, value in given.items() if value}
    _check(name, entry)
    with edit_lock(places):
        file = read_editable(places.config)
        if name not in file.entries:
            changes = file.additions({name: entry})
        elif replace:
            place = file.entries[name].path
            changes = {place: {"name": name} | entry if isinstance(place[-1], int) else entry}
        else:
            raise Failure(f"{places.config} has a server named {name!r}; --replace replaces it")
        data = _save(file, changes)
    say(f"Added {name} to {places.config}")
    _warn_if_unusable(places, data, [name])
    literal = any("${" not in value for value in (*given["env"].values(), *header))
    if literal and os.name == "posix" and os.stat(places.config).st_mode & stat.S_IROTH:
        complain(f"others may read {places.config}; if it holds secrets, `chmod 600` it", "warning")


@click.command()
@_names
@with_places
def remove(places: Places, names: tuple[str, ...]) -> None:
    """Remove servers from the file."""
    _edit(places, names, "Removed", lambda found: {found.path: edit.REMOVE})


@click.command()
@_names
@with_places
def enable(places: Places, names: tuple[str, ...]) -> None:
    """Switch servers on in the file."""

    def switch_on(found: layout.Found) -> edit.Changes:
        return {
            (*found.path, key): edit.REMOVE if spelled == "disabled" else True
            for key, spelled in _switches(found, places).items()
            if found.raw[key] is not (spelled == "enabled")
        }

    _warn_if_unusable(places, _edit(places, names, "Enabled", switch_on), names)


@click.command()
@_names
@with_places
def disable(places: Places, names: tuple[str, ...]) -> None:
    """Switch servers off in the file."""

    def switch_off(found: layout.Found) -> edit.Changes:
        switches = _switches(found, places) or {"disabled": "disabled"}
        return {(*found.path, key): spelled == "disabled" for key, spelled in switches.items()}

    _edit(places, names, "Disabled", switch_off)


def _switches(found: layout.Found, places: Places) -> dict[str, str]:
    if found.problem:
        raise Failure(f"{places.config}: {found.name}: {found.problem}")
    return fields.switches(found.raw)


def _edit(
    places: Places,
    names: tuple[str, ...],
    done: str,
    change: Callable[[layout.Found], edit.Changes],
) -> bytes:
    with edit_lock(places):
        file = read_editable(places.config)
        changes: dict[layout.Path, Any] = {}
        for name in names:
            if name not in file.entries:
                raise no_such_server(name, file.entries, places.config)
            changes |= change(file.entries[name])
        data = _save(file, changes)
    say(f"{done} {', '.join(names)} in {places.config}")
    return data


def _save(file: Editable, changes: edit.Changes) -> bytes:
    data = file.edited(changes)
    if data != file.on_disk:
        edit.save(file.path, data, was=file.on_disk)
    return data


def _warn_if_unusable(places: Places, data: bytes, names: list[str] | tuple[str, ...]) -> None:
    servers = load.interpret(data, places.config, os.environ).servers
    for name in names:
        if isinstance(server := servers[name], Unusable):
            complain(f"{name} is {server.state}: {server.reason}", "warning")
        elif server.needs_agent:
            try:
                server.recipe.resolve(os.getcwd(), os.environ)
            except EntryError as error:
                complain(f"{name} would not start from this shell: {error}", "warning")


def _check(name: str, entry: dict[str, Any]) -> None:
    def refuse(problem: str) -> None:
        raise EntryError(problem.replace("is ignored beside", "does not go with"))

    try:
        if problem := layout.name_problem(name):
            refuse(problem)
        for where, template in recipe.templates(fields.normalize(entry, refuse)):
            variables.mentioned(template, where)
        if not entry.get("url", "http://").lower().startswith(("http://", "https://")):
            refuse("a URL must start with http:// or https://")
    except EntryError as error:
        raise Failure(str(error), USAGE) from None


def _variable(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    return name, value if equals else f"${{{name}}}"


def _header(pair: str) -> tuple[str, str]:
    name, colon, value = pair.partition(":")
    if not colon:
        raise Failure("--header takes 'NAME: VALUE'", USAGE)
    return name.strip(), value.strip()


def _names_a_file_here(words: tuple[str, ...]) -> bool:
    paths = words if os.path.dirname(words[0]) else words[1:]
    return any(not os.path.isabs(word) and os.path.isfile(word) for word in paths)


def _from_workspace(folder: str, places: Places) -> str:
    """Convert a folder typed in the shell to a `cwd` value, which is relative to the workspace."""
    if folder.startswith(("${", "~")):
        return folder
    path = os.path.abspath(folder)
    if places.is_users or not (path + os.sep).startswith(places.workspace + os.sep):
        return variables.escape(path)
    return variables.escape(os.path.relpath(path, places.workspace))
