"""Shell completion: the script that a shell sources, and the names that only a daemon knows."""

from __future__ import annotations

import json
import os
from typing import Any

import click
from click.shell_completion import get_completion_class

from quasard.ctl.arguments import properties
from quasard.ctl.common import completions, config_option, places_of
from quasard.ctl.control import ask, caller
from quasard.ctl.failure import Failure

SHELLS = ("bash", "zsh", "fish")
# No space may follow `key=`. fish knows that; these amend click's scripts for bash and zsh.
_SCRIPT_PATCHES = {
    "    return 0\n": "    [[ ${COMPREPLY-} != *= ]] || compopt -o nospace\n    return 0\n",
    "compadd -U ": 'compadd -U -S "${${completions[1]:#*=}:+ }" ',
}


@click.command()
@click.argument("shell", type=click.Choice(SHELLS), required=False)
@config_option
@click.pass_context
def completion(context: click.Context, shell: str | None) -> None:
    """Print the script that completes names in your shell.

    \b
    In ~/.bashrc:                   eval "$(quasarctl completion bash)"
    In ~/.zshrc, after compinit:    eval "$(quasarctl completion zsh)"
    In ~/.config/fish/config.fish:  quasarctl completion fish | source
    """
    shell = shell or os.path.basename(os.environ.get("SHELL", ""))
    completer = get_completion_class(shell)
    if completer is None:
        raise click.UsageError(f"Name your shell: one of {', '.join(SHELLS)}.")
    root = context.find_root().command
    script = completer(root, {}, "quasarctl", "_QUASARCTL_COMPLETE").source()
    for old, new in _SCRIPT_PATCHES.items():
        script = script.replace(old, new)
    click.echo(script)


def complete_tools(context: click.Context, _: Any, incomplete: str) -> list[str]:
    tools = _tools(context, None)
    full = completions([tool["merged_name"] for tool in tools], incomplete)
    return full or completions([tool["name"] for tool in tools], incomplete)


def complete_arguments(context: click.Context, _: Any, incomplete: str) -> list[str]:
    declared: dict[str, Any] = {}
    for tool in _tools(context, context.params.get("tool")):
        declared |= properties(tool.get("inputSchema"))
    words = context.params.get("pairs") or ()
    # bash splits `key=value` into three words, and wants only the last one completed.
    pairs = "\0".join(words).replace("\0=\0", "=").removesuffix("\0=").split("\0")
    if words and "=" not in pairs[-1]:
        return completions(_choices(declared.get(pairs[-1])), incomplete)
    key, equals, _ = incomplete.partition("=")
    if equals:
        return completions((f"{key}={value}" for value in _choices(declared.get(key))), incomplete)
    given = {word.partition("=")[0] for word in pairs}
    return completions((f"{key}=" for key in declared if key not in given), incomplete)


def _choices(schema: object) -> list[str]:
    match schema:
        case {"enum": [*values]}:
            return [value if isinstance(value, str) else json.dumps(value) for value in values]
        case {"type": "boolean"}:
            return ["true", "false"]
        case _:
            return []


def _tools(context: click.Context, match: str | None) -> list[dict[str, Any]]:
    try:
        return list(ask(places_of(context), "tools", match=match, **caller())["tools"])
    except (Failure, OSError):
        return []
