"""import, adopt and undo, through the real command, on files in each client's own spelling."""

import json
import subprocess
import tomllib

import pytest

from quasard.config import edit
from quasard.ctl.adopt import toml

DESKTOP = ".config/Claude/claude_desktop_config.json"
CURSOR = ".cursor/mcp.json"
VSCODE = ".config/Code/User/mcp.json"
ZED = ".config/zed/settings.json"
GEMINI = ".gemini/settings.json"
CODEX = ".codex/config.toml"
CODE = ".claude.json"
KEYS = {VSCODE: "servers", ZED: "context_servers", CODEX: "mcp_servers"}

MEMORY = {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"]}
SECRET = "hunter2-hunter2"

CODEX_TEXT = f"""# my settings
model = "big"

[mcp_servers.db]
command = "db-mcp" # keep me
args = ["--fast"]
env_vars = ["DB_URL"]
enabled_tools = ["query"]

[mcp_servers.db.env]
KEY = "{SECRET}"

# about the tracker
[mcp_servers.tracker]
url = "https://tracker.test/mcp"
bearer_token_env_var = "TRACKER"

[mcp_servers.tracker.http_headers]
X-Team = "blue"

# about profiles
[profiles.fast]
model = "small"
"""


def write_servers(desk, name, servers):
    if name == CODEX:
        import tomlkit

        return desk.write(name, tomlkit.dumps({"mcp_servers": servers}))
    return desk.write(name, {KEYS.get(name, "mcpServers"): servers})


def servers_in(desk, name):
    return desk.read(desk.home / name)[KEYS.get(name, "mcpServers")]


def target(desk, entry):
    """The server in our file that a client's entry connects to."""
    *_, flag, config, verb, server = entry["args"]
    assert (flag, config, verb) == ("--config", str(desk.ours), "connect")
    assert entry["command"].startswith("/")
    return desk.servers()[server]


def change(path, changes):
    path.write_bytes(edit.apply(path.read_bytes(), changes))


@pytest.fixture
def crowd(desk):
    """All eight clients."""
    desk.write(".profile", "export TOKEN=t TRACKER=t")
    write_servers(desk, DESKTOP, {"memory": MEMORY | {"env": {}}})
    local = {"mcpServers": {"db": {"type": "stdio", "command": "other-db", "args": []}}}
    desk.write(CODE, {"tips": 3, "mcpServers": {"mem": MEMORY}, "projects": {"/projects/a": local}})
    write_servers(desk, CURSOR, {"files": {"command": "fs", "args": ["${workspaceFolder}"]}})
    vscode = f'// mine\r\n{{"servers": {{\r\n\t"memory": {json.dumps(MEMORY)}, // shared\r\n}}}}'
    desk.write(VSCODE, vscode.encode("utf-8-sig"))
    zed = '{\n  // mine\n  "context_servers": {"git": {"command": "g", "args": []},},\n}'
    desk.write(ZED, zed)
    write_servers(desk, GEMINI, {"gh": {"command": "gh", "env": {"T": "$TOKEN"}, "trust": True}})
    desk.write(CODEX, CODEX_TEXT)
    desk.write("a project/.quasar/memory.json", "{}")
    desk.write("a project/.quasar/mcp.json", {"servers": [{"name": "py", "command": ["py", "s"]}]})
    return desk


def test_every_client_is_pointed_at_its_servers_and_keeps_all_else(crowd):
    said = crowd.run("adopt", "--yes")
    assert SECRET not in said
    assert crowd.servers() == {
        "memory": MEMORY,
        "db": {"command": "other-db"},
        "files": {"command": "fs", "args": ["${workspaceFolder}"]},
        "git": {"command": "g"},
        "gh": {"command": "gh", "env": {"T": "${TOKEN}"}},
        "db-codex": {
            "command": "db-mcp",
            "args": ["--fast"],
            "env": {"KEY": SECRET, "DB_URL": "${DB_URL:-}"},
        },
        "tracker": {
            "url": "https://tracker.test/mcp",
            "headers": {"X-Team": "blue", "Authorization": "Bearer ${TRACKER}"},
        },
        "py": {"command": "py", "args": ["s"]},
    }
    for name, key in ((DESKTOP, "memory"), (CODE, "mem"), (VSCODE, "memory")):
        assert servers_in(crowd, name)[key]["args"][-1] == "memory"
    code = crowd.read(crowd.home / CODE)
    assert code["tips"] == 3
    assert (
        target(crowd, code["projects"]["/projects/a"]["mcpServers"]["db"])["command"] == "other-db"
    )
    assert servers_in(crowd, CURSOR)["files"]["env"] == {"QUASAR_FOLDER": "${workspaceFolder}"}
    gemini = servers_in(crowd, GEMINI)["gh"]
    assert (gemini["trust"], gemini["env"]) == (True, {"TOKEN": "${TOKEN}"})
    db, tracker = servers_in(crowd, CODEX).values()
    assert target(crowd, db)["command"] == "db-mcp"
    assert db.keys() == {"command", "args", "env_vars", "enabled_tools"}
    assert (db["env_vars"], tracker["env_vars"]) == (["DB_URL"], ["TRACKER"])
    assert tracker.keys() == {"command", "args", "env_vars"}
    for comment in ("# my settings", "# keep me", "# about the tracker", "# about profiles"):
        assert comment in (crowd.home / CODEX).read_text()
    vscode = (crowd.home / VSCODE).read_bytes()
    assert vscode.startswith(b"\xef\xbb\xbf// mine\r\n")
    assert vscode.endswith(b", // shared\r\n}}")
    assert crowd.ours.stat().st_mode & 0o777 == 0o600

    after = crowd.snapshot()
    assert "Nothing to change" in crowd.run("adopt", "--yes")
    assert crowd.snapshot() == after


def test_undo_gives_back_the_very_bytes_even_after_several_runs(crowd):
    crowd.write(".quasar/mcp.json", '{"mcpServers": { /* own */ "own": {"command": "x"}}}')
    before = crowd.snapshot()
    crowd.run("adopt", "codex", "zed", "--yes")
    crowd.run("adopt", "--yes")
    backups = {path.read_bytes() for path in crowd.home.glob(".local/**/backups/*")}
    assert all(data in backups for path, data in before.items() if path.read_bytes() != data)
    crowd.run("adopt", "--undo", "--yes")
    assert crowd.snapshot() == before
    assert "Nothing to change" in crowd.run("adopt", "--undo")


def test_undo_without_backups_still_restores_every_value(crowd):
    before = {path: crowd.read(path) for path in crowd.snapshot() if path.suffix}
    crowd.run("adopt", "--yes")
    for backup in list(crowd.home.glob(".local/**/backups/*")):
        backup.unlink()
    crowd.run("adopt", "--undo", "--yes")
    assert {path: crowd.read(path) for path in before} == before
    assert crowd.servers() == {}


def test_undo_keeps_later_edits_and_brings_present_values(crowd):
    crowd.run("adopt", "--yes")
    change(crowd.home / GEMINI, {("theme",): "dark", ("mcpServers", "gh", "trust"): False})
    change(
        crowd.ours,
        {
            ("mcpServers", "gh", "args"): ["${ORG}", "$${x}"],
            ("mcpServers", "db-codex", "env", "KEY"): "rotated",
            ("mcpServers", "files", "env"): {"A": "${B}"},
            ("mcpServers", "git", "args"): ["${file:token}"],
            ("mcpServers", "mine"): {"command": "x"},
        },
    )
    change(crowd.home / CURSOR, {("mcpServers", "files", "env", "B"): "set later"})
    said = crowd.run("adopt", "--undo", "--yes")
    gh = {"command": "gh", "args": ["${ORG}", "${x}"], "env": {"T": "$TOKEN"}, "trust": False}
    assert crowd.read(crowd.home / GEMINI) == {"theme": "dark", "mcpServers": {"gh": gh}}
    assert (
        servers_in(crowd, CODEX)
        == tomllib.loads(CODEX_TEXT.replace(SECRET, "rotated"))["mcp_servers"]
    )
    assert (crowd.home / CODEX).stat().st_mode & 0o777 == 0o600
    assert servers_in(crowd, CURSOR)["files"]["env"] == {"A": "${env:B}", "B": "set later"}
    # Zed has no way to say that, so the change stays where it is.
    assert servers_in(crowd, ZED)["git"] == {"command": "g", "args": []}
    assert "Zed cannot expand ${file:}" in said
    assert list(crowd.servers()) == ["git", "mine"]


def test_undo_of_one_client_leaves_the_servers_that_others_use(crowd):
    crowd.run("adopt", "--yes")
    crowd.run("adopt", "--undo", "claude-desktop", "zed", "--yes")
    assert servers_in(crowd, DESKTOP)["memory"]["command"] == "npx"
    assert target(crowd, servers_in(crowd, VSCODE)["memory"]) == MEMORY
    assert "git" not in crowd.servers()
    crowd.run("adopt", "--undo", "--yes")
    assert crowd.servers() == {}


def test_undo_follows_a_rename_and_respects_a_rewrite(desk):
    path = write_servers(desk, CURSOR, {"a": {"command": "a"}, "b": {"command": "b"}})
    desk.run("adopt", "--yes")
    write_servers(desk, CURSOR, {"new": desk.read(path)["mcpServers"]["a"], "b": {"command": "c"}})
    desk.run("adopt", "--undo", "--yes")
    assert servers_in(desk, CURSOR) == {"new": {"command": "a"}, "b": {"command": "c"}}
    assert list(desk.servers()) == ["b"]


@pytest.mark.parametrize("command", ["adopt", "import"])
def test_nothing_is_written_without_consent(crowd, command):
    before = crowd.snapshot()
    assert "add memory (npx @modelcontextprotocol/server-memory)" in crowd.run(command, "--dry-run")
    crowd.run(command, answer="n\n", code=1)
    assert "--yes" in crowd.run(command, code=1)
    assert crowd.snapshot() == before
    crowd.run(command, answer="y\n")
    assert "memory" in crowd.servers()


@pytest.mark.parametrize(("key", "code"), [("history", 0), ("mcpServers", 1)])
def test_a_client_may_save_its_file_while_the_user_is_asked(desk, key, code):
    path = write_servers(desk, CODE, {"a": {"command": "a"}})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(desk.command("adopt"), env=desk.env, cwd=desk.project, **pipes) as asking:
        said = b""
        while b"Go ahead?" not in said:
            said += asking.stdout.read1() or pytest.fail(said.decode())
        change(path, {(key, "later"): {"command": "b"}})
        asking.communicate(b"y\n")
    assert asking.returncode == code
    assert desk.read(path)[key]["later"] == {"command": "b"}
    assert desk.ours.exists() == (code == 0)


def test_import_copies_filters_edits_no_client_and_is_reused_by_adopt(crowd):
    before = crowd.snapshot()
    crowd.run("import", "--yes")
    assert crowd.snapshot() == before | {crowd.ours: crowd.ours.read_bytes()}
    imported = crowd.servers()
    assert imported["db-codex"]["allowTools"] == ["query"]
    crowd.run("adopt", "--yes")
    crowd.run("adopt", "--undo", "--yes")
    assert crowd.servers() == imported


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        (DESKTOP, {"args": ["${A}", "$B"]}, {"args": ["$${A}", "$B"]}),
        (CODE, {"args": ["${A:-b}", "$B", "${1}"]}, {"args": ["${A:-b}", "$B", "$${1}"]}),
        (CODE, {"cwd": "/ignored/there"}, {}),
        (CURSOR, {"args": ["${env:A}", "${userHome}"]}, {"args": ["${A}", "${userHome}"]}),
        (VSCODE, {"envFile": ".env"}, {"envFile": "${workspaceFolder}/.env"}),
        (VSCODE, {"env": {"A": 1, "B": None}}, {"env": {"A": "1", "B": None}}),
        (GEMINI, {"args": ["$A/b", "$1", "pa$s"]}, {"args": ["${A}/b", "$1", "pa$s"]}),
        (GEMINI, {"cwd": "sub"}, {"cwd": "${workspaceFolder}/sub"}),
        (ZED, {"command": {"path": "x", "args": ["a"], "env": None}}, {"args": ["a"]}),
        (
            CODE,
            {"command": "docker", "args": ["-e", "A", "-e", "B", "-e", "C=1"], "env": {"B": "b"}},
            {
                "command": "docker",
                "args": ["-e", "A", "-e", "B", "-e", "C=1"],
                "env": {"A": "${A:-}", "B": "b"},
            },
        ),
    ],
)
def test_each_dialect_keeps_its_meaning(desk, name, theirs, ours):
    desk.write(".profile", "export A=a")
    path = write_servers(desk, name, {"it": {"command": "x"} | theirs})
    before = desk.read(path)
    desk.run("adopt", "--yes")
    assert desk.servers() == {"it": {"command": "x"} | ours}
    path.write_text(path.read_text() + "\n")
    desk.run("adopt", "--undo", "--yes")
    assert desk.read(path) == before


