"""The known table, and what an entry takes from its agent."""

import tomllib

import pytest

from quasard.config import known
from quasard.config.spec import ConfigError
from tests.support.harness import ROOT

MEMORY = "@modelcontextprotocol/server-memory"


def test_the_table_has_a_source_and_a_reason_for_each_server_and_no_name_twice():
    text = (ROOT / "supervisor/quasard/config/known_servers.toml").read_text()
    rows = tomllib.loads(text)["server"]
    names = [name for row in rows for name in row["names"]]
    assert (len(rows) >= 40, len(names)) == (True, len(set(names)))
    for row in rows:
        assert row["source"]
        assert 0 < len(row["reason"]) <= 60
        assert row["stateful"] != ({"folder", "variables"} <= row.keys())

        assert known.find(["npx", row["names"][0]], ()).reason == row["reason"]


@pytest.mark.parametrize(
    ("command", "stateful"),
    [
        (f"npx -y {MEMORY}", False),
        (f"C:\\node\\npx.cmd --yes {MEMORY}@2025.4.25", False),
        (f"cmd /c npx -y {MEMORY}@latest", False),
        (f"node /x/node_modules/{MEMORY}/dist/index.js", False),
        ("/x/node_modules/.bin/mcp-server-memory", False),
        ("uvx mcp-server-time==1.0 --local-timezone UTC", False),
        ("python3.12 -m mcp_server_git", False),
        ("docker run -i --rm -e GITHUB_TOKEN ghcr.io/github/github-mcp-server:v1", False),
        ("npx @playwright/mcp@latest", True),
        ("uvx --from git+https://example.com/oraios/serena serena start-mcp-server", True),
        ("docker run mcp/sequentialthinking:1", True),
        ("C:\\bin\\serena.exe --project .", True),
        ("github-mcp-server stdio --dynamic-toolsets", True),
        # A stateless server's name proves nothing unless that server is what runs.
        ("npx @someone/mcp-server-memory", None),
        ("uvx --with mcp-server-git mine", None),
        ("uvx --from git+https://example.com/fork mcp-server-git", None),
        ("python mine.py /data/mcp-server-time", None),
        ("node ./mcp-server-memory/dist/index.js", None),
        ("npx mcp-remote https://example.com/mcp", None),
        ("mine /home/serena/notes not-serena", None),
    ],
)
def test_a_server_is_found_by_its_command(command, stateful):
    row = known.find(command.split(), ())
    assert (row and row.stateful) == stateful


@pytest.mark.parametrize(
    ("fields", "folder", "splits", "anyone"),
    [
        ({}, True, True, False),
        ({"args": ["missing.js"]}, True, True, False),
        ({"args": ["bin/server.js"]}, False, False, False),
        ({"args": ["--script=./bin/server.js"]}, False, False, False),
        ({"command": "bin/server.js"}, False, False, False),
        ({"args": ["."], "cwd": "/srv"}, False, False, False),
        ({"args": ["."]}, True, True, True),
        ({"env": {"A": "${B:-${workspaceFolder}}"}}, True, True, True),
        ({"args": ["-y", MEMORY]}, True, False, False),
        ({"args": ["-y", MEMORY, "./here"]}, True, True, True),
        ({"command": "docker", "args": ["run", "-i", "ghcr.io/mcp/slack:1"]}, True, False, False),
        (
            {"command": "docker", "args": ["run", "--env-file", ".env", "mcp/slack"]},
            True,
            True,
            False,
        ),
        ({"command": "tools/mcp-server-memory"}, True, True, False),
        ({"scope": "client", "args": ["bin/server.js"]}, True, True, True),
        ({"scope": "shared"}, False, False, False),
    ],
)
def test_whose_folder_an_entry_of_the_users_file_runs_in(user, fields, folder, splits, anyone):
    (user.path / "bin").mkdir()
    (user.path / "bin" / "server.js").touch()
    takes = user.one({"command": "npx"} | fields).from_agent
    assert (takes.folder, takes.splits_by_folder, takes.from_anyone) == (folder, splits, anyone)


def test_a_dot_means_the_workspace_in_its_own_file_and_warns_where_it_means_home(project, user):
    assert not project.one({"command": "x", "args": ["."]}).from_agent.folder
    assert "home folder" in user.warnings({"command": "x", "args": ["."], "scope": "shared"})[0]


def test_only_the_users_file_waits_for_an_agent_to_supply_a_variable(project, user):
    entry = {"command": "x", "env": {"TOKEN": "${TOKEN}"}}
    assert user.one(entry).needs_agent
    assert "TOKEN is not set" in project.problem(entry)


def test_an_env_file_outranks_the_agent_and_is_read_when_the_file_is_loaded(project):
    (project.path / ".env").write_text("KEY=file")
    spec = project.one({"command": "x", "args": ["${KEY}", "${B}"], "envFile": ".env"}, B="ours")
    (project.path / ".env").write_text("KEY=changed")
    assert spec.recipe.resolve(None, {"KEY": "agent", "B": "agent"}).args == ("file", "agent")


def test_the_default_scope_is_for_entries_that_have_none(project):
    servers = {"a": {"command": "x"}, "b": {"command": "x", "scope": "auto"}}
    config = project.load({"mcpServers": servers, "quasar": {"defaultScope": "shared"}})
    assert [spec.scope for spec in config.servers.values()] == ["shared", "auto"]
    with pytest.raises(ConfigError, match=r"quasar\.defaultScope.*shared"):
        project.load({"mcpServers": servers, "quasar": {"defaultScope": "sharde"}})
