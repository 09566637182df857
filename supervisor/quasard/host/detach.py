"""Starts a daemon that outlives whoever started it."""

from __future__ import annotations

import os
import sys

from quasard.host import lock
from quasard.host.paths import Places, module_command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

_LONGEST_REASON = 16384


def start_daemon(places: Places, *, environ: Mapping[str, str] | None) -> Callable[[], str | None]:
    """Start the daemon for `places`, through its service if it has one.

    `environ` is the environment of the person who starts it, or None when an agent does. The
    result gives None while a daemon may still come up, and then the reason why none will.
    """
    # Imported here, so that a bridge that finds its daemon running starts faster.
    from quasard.host import environment, service, variables

    places.prepare()
    if unit := service.installed(places):
        if environ is not None:
            environment.record_workspace(places, environ)
        try:
            unit.start()
        except service.ServiceError as error:
            reason = str(error)
            return lambda: reason
        return unit.failure

    command = [*module_command("quasard.daemon.main"), "--config", places.config, "--background"]
    if environ is None:
        return _launch(places, [*command, "--login-env"], environment.session_only(os.environ))
    return _launch(places, command, variables.cleaned(environ))


def _launch(places: Places, command: list[str], env: dict[str, str]) -> Callable[[], str | None]:
    import tempfile
    import threading

    # The daemon will be no child of ours, so its exit shows only as the end of its stdout. Its
    # stderr is a file, since a pipe would break when we leave.
    with tempfile.TemporaryFile(dir=places.state) as stderr:
        ended, stdout = os.pipe()
        try:
            _spawn_detached(command, env, stdout, stderr.fileno())
        finally:
            os.close(stdout)
        stderr_copy = os.dup(stderr.fileno())
    final_stderr: list[str] = []

    def await_exit() -> None:
        with open(ended, "rb", 0) as pipe, open(stderr_copy, "rb", 0) as file:
            pipe.read()
            file.seek(0)
            final_stderr.append(file.read(_LONGEST_REASON).decode(errors="replace").strip())

    def failure() -> str | None:
        if not final_stderr or lock.held(places.lock):
            return None
        return final_stderr[0] or f"the daemon ended without a word; see {places.daemon_log}"

    threading.Thread(target=await_exit, daemon=True).start()
    return failure


def _spawn_detached(command: list[str], env: dict[str, str], stdout: int, stderr: int) -> None:
    """Run `command` through a parent that exits at once, since agents kill whole process trees."""
    import subprocess
    from functools import partial

    run = partial(
        subprocess.run,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        env=env,
        cwd=os.path.abspath(os.sep),
    )
    if sys.platform == "win32":
        script = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdout=1, stderr=2)"
        intermediate = [sys.executable, "-I", "-c", script, *command]
        detached = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        try:
            run(intermediate, creationflags=detached | subprocess.CREATE_BREAKAWAY_FROM_JOB)
        except PermissionError:  # Our Job Object does not allow breakaway.
            run(intermediate, creationflags=detached)
    else:
        run(["/bin/sh", "-c", '"$@" &', "sh", *command], start_new_session=True)
