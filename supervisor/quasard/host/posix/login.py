"""Asks the user's login shell for its environment."""

from __future__ import annotations

import contextlib
import os
import pwd
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping

assert sys.platform != "win32"

STANDARD_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
SESSION_VARIABLES = frozenset(
    {"HOME", "USER", "LOGNAME", "SHELL", "ZDOTDIR", "TMPDIR", "TZ", "LANG", "LC_ALL", "LC_CTYPE"}
    | {"DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "SSH_AUTH_SOCK"}
    | {"XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"}
)

#: Flags, and the seconds that each try may take. nvm and mise set themselves up only in an
#: interactive shell; but that is also where start-up files wait for a key or turn into tmux.
TRIES = ((["-l", "-i"], 5.0), (["-l"], 3.0))

# Start-up files can test for this variable to skip slow or interactive work.
_REPORT_VARIABLE = "QUASAR_READING_ENVIRONMENT"
# This command means the same in sh, fish, csh and nushell. It writes to a file, since start-up
# files may print a banner to stdout.
_REPORT = f"""/bin/sh -c 'exec /usr/bin/env -0 >"${_REPORT_VARIABLE}"'"""


def login_environment(base: Mapping[str, str]) -> dict[str, str] | None:
    """What the login shell makes of `base`, or None if it does not say."""
    shell = base.get("SHELL") or _account_shell()
    for flags, seconds in TRIES:
        if os.path.basename(shell) in ("csh", "tcsh"):
            flags = []  # They accept -l only alone, and read their rc file in any case.
        with contextlib.suppress(OSError):
            if env := _ask([shell, *flags, "-c", _REPORT], base, seconds):
                return env
    return None


def _account_shell() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_shell or "/bin/sh"
    except KeyError:  # Containers run under ids that have no account.
        return "/bin/sh"


def _ask(command: list[str], base: Mapping[str, str], seconds: float) -> dict[str, str]:
    home = os.path.expanduser("~")
    with tempfile.NamedTemporaryFile(prefix="quasar-") as report:
        # In a session of its own it has no terminal, so a prompt fails instead of waiting.
        shell = subprocess.Popen(
            command,
            env={"HOME": home, **base, _REPORT_VARIABLE: report.name},
            cwd=home,  # Anywhere else, direnv or mise would add that project's settings.
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                shell.wait(seconds)
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(shell.pid, signal.SIGKILL)
            shell.wait()
        entries = (entry.partition("=") for entry in os.fsdecode(report.read()).split("\0"))
    return {name: value for name, _, value in entries if name and name != _REPORT_VARIABLE}