VARIED = {
    "plain": {"command": "x"},
    "own folder": {"command": "x", "cwd": "/srv"},
    "remote": {"url": "http://127.0.0.1:9/mcp"},
    "folder": {"command": "x", "cwd": "/srv", "args": ["${workspaceFolder}"]},
    "variable": {"command": "x", "cwd": "/srv", "args": ["${env:A}"]},
    "home": {"command": "x", "cwd": "/srv", "args": ["${env:HOME}"]},
}


def scoped(servers):
    return [name for name, entry in servers.items() if entry.get("scope") == "client"]


@pytest.mark.parametrize("command", ["adopt", "import"])
def test_no_scope_is_written_in_the_users_file(desk, command):
    desk.write(".profile", "export A=a")
    write_servers(desk, CURSOR, VARIED)
    assert "each agent" not in desk.run(command, "--yes")
    assert list(desk.servers()) == list(VARIED)
    assert not any("scope" in entry for entry in desk.servers().values())


def test_a_variable_that_only_the_client_has_needs_no_scope(desk):
    write_servers(desk, CODE, {"it": {"command": "x", "args": ["${ONLY_IN_THE_CLIENT}"]}})
    desk.run("adopt", "--yes")
    assert desk.servers() == {"it": {"command": "x", "args": ["${ONLY_IN_THE_CLIENT}"]}}


