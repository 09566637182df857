"""What the service managers have in common."""

from __future__ import annotations

import abc
import os
import subprocess
from collections.abc import Mapping

from quasard.host.paths import Places, launcher, write_private

_COMMAND_SECONDS = 120


class ServiceError(Exception):
    """The service manager is missing or refused. The text says which."""


class Service(abc.ABC):
    """Owns the service definition for one config file, whether or not it is installed."""

    name: str
    #: The file that defines the service. It is installed for as long as this exists.
    path: str

    def __init__(self, places: Places) -> None:
        self.places = places

    @abc.abstractmethod
    def check(self) -> None:
        """Raise ServiceError unless the manager can be reached."""

    @abc.abstractmethod
    def install(self) -> None:
        """Define the service so that it starts at login."""

    @abc.abstractmethod
    def uninstall(self) -> None: ...

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def stop(self) -> None: ...

    @abc.abstractmethod
    def failure(self) -> str | None:
        """After `start`: None while the daemon may still come up, else the reason."""

    @abc.abstractmethod
    def advice(self) -> list[str]:
        """What a person who has just installed it should know."""

    def _command(self, script: str, *args: str) -> list[str]:
        return [*launcher(script), "--config", self.places.config, *args]

    def _define(self, content: bytes) -> None:
        try:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            write_private(self.path, content)
        except OSError as error:
            raise ServiceError(f"cannot write {self.path}: {error.strerror}") from None


def run(*command: str, env: Mapping[str, str] | None = None) -> str:
    """The output of one of the manager's commands. Raises ServiceError with its complaint."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            timeout=_COMMAND_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ServiceError(f"cannot run {command[0]}: {error}") from None
    if done.returncode:
        raise ServiceError(f"`{' '.join(command)}` failed: {(done.stderr or done.stdout).strip()}")
    return done.stdout
