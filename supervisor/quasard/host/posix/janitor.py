"""Ends the servers of a daemon that was killed.

The janitor is a shell that waits on a pipe which only the daemon holds open. When the pipe closes,
the shell execs this module, which sweeps: it kills what the daemon left running. If the janitor is
killed too, the next daemon sweeps before it starts anything. Both find the processes through the
`TreeRegistry` and through the tree ids in their environments.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import trio

# ruff: noqa: E402 - On the other platform, mypy must stop before these imports.
assert sys.platform != "win32"

from quasard.host.posix import processes
from quasard.host.posix.trees import ProcessScanner, Tree, is_alive
from quasard.host.variables import cleaned

_FORMAT = 1
_INPUT_SECONDS = 0.25
_TERM_SECONDS = 0.5
# The names come by the environment, so that `pkill -9 -f quasard` does not match the janitor.
_SCRIPT = 'trap "" HUP INT TERM; read -r line; exec "$PYTHON" -P -m "$MODULE" "$REGISTRY"'


class TreeRegistry:
    """Owns a folder that lists one daemon's process trees, as an empty file PID-START for each.

    The folder is named for the daemon's run. Trees are also found by their ids, so a full disk or a
    deleted folder is no error.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.run = os.path.basename(folder)

    @classmethod
    def create(cls, parent: str) -> TreeRegistry:
        registry = cls(os.path.join(parent, _this_boot() + os.urandom(8).hex()))
        with contextlib.suppress(OSError):
            os.makedirs(registry.folder, 0o700)
        return registry

    def add(self, pid: int, started: int) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(f"{self.folder}/{pid}-{started}", os.O_CREAT | os.O_WRONLY, 0o600))

    def remove(self, pid: int, started: int) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self.folder}/{pid}-{started}")

    def roots(self) -> Iterator[tuple[int, int]]:
        for name in _listing(self.folder):
            pid, _, started = name.partition("-")
            if pid.isdecimal() and started.isdecimal():
                yield int(pid), int(started)

    def discard(self) -> None:
        for root in self.roots():
            self.remove(*root)
        with contextlib.suppress(OSError):
            os.rmdir(self.folder)


def _this_boot() -> str:
    return f"v{_FORMAT}-{processes.boot()}-"


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


async def sweep(registry: TreeRegistry, *, just_died: bool) -> None:
    """Kill what the registry's daemon left running. `just_died`: its pids are not yet reused."""
    if registry.run.startswith(_this_boot()):
        # Some time after the daemon died, a dead server's pid may be the id of an unrelated
        # session.
        roots = [root for root in registry.roots() if just_died or is_alive(*root)]
        tree = Tree(ProcessScanner(), registry.run, roots)
        await tree.refresh()
        with trio.move_on_after(_INPUT_SECONDS if just_died else 0):
            await tree.wait()  # Their stdin has closed, which makes most servers exit.
        await tree.end(_TERM_SECONDS)
    registry.discard()


async def sweep_predecessors(parent: str) -> None:
    for run in _listing(parent):
        await sweep(TreeRegistry(os.path.join(parent, run)), just_died=False)


async def supervise(registry: TreeRegistry, task_status: trio.TaskStatus[None]) -> None:
    """Keep a janitor running until cancelled. Stop the registry's trees before cancelling."""
    env = cleaned(os.environ) | {
        "PYTHON": sys.executable,
        "MODULE": __name__,
        "REGISTRY": registry.folder,
    }

    async def spawn_janitor() -> trio.Process:
        return await trio.lowlevel.open_process(
            ["/bin/sh", "-c", _SCRIPT, "janitor"],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=env,
            cwd="/",
            start_new_session=True,
        )

    janitor = await spawn_janitor()
    try:
        task_status.started()
        while True:
            await janitor.wait()
            await _kill(janitor)
            await trio.sleep(0.1)
            with contextlib.suppress(OSError):
                janitor = await spawn_janitor()
    finally:
        with trio.CancelScope(shield=True):
            await _kill(janitor)


async def _kill(janitor: trio.Process) -> None:
    assert janitor.stdin is not None
    janitor.kill()  # Before its pipe closes, or it would sweep.
    await janitor.wait()
    await janitor.stdin.aclose()


if __name__ == "__main__":
    trio.run(lambda: sweep(TreeRegistry(sys.argv[1]), just_died=True))