def test_a_projects_script_is_not_mistaken_for_one_of_that_name_at_home(desk):
    desk.write("server.py", "")
    servers = {name: {"command": "python", "args": [f"{name}.py"]} for name in ("server", "other")}
    write_servers(desk, CODE, servers)
    desk.run("adopt", "--yes")
    assert scoped(desk.servers()) == ["server"]


@pytest.mark.parametrize(
    ("source", "file", "expected"),
    [
        (CURSOR, "a project/.quasar/mcp.json", ["plain", "folder", "variable"]),
        (CURSOR, "servers.json", ["plain", "folder", "variable"]),
        (f"a project/{CURSOR}", "other/.quasar/mcp.json", ["plain", "folder", "variable"]),
        (f"a project/{CURSOR}", "a project/.quasar/mcp.json", ["variable"]),
        (DESKTOP, "a project/.quasar/mcp.json", []),
    ],
)
def test_another_file_gets_a_scope_where_its_workspace_would_not_do(desk, source, file, expected):
    write_servers(desk, source, VARIED)
    desk.run("adopt", "--yes", "--config", str(desk.home / file))
    assert list(servers_in(desk, file)) == list(VARIED)
    assert scoped(servers_in(desk, file)) == expected


def test_an_equal_server_of_a_workspace_gets_the_scope_once_another_project_uses_it(desk):
    file = write_servers(desk, "a project/.quasar/mcp.json", {"a": {"command": "a"}})
    servers = {"mcpServers": {"a": {"command": "a"}}}
    for project, expected in ((desk.project, []), (desk.home / "other", ["a"])):
        desk.write(CODE, {"projects": {str(project): servers}})
        desk.run("adopt", "--yes", "--config", str(file))
        assert scoped(desk.read(file)["mcpServers"]) == expected


