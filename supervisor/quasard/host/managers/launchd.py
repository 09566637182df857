"""The daemon as a launchd agent."""

from __future__ import annotations

import contextlib
import os
import plistlib
import re
import sys
import time

from quasard.host.managers.base import Service, ServiceError, run
from quasard.host.paths import Places, home

assert sys.platform != "win32"

_EXIT_SECONDS = 20


class LaunchdAgent(Service):
    """Owns the plist and the launchd job for one config file."""

    def __init__(self, places: Places) -> None:
        super().__init__(places)
        self.name = f"local.quasar.{places.key}"
        self.path = os.path.join(home(), "Library", "LaunchAgents", f"{self.name}.plist")
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self.name}"

    def check(self) -> None:
        try:
            run("launchctl", "print", self._domain)
        except ServiceError as error:
            raise ServiceError(
                f"an agent needs a desktop login ({error}); `quasarctl up` needs none"
            ) from None

    def install(self) -> None:
        agent = {
            "Label": self.name,
            "ProgramArguments": self._command("quasard", "--login-env", "--background"),
            "RunAtLoad": True,
            # With plain `true`, launchd would restart the daemon after a clean stop too.
            "KeepAlive": {"SuccessfulExit": False},
            # Time to finish open calls and stop the servers, before KILL.
            "ExitTimeOut": _EXIT_SECONDS,
            # Every other type is throttled, and someone waits for each tool call.
            "ProcessType": "Interactive",
        }
        try:
            content = plistlib.dumps(agent)
        except ValueError as error:
            raise ServiceError(f"launchd cannot be given this path: {error}") from None
        self.stop()  # A loaded agent keeps its old definition.
        run("launchctl", "enable", self._target)
        self._define(content)

    def uninstall(self) -> None:
        self.stop()
        os.unlink(self.path)

    def start(self) -> None:
        if self._describe() is not None:
            run("launchctl", "kickstart", self._target)
            return
        try:
            run("launchctl", "bootstrap", self._domain, self.path)
        except ServiceError:
            if self._describe() is None:  # Otherwise another bridge was quicker.
                raise

    def stop(self) -> None:
        """Unloads it until the next login: a loaded agent that fails would be started again."""
        if self._describe() is None:
            return
        # bootout may return, with or without an error, while the daemon is still stopping.
        with contextlib.suppress(ServiceError):
            run("launchctl", "bootout", self._target)
        deadline = time.monotonic() + _EXIT_SECONDS + 5
        while self._describe() is not None:
            if time.monotonic() > deadline:
                raise ServiceError(f"launchd did not unload {self.name}")
            time.sleep(0.05)

    def failure(self) -> str | None:
        # Apple does not keep this output stable. If it changes, the caller's deadline still ends
        # the wait.
        described = self._describe()
        if described is None:
            return f"{self.name} is no longer loaded"
        status = re.search(r"^\s*last exit code = ([1-9]\d*)", described, re.MULTILINE)
        if status is None or re.search(r"^\s*pid = ", described, re.MULTILINE):
            return None
        return f"{self.name} ended with status {status[1]}; try `quasarctl check` and `logs`"

    def advice(self) -> list[str]:
        return ["It runs while you are logged in to the desktop."]

    def _describe(self) -> str | None:
        try:
            return run("launchctl", "print", self._target)
        except ServiceError:
            return None
