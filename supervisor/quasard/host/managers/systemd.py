"""The daemon as a systemd user unit."""

from __future__ import annotations

import contextlib
import os
import string
import sys

from quasard.host.managers.base import Service, ServiceError, run
from quasard.host.paths import Places, home

assert sys.platform != "win32"

_BAD_FILE = "78"


class SystemdUnit(Service):
    """Owns the user unit for one config file."""

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self.name = "quasar.service" if places.is_users else f"quasar-{places.key}.service"
        # Not $XDG_CONFIG_HOME: agents strip it, and the manager starts before a shell sets it.
        self.path = os.path.join(home(), ".config", "systemd", "user", self.name)

    def text(self) -> str:
        # Slow to import, and every daemon start imports this module.
        from importlib import resources

        template = resources.files("quasar_units").joinpath("quasar.service").read_text("utf-8")
        return string.Template(template).substitute(
            name=self.name,
            config=_escape(self.places.config),
            start=_command_line(self._command("quasard", "--login-env")),
            reload=_command_line(self._command("quasarctl", "reload")),
        )

    def check(self) -> None:
        try:
            _systemctl("show", "--property=Version")
        except ServiceError as error:
            raise ServiceError(
                f"no systemd user manager answers ({error}); `quasarctl up` needs none"
            ) from None

    def install(self) -> None:
        self._define(self.text().encode())
        try:
            _systemctl("enable", self.name)  # This also makes the manager read the file.
        except ServiceError:
            os.unlink(self.path)
            raise

    def uninstall(self) -> None:
        # Remove the file even if no manager runs: while it exists, `up` starts the daemon only
        # through the service.
        with contextlib.suppress(ServiceError):
            _systemctl("disable", "--now", self.name)
        self._forget_failures()
        os.unlink(self.path)
        with contextlib.suppress(ServiceError):
            _systemctl("daemon-reload")

    def start(self) -> None:
        self._forget_failures()  # Or the start limit would refuse someone who has fixed the cause.
        try:
            _systemctl("start", self.name)
        except ServiceError as error:
            raise ServiceError(self.failure() or str(error)) from None

    def stop(self) -> None:
        _systemctl("stop", self.name)

    def failure(self) -> str | None:
        try:
            shown = _systemctl("show", "--property=ActiveState,ExecMainStatus", self.name)
        except ServiceError as error:
            return f"{error}; to do without the service, run `quasarctl service uninstall`"
        facts = dict(line.split("=", 1) for line in shown.splitlines())
        if facts["ActiveState"] not in ("failed", "inactive"):
            return None
        if facts["ExecMainStatus"] == _BAD_FILE:
            return f"{self.name} cannot use {self.places.config}; `quasarctl check` says why"
        return (
            f"{self.name} ended with status {facts['ExecMainStatus']}; "
            f"see `journalctl --user -u {self.name}`"
        )

    def advice(self) -> list[str]:
        with contextlib.suppress(ServiceError):
            if run("loginctl", "show-user", str(os.getuid()), "-p", "Linger") == "Linger=yes\n":
                return []
        return ["It stops when you log out. To keep it running: loginctl enable-linger"]

    def _forget_failures(self) -> None:
        with contextlib.suppress(ServiceError):
            _systemctl("reset-failed", self.name)


def _systemctl(*args: str) -> str:
    # A bridge is often started without the variable that leads to the manager.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    return run("systemctl", "--user", *args, env=env)


def _escape(text: str) -> str:
    """`text` with nothing left that a unit file reads as a quote, a line end or a specifier."""
    return "".join(
        c if c.isprintable() and c not in '\\"' else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in text
    ).replace("%", "%%")


def _command_line(command: list[str]) -> str:
    program = command[0]
    if not program.isprintable() or set(program) & set("\\\"'$"):
        # systemd takes no quote or backslash in a program's path, however it is written.
        command = ["/bin/sh", "-c", 'exec "$0" "$@"', *command]
    return " ".join(f'"{_escape(word).replace("$", "$$")}"' for word in command)
