"""`check`: what the daemon would make of the file, without starting anything."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from urllib.parse import urlsplit

import click

from quasard.config.load import load
from quasard.config.spec import Command, EntryError, Remote, ServerSpec, Unusable
from quasard.ctl.common import with_places
from quasard.ctl.failure import FAILED
from quasard.ctl.text import cells, complain, count, one_line, pad, paint, say, screen_width, wrap
from quasard.host.commands import SpawnError, resolve
from quasard.host.environment import user_environment
from quasard.host.paths import Places
from quasard.upstream.masking import Masker

_STYLES = {"ok": "green", "warning": "yellow", "error": "red", "disabled": "dim"}
_RUNS_A_SCRIPT = re.compile(r"(python[\d.]*|node)(\.exe)?", re.IGNORECASE)


@click.command()
@with_places
def check(places: Places) -> None:
    """Find what is wrong with the file, without a daemon.

    Resolves each command and variable, and starts no server. Exits 1 if an entry cannot run.
    """
    environ = user_environment(places, inherited=os.environ, record=False)
    config = load(places.config, environ)
    verdicts = [
        (one_line(name), *_check_entry(entry, environ)) for name, entry in config.servers.items()
    ]

    say(places.config, "bold")
    width = screen_width()
    name_width = max((cells(name) for name, _, _ in verdicts), default=0)
    verdict_width = max((len(verdict) for _, verdict, _ in verdicts), default=0)
    indent = name_width + verdict_width + 6
    for name, verdict, text in verdicts:
        shown = paint(verdict.ljust(verdict_width), _STYLES[verdict])
        lines = wrap(one_line(text), width and width - indent)
        print(f"  {pad(name, name_width)}  {shown}  " + ("\n" + " " * indent).join(lines))
    for warning in config.warnings:
        complain(warning, "warning")
    errors = sum(verdict == "error" for _, verdict, _ in verdicts)
    say(f"{count(len(verdicts), 'server')}, {count(errors, 'error')}.")
    if errors:
        sys.exit(FAILED)


def _check_entry(entry: ServerSpec | Unusable, environ: Mapping[str, str]) -> tuple[str, str]:
    if isinstance(entry, Unusable):
        return "error" if entry.state == "invalid" else "disabled", entry.reason
    try:
        if entry.needs_agent:
            target = entry.recipe.resolve(os.getcwd(), os.environ)
        else:
            target = entry.recipe.resolve(None, {})
    except EntryError as error:
        return "warning", f"runs only for an agent that supplies what is missing here: {error}"
    if isinstance(target, Remote):
        verdict, text = "ok", f"{urlsplit(target.url).hostname} (remote; not contacted)"
    else:
        verdict, text = _check_command(target, environ)
    masker = Masker()
    masker.add(target.secrets)
    return verdict, masker.text(text)


def _check_command(command: Command, environ: Mapping[str, str]) -> tuple[str, str]:
    env = {key: value for key, value in {**environ, **command.env}.items() if value is not None}
    try:
        executable = resolve(command.command, env, command.cwd)
    except SpawnError as error:
        return "error", str(error)
    first = command.args[0] if command.args else ""
    if _RUNS_A_SCRIPT.fullmatch(os.path.basename(executable)) and re.search(
        r"\.(py|[cm]?js)$", first
    ):
        script = os.path.join(command.cwd, first)
        if not os.path.exists(script):
            return "error", f'its script {script} does not exist; correct "args" or "cwd"'
    return "ok", executable
