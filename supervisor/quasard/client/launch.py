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

_TIMEOUT_SECONDS = 60
_POLL_SECONDS = 0.005


class LaunchError(Exception):
    """The daemon could not be started or stopped. The text says why."""


def start(places: Places, *, environ: Mapping[str, str] | None) -> None:
    """Start a daemon. `environ` is the user's environment, or None when an agent asks."""
    run_flags.clear_down(places)
    ensure_running(places, environ)


def ensure_running(places: Places, environ: Mapping[str, str] | None) -> None:
    """Start a daemon if none answers. Gives up if `quasarctl down` is run meanwhile."""
    from quasard.host.detach import start_daemon

    places.prepare()
    failure: Callable[[], str | None] | None = None
    start_lock = None
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    try:
        while not answers(places):
            if run_flags.is_down(places):
                raise LaunchError("Quasar was stopped; `quasarctl up` starts it")
            if failure is not None:
                if reason := failure():
                    raise LaunchError(reason.removeprefix("quasard: "))
            # When many bridges start together, only the one with the start lock launches a daemon,
            # and only after the old daemon has released its lock.
            elif not lock.held(places.lock) and (
                start_lock := lock.acquire(places.lock + ".start")
            ):
                failure = start_daemon(places, environ=environ)
            if time.monotonic() > deadline:
                raise LaunchError(f"the daemon does not answer; see {places.daemon_log}")
            time.sleep(_POLL_SECONDS if failure else 4 * _POLL_SECONDS)
    finally:
        if start_lock is not None:
            start_lock.release()


def stop(places: Places) -> bool:
    """Stop the daemon. Returns False if none was running."""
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
    deadline, asked = time.monotonic() + _TIMEOUT_SECONDS, False
    while lock.held(places.lock):
        if time.monotonic() > deadline:
            raise LaunchError(f"the daemon does not stop; see {places.daemon_log}")
        asked = asked or _ask(places, "shutdown") is not None
        time.sleep(_POLL_SECONDS)
    if running:
        run_flags.note_down(places)  # A daemon that was still starting may have cleared the flag.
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
