"""After `adopt`, real clients start each rewritten entry, and reach the server behind it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tomlkit
from mcp import Client, StdioServerParameters

from quasard.config.load import load
from tests.support.harness import ROOT, Workspace, mock

AGENT = "quasar-ai==2.0.1"
# Taken before any test has a scratch home, which would hide the installer's settings.
INSTALLER_ENVIRONMENT = os.environ | {"UV_CACHE_DIR": str(ROOT / ".cache" / "uv")}


@pytest.fixture
def daemon(desk, monkeypatch):
    """Stops the daemon that the first bridge starts, and sees that nothing is left."""
    monkeypatch.setenv("HOME", str(desk.home))
    with Workspace(desk.home) as users:
        yield users


async def whoami(entry, cwd, variable="", **exported):
    """Start an entry as a client with a thin environment would, and ask its server about itself."""
    env = {"PATH": "/nowhere"} | exported | entry.get("env", {})
    launch = StdioServerParameters(command=entry["command"], args=entry["args"], env=env, cwd=cwd)
    async with Client(launch) as client:
        assert "whoami" in [tool.name for tool in (await client.list_tools()).tools]
        return json.loads((await client.call_tool("whoami", {"env": variable})).content[0].text)


async def test_five_clients_reach_their_servers_through_one_daemon(desk, daemon):
    common = mock("--name", "common", env={"KEY": "a${b}"})
    for_editors = mock("--name", "editor", env={"KEY": "${workspaceFolder}/db"})
    desktop = desk.write(".config/Claude/claude_desktop_config.json", {"mcpServers": {"t": common}})
    zed = desk.write(".config/zed/settings.json", {"context_servers": {"time": common}})
    code = {"mcpServers": {"db": mock("--name", "code", env={"KEY": "${DB_URL}"})}}
    code = desk.write(".claude.json", code)
    cursor = desk.write(".cursor/mcp.json", {"mcpServers": {"db": for_editors}})
    codex = {"mcp_servers": {"db": mock("--name", "codex", env_vars=["TOKEN"])}}
    codex = desk.write(".codex/config.toml", tomlkit.dumps(codex))
    other = desk.home / "other"
    other.mkdir()
    before = desk.snapshot()

    desk.run("adopt", "--yes")

    first = await whoami(desk.read(desktop)["mcpServers"]["t"], "/", "KEY")
    second = await whoami(desk.read(zed)["context_servers"]["time"], desk.project)
    assert (first["name"], first["env"]) == ("common", "a${b}")
    assert (second["name"], second["cwd"]) == ("common", str(desk.project))

    entry = desk.read(code)["mcpServers"]["db"]
    for folder in (desk.project, other):
        me = await whoami(entry, folder, "KEY", DB_URL=f"pg://{folder.name}")
        assert (me["name"], me["cwd"], me["env"]) == ("code", str(folder), f"pg://{folder.name}")

    # Cursor fills in its variable, and may start the command anywhere.
    entry = json.loads(cursor.read_text().replace("${workspaceFolder}", str(other)))
    me = await whoami(entry["mcpServers"]["db"], desk.home, "KEY")
    assert (me["name"], me["cwd"], me["env"]) == ("editor", str(other), f"{other}/db")

    # Codex passes on only the variables that the entry lists.
    entry = desk.read(codex)["mcp_servers"]["db"]
    me = await whoami(entry, other, "TOKEN", **dict.fromkeys(entry["env_vars"], "passed on"))
    assert (me["name"], me["env"]) == ("codex", "passed on")

    desk.run("adopt", "--undo", "--yes")
    assert {path: path.read_bytes() for path in before} == before


@pytest.fixture
def agent(desk, tmp_path):
    """Runs the QUASAR agent's own code in the project."""
    installed = tmp_path / "agent"
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--target", installed]
    subprocess.run(
        [*install, "--python", sys.executable, AGENT], env=INSTALLER_ENVIRONMENT, check=True
    )

    def run(*args):
        command = [sys.executable, Path(__file__).with_name("quasar_agent.py"), installed, *args]
        options = {"cwd": desk.project, "env": desk.env, "stdout": subprocess.PIPE}
        return subprocess.run(command, check=True, **options).stdout

    return run


def test_the_quasar_agents_file_loads_and_its_client_works_through_the_bridge(desk, daemon, agent):
    agent("init")
    file = desk.project / ".quasar" / "mcp.json"
    config = load(str(file), {})
    assert [server.state for server in config.servers.values()] == ["disabled", "disabled"]
    assert not config.warnings

    entry = mock()
    desk.run("add", "mine", entry["command"], *entry["args"])
    desk.run("adopt", "--yes")
    answer = json.loads(agent("call", "mine/whoami"))
    assert "mine/whoami" in answer["tools"]
    me = json.loads(answer["result"]["content"][0]["text"])
    assert me["cwd"] == str(desk.project)
    assert [row["name"] for row in daemon.status()["servers"]] == ["mine"]
