"""What the click commands share.

A command is declared as

    @click.command()
    @click.argument("name", shell_complete=complete_servers)
    @with_places
    def show(places: Places, name: str) -> None: ...

and fails by raising `Failure`. `main` also reports an OSError or a ConfigError as one line.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

import click

from quasard.ctl.failure import FAILED, NOT_FOUND, USAGE, Failure, did_you_mean, no_such_server
from quasard.ctl.text import complain, one_line, safe, say
from quasard.host.paths import Places, find_config

__all__ = [
    "FAILED",
    "NOT_FOUND",
    "USAGE",
    "Failure",
    "complain",
    "complete_servers",
    "completions",
    "config_option",
    "did_you_mean",
    "named_config",
    "no_such_server",
    "one_line",
    "places_of",
    "safe",
    "say",
    "with_places",
]

P = ParamSpec("P")
R = TypeVar("R")

_CONFIG = "quasar.config"


def _remember(context: click.Context, _: click.Parameter, value: str | None) -> None:
    # `meta` is shared by a group and its subcommands, so the last --config given wins.
    if value is not None:
        context.meta[_CONFIG] = value


# Accepts --config without passing it on: read it with `named_config` or `places_of`.
config_option = click.option(
    "--config",
    metavar="FILE",
    type=click.Path(readable=False),
    expose_value=False,
    is_eager=True,
    callback=_remember,
    help="The mcp.json to use, instead of the nearest one.",
)


def named_config(context: click.Context | None = None) -> str | None:
    """The value of --config, whether it stood before or after the subcommand."""
    named: str | None = (context or click.get_current_context()).meta.get(_CONFIG)
    return named


def places_of(context: click.Context | None = None) -> Places:
    return Places(find_config(named_config(context))[0])


def with_places(command: Callable[Concatenate[Places, P], R]) -> Callable[P, R]:
    """Accept --config, and pass the places of the file in use as the first argument."""

    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        return command(places_of(), *args, **kwargs)

    return config_option(run)


def complete_servers(context: click.Context, _: Any, incomplete: str) -> list[str]:
    """Complete the names of the servers in the file, with or without a daemon."""
    from quasard.config.load import load
    from quasard.config.spec import ConfigError

    try:
        names = load(places_of(context).config, {}).servers
    except (ConfigError, OSError):
        return []
    return completions(names, incomplete)


def completions(names: Iterable[str], incomplete: str) -> list[str]:
    """The names that continue a word. Shells insert them unquoted, so only plain ones qualify."""
    plain = re.compile(r"[\w.@:/+=-]+")
    return sorted({name for name in names if name.startswith(incomplete) and plain.fullmatch(name)})