def test_equal_entries_merge_across_clients_but_not_within_one(desk):
    desk.write(".quasar/mcp.json", {"mcpServers": {"b": {"command": "x", "disabled": True}}})
    write_servers(desk, DESKTOP, {"a": {"command": "x"}, "b": {"command": "x"}})
    write_servers(desk, CURSOR, {"c": {"command": "x"}})
    desk.run("adopt", "--yes")
    assert desk.servers() == {
        "b": {"command": "x", "disabled": True},
        "a": {"command": "x"},
        "b-claude-desktop": {"command": "x"},
    }


@pytest.mark.parametrize(
    ("name", "entry", "reason"),
    [
        (VSCODE, {"command": "x", "env": {"K": "${input:key}"}}, "only VS Code can fill in"),
        (VSCODE, {"command": "x", "args": ["${file}"]}, "only VS Code can fill in"),
        (VSCODE, {"command": "x", "sandboxEnabled": True}, "sandboxEnabled"),
        (VSCODE, {"url": "unix:///s.sock", "headers": {"Key": "k"}}, "http://"),
        (CODE, {"type": "ws", "url": "ws://localhost"}, "type"),
        (CODE, {"type": "http", "url": "http://localhost", "headersHelper": "h"}, "headersHelper"),
        (CODE, {"type": "http", "url": "https://a.test/mcp"}, "quasarctl login"),
        (CODE, {"command": "${ONLY_IN_THE_CLIENT}"}, "ONLY_IN_THE_CLIENT is not set"),
        (CURSOR, {"url": "http://localhost/", "auth": {"CLIENT_ID": "a"}}, "quasarctl login"),
        (CURSOR, "nonsense", "must be an object"),
        (ZED, {"source": "extension", "settings": {}}, "extension"),
        (CODEX, {"command": "x", "enabled": False}, "switched off"),
        (CODEX, {"command": "x", "env_vars": [{"name": "A", "source": "remote"}]}, "env_vars"),
    ],
)
def test_what_cannot_be_carried_over_stays_with_the_reason(desk, name, entry, reason):
    write_servers(desk, name, {"it": entry, "good": MEMORY})
    [line] = [line for line in desk.run("adopt", "--yes").splitlines() if "it stays: " in line]
    assert reason in line
    assert servers_in(desk, name)["it"] == entry
    assert list(desk.servers()) == ["good"]


