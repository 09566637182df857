"""Starts and stops the daemon of one file, and waits until that has happened."""

from __future__ import annotations

import time

from quasard.client import run_flags
from quasard.client.blocking import Client, Disconnected, NoDaemon
from quasard.host import lock
from quasard.host.paths import Places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

_PATIENCE_SECONDS = 60
_LOOK_SECONDS = 0.005


class LaunchError(Exception):
    pass


def start(places: Places, *, environ: Mapping[str, str] | None) -> None:
    """`environ` is that of the person who asks, or None for an agent."""
    run_flags.clear_down(places)
    revive(places, environ)


def revive(places: Places, environ: Mapping[str, str] | None) -> None:
    """See that a daemon runs, unless someone says `down` meanwhile."""
    from quasard.host.detach import start_daemon

    places.prepare()
    failure: Callable[[], str | None] | None = None
    turn = None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    try:
        while not answers(places):
            if run_flags.is_down(places):
                raise LaunchError("Quasar was stopped; `quasarctl up` starts it")
            if failure is not None:
                if reason := failure():
                    raise LaunchError(reason.removeprefix("quasard: "))
            # Of twenty bridges one pays for a start, and none while the old daemon is leaving.
            elif not lock.held(places.lock) and (turn := lock.acquire(places.lock + ".start")):
                failure = start_daemon(places, environ=environ)
            if time.monotonic() > deadline:
                raise LaunchError(f"the daemon does not answer; see {places.daemon_log}")
            time.sleep(_LOOK_SECONDS if failure else 4 * _LOOK_SECONDS)
    finally:
        if turn is not None:
            turn.release()


def stop(places: Places) -> bool:
    """False if none was running."""
    from quasard.host import service

    running = lock.held(places.lock)
    if running or run_flags.was_started(places):
        run_flags.note_down(places)
    if unit := service.installed(places):
        try:
            unit.stop()
        except service.ServiceError as error:
            if not running:
                raise LaunchError(str(error)) from None
    deadline, asked = time.monotonic() + _PATIENCE_SECONDS, False
    while lock.held(places.lock):
        if time.monotonic() > deadline:
            raise LaunchError(f"the daemon does not stop; see {places.daemon_log}")
        asked = asked or _ask(places, "shutdown") is not None
        time.sleep(_LOOK_SECONDS)
    if running:
        run_flags.note_down(places)  # A daemon that was only just starting has cleared it.
    return running


def answers(places: Places) -> bool:
    version = _ask(places, "version")
    return version is not None and not version.get("stopping")


def _ask(places: Places, method: str) -> dict[str, object] | None:
    try:
        with Client(places.control_socket) as client:
            return client.request(method)
    except (NoDaemon, Disconnected):
        return None
