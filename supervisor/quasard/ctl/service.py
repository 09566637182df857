"""`service install` and `service uninstall`."""

from __future__ import annotations

import contextlib
import os

import click

from quasard.client import launch
from quasard.config.load import load
from quasard.ctl.common import FAILED, Failure, config_option, say, with_places
from quasard.ctl.control import require_file
from quasard.ctl.lifecycle import up
from quasard.host.paths import Places
from quasard.host.service import Service, ServiceError, installed, service_for


@click.group()
@config_option
def service() -> None:
    """Run the daemon from login on, under systemd or launchd."""


@service.command()
@with_places
def install(places: Places) -> None:
    """Install a service for the file, and start it.

    It takes over from a daemon that is running. Run it again after moving Quasar.
    """
    unit = service_for(places)
    if unit is None:
        raise Failure(
            "there is no service for this system. `quasarctl up` starts the daemon, "
            "and so does the first agent that connects."
        )
    # Whatever can be foreseen must fail before a daemon that works is stopped.
    require_file(places, FAILED)
    load(places.config, os.environ)
    try:
        unit.check()
        _take_over(places, unit)
    except (ServiceError, launch.LaunchError) as error:
        raise Failure(f"cannot install a service for {places.config}: {error}") from None
    say(f"Installed and started {unit.name}.")
    say(f"  File:    {places.config}")
    say(f"  Service: {unit.path}")
    say(f"  Socket:  {places.agent_socket}")
    for line in unit.advice():
        say(line)
    # The service lacks variables that only this shell had. The table of `up` shows any server that
    # fails without them.
    say()
    click.get_current_context().invoke(up)


def _take_over(places: Places, unit: Service) -> None:
    was_running = launch.stop(places)
    try:
        unit.install()
        launch.start(places, environ=os.environ)
    except (ServiceError, launch.LaunchError):
        # Every later start would go through the broken service.
        with contextlib.suppress(ServiceError, launch.LaunchError):
            if installed(places):
                unit.uninstall()
            if was_running:
                launch.start(places, environ=os.environ)
        raise


@service.command()
@with_places
def uninstall(places: Places) -> None:
    """Stop the file's service, and remove it.

    The file and the logs stay.
    """
    unit = installed(places)
    if unit is None:
        say(f"No service is installed for {places.config}.")
        return
    try:
        with contextlib.suppress(ServiceError, launch.LaunchError):  # No manager need be running.
            launch.stop(places)
        unit.uninstall()
    except ServiceError as error:
        raise Failure(f"cannot remove {unit.name}: {error}") from None
    say(f"Stopped and removed {unit.name}. `quasarctl up` starts the daemon without it.")
