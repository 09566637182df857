"""A scratch project with a real daemon, real clients, and a check that nothing is left."""

import contextlib
import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

from quasard.client import launch
from quasard.client.blocking import Client
from quasard.host.paths import Places
from tests.support.agent import PATIENCE, Agent

ROOT = Path(__file__).parents[2]
MOCK = str(Path(__file__).with_name("mock_server.py"))
QUASARCTL = [sys.executable, "-m", "quasard.ctl.main"]
QUASARD = [sys.executable, "-m", "quasard.daemon.main"]


def mock(*arguments, **fields):
    """An entry for the mock server."""
    return {"command": sys.executable, "args": ["-S", MOCK, *map(str, arguments)], **fields}


def until(condition, seconds=PATIENCE):
    """Wait for `condition` to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)
    return found


def alive(pid):
    try:
        process = psutil.Process(pid)
        # Its first thread shows as a zombie while others still hold its descriptors.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


def recorded(path, method=None):
    """The (pid, message) pairs that mock servers wrote to `--record path`."""
    lines = Path(path).read_bytes().split(b"\n")[:-1] if Path(path).exists() else []
    pairs = [(int(pid), json.loads(text)) for pid, text in (line.split(b" ", 1) for line in lines)]
    return [pair for pair in pairs if method in (None, pair[1].get("method"))]


class Workspace:
    def __init__(self, folder):
        # Clean-up kills every process that has this home, so it must not be the account's own.
        real_home = Path(f"~{getpass.getuser()}").expanduser()
        assert Path(os.environ["HOME"]) != real_home, "set HOME to a scratch folder first"
        self.folder = Path(folder)
        self.config = self.folder / ".quasar" / "mcp.json"
        self.config.parent.mkdir(parents=True, exist_ok=True)
        self.places = Places(str(self.config))
        self.daemon = None
        self._home = os.environ["HOME"]
        self._cleanup = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self._cleanup.close()
            launch.stop(self.places)
            if self.daemon is not None:
                self.daemon.wait(PATIENCE)
            until(lambda: not self.processes())
        finally:
            for process in self.processes():
                process.kill()
            if not self.places.agent_socket.startswith(self._home):  # A long home's lie in /tmp.
                shutil.rmtree(os.path.dirname(self.places.agent_socket), ignore_errors=True)
        assert "hit a bug" not in self.log(), self.log()

    def processes(self):
        """All that run with this test's scratch home, which nothing else has."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("HOME") == self._home
            if process.pid != os.getpid() and alive(process.pid)
        ]

    def write(self, servers, **settings):
        """Save the file as editors do, by a rename."""
        draft = self.config.with_suffix(".draft")
        draft.write_text(json.dumps({"mcpServers": servers, "quasar": settings}))
        draft.replace(self.config)

    def up(self, servers=None, *, wait=True, env=None, **settings):
        """Start quasard as a child of the test, and wait until no server is starting."""
        if servers is not None:
            self.write(servers, **settings)
        command = [*QUASARD, "--config", str(self.config), "--background"]
        self.daemon = subprocess.Popen(command, env=os.environ | (env or {}))
        until(lambda: self.daemon.poll() is not None or launch.answers(self.places))
        assert self.daemon.poll() is None
        if wait:
            self.settle()
        return self

    def settle(self):
        busy = ("starting", "stopping")
        until(lambda: all(row["state"] not in busy for row in self.status()["servers"]))

    def control(self, method, **params):
        with Client(self.places.control_socket) as client:
            return client.request(method, params)

    def status(self):
        return self.control("status", memory=False)

    def row(self, name):
        return self.control("status", name=name, memory=False)["servers"][0]

    def pid(self, name):
        (pid,) = self.row(name)["pids"]
        return pid

    def log(self, name=None):
        path = Path(self.places.server_log(name) if name else self.places.daemon_log)
        try:
            return path.read_text(errors="replace")
        except FileNotFoundError:  # Not written yet, or in the middle of a rotation.
            return ""

    def ctl(self, *arguments, env=None, **options):
        return subprocess.run(
            [*QUASARCTL, *arguments],
            **{"cwd": self.folder, "timeout": PATIENCE, **options},
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
        )

    def socket(self):
        connection = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(self.places.agent_socket)
        return connection

    def agent(self, server=None, *, cwd=None, env=None, opened=True, **options):
        """A client on the agent socket. `options` are those of `Agent`."""
        connection = self.socket()

        def close():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            connection.close()

        self._cleanup.callback(close)
        agent = Agent(connection.makefile("rb"), connection.sendall, close, **options)
        if server or cwd or env:
            agent.notify("quasar/attach", server=server, cwd=cwd and str(cwd), env=env or {})
        return agent.open() if opened else agent

    def bridge(self, server=None, *, named=True, cwd=None, env=None, opened=True, **options):
        """A client of `quasarctl connect`, with as thin an environment as agents give it."""
        config = ["--config", str(self.config)] if named else []
        process = subprocess.Popen(
            [*QUASARCTL, *config, "connect", *([server] if server else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd or self.folder,
            env={"HOME": self._home, "PATH": os.defpath, **(env or {})},
            start_new_session=True,
        )

        def write(data):
            process.stdin.write(data)
            process.stdin.flush()

        def close():
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin.close()
            process.stderr.close()

        self._cleanup.callback(close)
        agent = Agent(process.stdout, write, close, **options)
        agent.process = process
        return agent.open() if opened else agent
