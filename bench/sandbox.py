"""A scratch home, and the processes started in it. Closing it ends them all."""

from __future__ import annotations

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

from bench import install, server, usage
from bench.errors import Failed, WrongReply
from bench.links import Lines

Command = Sequence[str | Path]
Servers = Mapping[str, Mapping[str, Any]]


def entry(**options: object) -> dict[str, Any]:
    """The benchmark's server, as `mcp.json` names it."""
    arguments = [f"{name}={value}" for name, value in options.items()]
    return {"command": sys.executable, "args": ["-I", server.__file__, *arguments]}


def command_of(entry: Mapping[str, Any]) -> list[str]:
    return [entry["command"], *entry["args"]]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Sandbox(contextlib.ExitStack):
    """Owns a scratch home and the processes started in it."""

    def __init__(self) -> None:
        super().__init__()
        self.home = Path(tempfile.mkdtemp(prefix="bench-"))
        self.callback(shutil.rmtree, self.home, ignore_errors=True)
        self.project = self.home / "project"
        self.project.mkdir()
        self.env = {"HOME": str(self.home), "PATH": install.search_path(), "LANG": "C.UTF-8"}
        self._log = self.enter_context((self.home / "output.log").open("ab"))

    def write(self, path: Path, content: object) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2))

    def spawn(self, command: Command) -> int:
        process = self._open(command, subprocess.DEVNULL, self._log.fileno())
        self.callback(_end, process)
        return process.pid

    def pipe(self, command: Command) -> tuple[Lines, int]:
        """A link to a new process's stdio, and its pid. Closing the link ends the process."""
        process = self._open(command, subprocess.PIPE, subprocess.PIPE)
        self.callback(_end, process)
        assert process.stdin
        assert process.stdout
        link = Lines(process.stdout.fileno(), process.stdin.fileno(), lambda: _end(process))
        return link, process.pid

    def run(self, command: Command, expect: str = "") -> str:
        with self._open(command, subprocess.DEVNULL, subprocess.PIPE) as process:
            try:
                output = process.communicate()[0].decode()
            finally:
                process.kill()
        if process.returncode:
            raise Failed(f"exit status {process.returncode}: {output[-100:]}{self.log_tail()}")
        if expect not in output:
            raise WrongReply(f"wanted {expect!r} in {output!r:.100}")
        return output

    def log_tail(self) -> str:
        return Path(self._log.name).read_text(errors="replace")[-300:]

    def _open(self, command: Command, stdin: int, stdout: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=self._log, cwd=self.project, env=self.env
        )


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is not None:
        return
    family = usage.tree(process.pid)
    with process:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        for member in family:  # psutil makes sure that the pid still means the same process.
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
