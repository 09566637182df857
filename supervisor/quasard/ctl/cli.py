"""The list of commands. Each one's module is imported when it is asked for."""

from __future__ import annotations

import importlib

import click

from quasard import __version__
from quasard.ctl.common import config_option
from quasard.ctl.failure import did_you_mean

# Section -> command -> "module:attribute" under quasard.ctl.
SECTIONS = {
    "Run": {
        "init": "init:init",
        "up": "lifecycle:up",
        "down": "lifecycle:down",
        "start": "lifecycle:start",
        "stop": "lifecycle:stop",
        "restart": "lifecycle:restart",
        "reload": "lifecycle:reload",
        "service": "service:service",
    },
    "Look": {
        "status": "cli_quick:status",
        "logs": "logs:logs",
        "trace": "trace:trace",
        "check": "check:check",
    },
    "Use": {
        "tools": "tools:tools",
        "call": "cli_quick:call",
        "connect": "cli_quick:connect",
        "socket": "addresses:socket",
        "url": "addresses:url",
    },
    "Set up": {
        "add": "entries:add",
        "remove": "entries:remove",
        "enable": "entries:enable",
        "disable": "entries:disable",
        "import": "adopt.commands:import_command",
        "adopt": "adopt.commands:adopt",
        "login": "login:login",
        "logout": "login:logout",
        "completion": "completion:completion",
    },
}
COMMANDS = {name: target for section in SECTIONS.values() for name, target in section.items()}


class LazyGroup(click.Group):
    """A click group that imports each command's module only when the command is needed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in COMMANDS and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"No such command {name!r}.{did_you_mean(name, COMMANDS)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        column = max(map(len, COMMANDS))
        room = formatter.width - column - 4
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(column), _load(name).get_short_help_str(room)) for name in names]
                )


def _load(name: str) -> click.Command:
    module, attribute = COMMANDS[name].split(":")
    command: click.Command = getattr(importlib.import_module(f"quasard.ctl.{module}"), attribute)
    return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@config_option
@click.version_option(__version__, message="%(prog)s %(version)s")
def quasarctl() -> None:
    """Run your MCP servers once, keep them alive, and let every agent share them."""