def test_servers_that_are_switched_off_elsewhere_stay(desk):
    servers = {name: {"command": name} for name in ("A", "b", "c", "d")}
    desk.write(
        GEMINI, {"mcpServers": servers, "mcp": {"excluded": ["b"], "allowed": ["A", "b", "d"]}}
    )
    desk.write(".gemini/mcp-server-enablement.json", {"a": {"enabled": False}})
    local = {"mcpServers": {"e": {"command": "e"}}, "disabledMcpServers": ["e"]}
    desk.write(CODE, {"projects": {"/p": local}})
    desk.run("adopt", "--yes")
    assert list(desk.servers()) == ["d"]


@pytest.mark.parametrize(
    ("name", "content"),
    [(CURSOR, '{"mcpServers": {"a": {"comm'), (CODEX, "[mcp_servers.a\n"), (CURSOR, "[]")],
)
def test_a_file_that_does_not_parse_is_left_alone_and_stops_no_other(desk, name, content):
    broken = desk.write(name, content)
    desk.write(VSCODE, "")
    write_servers(desk, DESKTOP, {"memory": MEMORY})
    assert f"{broken} was left alone" in desk.run("adopt", "--yes", code=1)
    assert broken.read_text() == content
    assert list(desk.servers()) == ["memory"]


def test_nothing_moves_while_our_own_file_is_broken(crowd):
    crowd.write(".quasar/mcp.json", '{"mcpServers": {')
    before = crowd.snapshot()
    assert "nothing was changed" in crowd.run("adopt", "--yes", code=1)
    assert crowd.snapshot() == before


