"""`up`, `down`, `start`, `stop`, `restart` and `reload`: the commands that change what runs."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import click

from quasard import __version__
from quasard.client import launch
from quasard.ctl import table
from quasard.ctl.common import complete_servers, with_places
from quasard.ctl.control import Session, ask, require_file
from quasard.ctl.failure import FAILED, Failure
from quasard.ctl.status import render
from quasard.ctl.text import complain, one_line, say
from quasard.host.paths import Places

POLL_SECONDS = 0.03
# In a pipe there is no spinner, so a wait this long prints a line instead.
SLOW_SECONDS = 2

names_argument = click.argument(
    "names", metavar="[NAME]...", nargs=-1, shell_complete=complete_servers
)


@click.command()
@with_places
def up(places: Places) -> None:
    """Start the daemon in the background, and wait for the servers.

    Goes through the service if one is installed, and replaces a daemon of another version.
    Releases the entries that wait because git changed them.
    """
    require_file(places, FAILED)
    with _progress("Starting the daemon") as show:
        _start_daemon(places)
        # A daemon cannot tell who had it started, least of all through a service.
        released = ask(places, "reload", keep_env=True).get("released")
        failed = _wait_for_servers(places, show)
    if released:
        say(f"Released {one_line(', '.join(released))}.")
    status = ask(places, "status", memory=True)
    print("\n".join(render(status, table.AT_A_GLANCE, in_full=False)))
    for server in status["servers"]:
        if server["name"] in failed and server["state"] in ("backoff", "starting"):
            [full] = ask(places, "status", name=server["name"])["servers"]
            complain(_with_tail(f"{server['name']} does not start.", full), "warning")


def _start_daemon(places: Places) -> None:
    try:
        launch.start(places, environ=os.environ)
        if (running := ask(places, "version")["version"]) != __version__:
            say(f"Replacing the daemon of version {running} with {__version__}.")
            launch.stop(places)
            launch.start(places, environ=os.environ)
    except launch.LaunchError as error:
        raise Failure(str(error)) from None


def _wait_for_servers(places: Places, show: Callable[[str], None]) -> set[str]:
    """Wait until each server has started or has failed once. Returns those that failed."""
    failed: set[str] = set()
    with Session(places) as session:
        while True:
            servers = session.ask("status", memory=False)["servers"]
            failed.update(server["name"] for server in servers if server["state"] == "backoff")
            waiting = [
                server["name"]
                for server in servers
                # A lazy server is started to be listed, and then stopped.
                if server["state"] in ("starting", "stopping") and server["name"] not in failed
            ]
            if not waiting:
                return failed
            more = f" and {len(waiting) - 5} more" if len(waiting) > 5 else ""
            show(f"Waiting for {', '.join(waiting[:5])}{more}")
            time.sleep(POLL_SECONDS)


@click.command()
@with_places
def down(places: Places) -> None:
    """Stop the daemon and every server.

    Agents that are still connected do not start it again.
    """
    try:
        with _progress("Stopping"):
            stopped = launch.stop(places)
    except launch.LaunchError as error:
        raise Failure(str(error)) from None
    say(f"{'Stopped the daemon' if stopped else 'No daemon was running'} for {places.config}.")


@click.command()
@names_argument
@with_places
def start(places: Places, names: tuple[str, ...]) -> None:
    """Start servers now, skipping any backoff.

    No NAME means every server. Waits; if one fails, prints its stderr and exits 1.
    """
    _change_servers(places, "start", names, "Starting", "Started")


@click.command()
@names_argument
@with_places
def stop(places: Places, names: tuple[str, ...]) -> None:
    """Stop servers, once their open calls have ended.

    No NAME means every server. The daemon runs on.
    """
    _change_servers(places, "stop", names, "Stopping", "Stopped")


@click.command()
@names_argument
@with_places
def restart(places: Places, names: tuple[str, ...]) -> None:
    """Restart servers, without losing a call.

    No NAME means every server. Waits; if one fails, prints its stderr and exits 1.
    """
    _change_servers(places, "restart", names, "Restarting", "Restarted")


def _change_servers(
    places: Places, method: str, names: tuple[str, ...], doing: str, done: str
) -> None:
    with _progress(f"{doing} {', '.join(names) or 'every server'}"):
        outcome = ask(places, method, names=list(names), env=dict(os.environ))
    if failed := outcome["failed"]:
        message = f"cannot {method} {failed['name']} ({places.config}): {failed['detail']}"
        raise Failure(_with_tail(message, failed))
    say(f"{done} {one_line(', '.join(outcome['servers'])) or 'nothing'}.")


def _with_tail(message: str, server: dict[str, Any]) -> str:
    tail = [f"  {line}" for line in server.get("stderr_tail") or ()]
    return "\n".join([message, "Its last lines on stderr:", *tail]) if tail else message


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@with_places
def reload(places: Places, dry_run: bool) -> None:
    """Apply the file now, and say what changed.

    Saving the file does the same. This also reads your environment again, and releases
    the entries that wait because git changed them.
    """
    with _progress("Reloading"):
        outcome = ask(places, "reload", dry_run=dry_run, env=dict(os.environ))
    if outcome["error"]:
        raise Failure(f"{outcome['error']}\nNothing was changed.")
    verbs = {
        "released": "release",
        "added": "add",
        "removed": "remove",
        "restarted": "restart",
        "updated": "update",
    }
    changes = [key for key in verbs if outcome.get(key)]  # An older daemon releases nothing.
    for key in changes:
        lead = f"Would {verbs[key]}" if dry_run else key.capitalize()
        say(f"{lead} {one_line(', '.join(outcome[key]))}.")
    if not changes:
        say("No changes.")
    for warning in outcome["warnings"]:
        complain(warning, "warning")
    for name, reason in outcome["invalid"].items():
        complain(f"{name} is invalid in {places.config}: {reason}")
    if outcome["invalid"]:
        sys.exit(FAILED)


@contextlib.contextmanager
def _progress(first: str) -> Iterator[Callable[[str], None]]:
    """Show on stderr what is being waited for. Yields a function that changes the text."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(one_line(first))) as spinner:
            yield lambda text: spinner.update(Text(one_line(text)))
        return
    quiet_until, shown = time.monotonic() + SLOW_SECONDS, first

    def show(text: str) -> None:
        nonlocal quiet_until, shown
        if text != shown and time.monotonic() > quiet_until:
            print(one_line(text), file=sys.stderr)
            quiet_until, shown = time.monotonic() + SLOW_SECONDS, text

    yield show
