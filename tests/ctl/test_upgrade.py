"""All that release 0.1.0 stored is opened by the present version."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import httpx2
import pytest
import tomlkit
import trio
from mcp import Client, StdioServerParameters

from tests.ctl.adopt import released
from tests.support.agent import LEGACY, PATIENCE
from tests.support.harness import MOCK, ROOT, Workspace, until
from tests.upstream.remote.authority import Authority
from tests.upstream.remote.mock_remote import MockRemote

pytestmark = pytest.mark.timeout(600)  # The first test installs 0.1.0.

BROWSER = shlex.join([sys.executable, str(ROOT / "tests/upstream/remote/browser.py"), "%s"])


class Machine:
    """A scratch home whose commands are links, as uv and pipx make them."""

    def __init__(self, home):
        self.home = home
        self.project = home / "project"
        self.project.mkdir()
        self.env = {"HOME": str(home), "PATH": os.defpath, "SHELL": "/bin/sh"}
        self.tools = home / "tools"  # On no PATH but the one that 0.1.0 records.
        server = f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", MOCK])} "$@"\n'
        self.write("tools/notes-server", server).chmod(0o755)
        self._links = home / ".local" / "bin"
        self._links.mkdir(parents=True)
        self._link(released.scripts())

    def upgrade(self):
        self._link(Path(sysconfig.get_path("scripts")))

    def _link(self, scripts):
        for name in ("quasarctl", "quasard"):
            (self._links / name).unlink(missing_ok=True)
            (self._links / name).symlink_to(scripts / name)

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def ctl(self, *arguments, **env):
        done = subprocess.run(
            [self._links / "quasarctl", *arguments],
            cwd=self.project,
            env=self.env | env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def whoami(self, entry):
        """Start a client's entry in the project, and ask its server about itself."""
        launch = StdioServerParameters(
            command=entry["command"], args=entry["args"], env=self.env, cwd=self.project
        )
        async with Client(launch) as client:
            assert "whoami" in [tool.name for tool in (await client.list_tools()).tools]
            return json.loads((await client.call_tool("whoami", {"env": "PATH"})).content[0].text)


@pytest.fixture
def machine(scratch_home):
    return Machine(scratch_home.resolve())


@pytest.fixture
def authority():
    authority = Authority(MockRemote("legacy"))
    yield authority
    authority.remote.stop()
    authority.stop()


@pytest.fixture
def users(machine):
    with Workspace(machine.home) as made:
        yield made


def runs_the_release(daemon):
    pid = daemon.status()["pid"]
    [process] = (process for process in daemon.processes() if process.pid == pid)
    return Path(process.cmdline()[0]).parent.samefile(released.scripts())


def http_status(url, token):
    params = {"protocolVersion": LEGACY, "capabilities": {}}
    params["clientInfo"] = {"name": "test", "version": "1"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    reply = httpx2.post(url, json=message, headers=headers, timeout=PATIENCE, trust_env=False)
    return reply.status_code


async def test_a_user_of_the_release_loses_nothing(machine, authority, users):
    def notes(name):
        return {"command": "notes-server", "args": ["--name", name]}

    def scopes():
        servers = json.loads(users.config.read_text())["mcpServers"]
        return {name: entry["scope"] for name, entry in servers.items() if "scope" in entry}

    machine.write(".profile", f"export PATH={shlex.quote(str(machine.tools))}:$PATH\n")
    users.write({"tracker": {"url": authority.remote.url}}, http={"port": 0})
    settings = {"numStartups": 41, "mcpServers": {"notes": {"type": "stdio", **notes("code")}}}
    code = machine.write(".claude.json", json.dumps(settings, indent=2))
    settings = {"model": "big", "mcp_servers": {"db": notes("codex") | {"env": {"KEY": "dummy"}}}}
    codex = machine.write(".codex/config.toml", "# mine\n" + tomlkit.dumps(settings))
    settings = json.dumps(notes("vscode") | {"cwd": "${workspaceFolder}"})
    vscode = machine.write(
        ".config/Code/User/mcp.json", f'{{\n\t// mine\n\t"servers": {{"docs": {settings},}},\n}}'
    )
    before = {path: path.read_bytes() for path in (code, codex, vscode, users.config)}

    machine.ctl("adopt", "--yes")
    machine.ctl("login", "tracker", BROWSER=BROWSER)
    entry = json.loads(code.read_text())["mcpServers"]["notes"]
    assert (await machine.whoami(entry))["name"] == "code"
    assert runs_the_release(users)
    token = json.loads(machine.ctl("url", "--json"))["token"]
    machine.ctl("down")
    until(lambda: not users.processes())
    assert "whoami" in await trio.Path(users.places.catalogs, "notes.json").read_text()
    assert scopes() == dict.fromkeys(["notes", "docs", "db"], "project")

    machine.upgrade()
    machine.env["SHELL"] = "/bin/false"  # The recorded PATH is for a shell that gives no answer.

    me = await machine.whoami(entry)
    assert not runs_the_release(users)
    assert (me["name"], me["cwd"]) == ("code", str(machine.project))
    assert str(machine.tools) in me["env"].split(os.pathsep)
    assert scopes() == dict.fromkeys(["notes", "docs", "db"], "auto")
    me = await machine.whoami(tomllib.loads(codex.read_text())["mcp_servers"]["db"])
    assert me["name"] == "codex"

    url = json.loads(machine.ctl("url", "--json"))["url"]
    assert (http_status(url, token), http_status(url, "wrong")) == (200, 401)

    tracker = users.agent("tracker")
    assert tracker.call("echo", n=1) == {"n": 1}
    assert not authority.grants("refresh_token")
    authority.access.clear()  # The stored refresh token and registration must work too.
    assert tracker.call("echo", n=2) == {"n": 2}
    assert len(authority.grants("authorization_code")) == 1

    machine.ctl("adopt", "--undo", "--yes")
    assert {path: path.read_bytes() for path in before} == before


def test_a_workspace_keeps_the_path_of_the_shell_that_started_the_release(machine):
    with Workspace(machine.project) as workspace:
        workspace.write({"notes": {"command": "notes-server"}})
        machine.ctl("up", PATH=f"{machine.tools}{os.pathsep}{os.defpath}")
        assert runs_the_release(workspace)
        machine.ctl("down")
        machine.upgrade()
        path = workspace.bridge("notes").call("whoami", env="PATH")["env"]
        assert not runs_the_release(workspace)
        assert str(machine.tools) in path.split(os.pathsep)