def test_files_that_git_tracks_are_never_edited(desk):
    tracked = write_servers(desk, "a project/.mcp.json", {"team": {"command": "t"}})
    dotfile = write_servers(desk, "a project/dotfile.json", {"dot": {"command": "d"}})
    (desk.home / ".cursor").mkdir()
    (desk.home / CURSOR).symlink_to(dotfile)
    desk.git(desk.project, "init")
    desk.git(desk.project, "add", ".")
    write_servers(desk, "a project/.cursor/mcp.json", {"private": {"command": "p"}})
    before = tracked.read_bytes(), dotfile.read_bytes()

    assert desk.run("adopt", "--yes").count("git tracks it") == 2
    assert list(desk.servers()) == ["private"]
    desk.run("import", "--yes")
    assert list(desk.servers()) == ["private", "dot"]
    assert "git tracks it" in desk.run("import", "--yes", "--config", str(tracked), code=1)
    assert (tracked.read_bytes(), dotfile.read_bytes()) == before


def test_a_secret_never_becomes_more_readable(desk):
    desk.write(".quasar/mcp.json", {"mcpServers": {}}).chmod(0o644)
    source = write_servers(desk, CODE, {"a": {"command": "a", "env": {"K": SECRET}}})
    source.chmod(0o600)
    assert "gets mode 600" in desk.run("adopt", "--yes")
    holders = [p for p in desk.home.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()]
    assert desk.ours in holders
    assert {path.stat().st_mode & 0o777 for path in [*holders, source]} == {0o600}


def test_both_of_claude_desktops_files_on_windows_are_changed_and_named(desk):
    desk.env |= {"APPDATA": str(desk.home / "Roaming"), "LOCALAPPDATA": str(desk.home / "Local")}
    folders = ("Roaming", "Local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming")
    names = [f"{folder}/Claude/claude_desktop_config.json" for folder in folders]
    paths = [write_servers(desk, name, {"memory": MEMORY}) for name in names]
    said = desk.run("adopt", "claude-desktop", "--yes")
    for path in paths:
        assert f"Wrote {path}" in said
        assert target(desk, desk.read(path)["mcpServers"]["memory"]) == MEMORY


def test_a_workspaces_own_file_is_taken_only_if_the_agent_uses_it(desk):
    write_servers(desk, "a project/.quasar/mcp.json", {"a": {"command": "a"}})
    assert "Nothing to change" in desk.run("adopt", "--yes")
    desk.run("adopt", "quasar-agent", "--yes")
    assert list(desk.servers()) == ["a"]


@pytest.mark.timeout(120)
def test_a_large_file_with_thousands_of_entries(desk):
    """Quadratic work at this size would take far longer than the deadline."""
    history = [{"display": 'said "this" // and\nthat ' * 8}] * 8
    projects = {
        f"/projects/{number}": {
            "history": history,
            "mcpServers": {"db": {"command": f"db{number}"}},
        }
        for number in range(4500)
    }
    path = desk.write(CODE, {"projects": projects})
    assert path.stat().st_size > 10_000_000
    desk.run("adopt", "--yes")
    assert len(desk.servers()) == 4500
    path.write_text(path.read_text() + "\n")
    desk.run("adopt", "--undo", "--yes")
    assert json.loads(path.read_text()) == {"projects": projects}


@pytest.mark.parametrize(
    "text",
    [
        'mcp_servers = { a = { command = "x", env = { K = "v" } } }\n',
        '[mcp_servers]\na = { command = "x", env = { K = "v" } }\n',
        '[mcp_servers]\na.command = "x"\na.env.K = "v"\n',
        '[mcp_servers.a]\r\ncommand = "x"\r\nenv.K = "v"\r\n',
        '[mcp_servers.a]\ncommand = "x"\n[other]\nb = 1\n[mcp_servers.a.env]\nK = "v"\n',
        '[mcp_servers.a]\ncommand = "x"\nenv = {K = "v"}\n[mcp_servers.a.tools.t]\nb = 1',
    ],
)
def test_toml_is_edited_in_each_of_its_layouts(text):
    place = ("mcp_servers", "a")
    changes = {(*place, "env"): edit.REMOVE, (*place, "command"): "y", (*place, "args"): ["é\\"]}
    edited = toml.apply(text.encode(), changes).decode()
    assert tomllib.loads(edited) == edit.changed(tomllib.loads(text), edit.nest(changes))
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)
