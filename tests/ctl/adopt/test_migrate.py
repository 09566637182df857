"""The scopes that the real 0.1.0 wrote become `auto`, and nobody else's do."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from quasard.config import edit
from quasard.ctl.adopt.migrate import migrate_scopes
from quasard.host.paths import Places
from tests.ctl.adopt import released

pytestmark = pytest.mark.timeout(600)  # The first test installs 0.1.0.

CURSOR, GEMINI = ".cursor/mcp.json", ".gemini/settings.json"
DESKTOP = ".config/Claude/claude_desktop_config.json"
OWN = '// mine\r\n{"mcpServers": {\r\n\t"own": {"command": "own"}, /* kept */\r\n}}'

START = """
import os, signal, sys
from quasard.ctl.adopt.migrate import migrate_scopes
from quasard.host.paths import Places, user_config

def replace(*paths, real=os.replace, left=[int(sys.argv[1])]):
    if left[0] == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    left[0] -= 1
    real(*paths)

os.replace = replace
migrate_scopes(Places(user_config()))
print(*sys.modules)
"""


@pytest.fixture
def places(desk, monkeypatch):
    monkeypatch.setenv("HOME", str(desk.home))
    return Places(str(desk.ours))


def old(desk, *arguments):
    command = [released.scripts() / "quasarctl", *arguments, "--yes"]
    subprocess.run(command, cwd=desk.project, env=desk.env, check=True, capture_output=True)


def start(desk, killed_at_write=-1):
    command = [sys.executable, "-c", START, str(killed_at_write)]
    return subprocess.run(command, env=desk.env, capture_output=True, text=True)


def write(desk, file, *names, **servers):
    return desk.write(file, {"mcpServers": {name: {"command": name} for name in names} | servers})


def change(desk, **fields_by_server):
    changes = {
        ("mcpServers", name, key): value
        for name, fields in fields_by_server.items()
        for key, value in fields.items()
    }
    desk.ours.write_bytes(edit.apply(desk.ours.read_bytes(), changes))


def scopes(desk):
    return {name: entry.get("scope") for name, entry in desk.servers().items()}


def records(places):
    return Path(places.state, "adopted.json")


@pytest.fixture
def before(desk, places):
    """The files before two runs of 0.1.0, the first of which also scopes the user's own entry."""
    desk.write(".quasar/mcp.json", OWN).chmod(0o640)
    write(desk, CURSOR, "own", "a")
    write(desk, GEMINI, "b")
    snapshot = desk.snapshot()
    old(desk, "adopt", "cursor")
    old(desk, "adopt", "gemini")
    assert scopes(desk) == dict.fromkeys(["own", "a", "b"], "project")
    return snapshot


def test_only_the_scopes_change_and_undo_gives_back_every_byte(desk, places, before):
    adopted, mode = desk.snapshot(), desk.ours.stat().st_mode
    assert migrate_scopes(places) == ["own", "a", "b"]
    expected = adopted[desk.ours].replace(b'"project"', b'"auto"')
    assert desk.snapshot() == adopted | {desk.ours: expected}
    assert desk.ours.stat().st_mode == mode
    assert json.loads(records(places).read_text())["version"] == 1
    desk.run("adopt", "--undo", "--yes")
    assert desk.snapshot() == before


def test_the_release_still_opens_the_records(desk, places, before):
    migrate_scopes(places)
    old(desk, "adopt", "--undo")
    assert desk.snapshot() == before


def test_it_happens_once(desk, places, before):
    adopted = desk.ours.read_bytes()
    migrate_scopes(places)
    desk.ours.write_bytes(adopted)
    assert migrate_scopes(places) == []
    assert desk.ours.read_bytes() == adopted


def test_undoing_the_last_run_brings_no_scope_back(desk, places, before):
    migrate_scopes(places)
    desk.run("adopt", "--undo", "gemini", "--yes")
    assert scopes(desk) == {"own": "auto", "a": "auto"}


def test_what_the_user_chose_stays(desk, places):
    write(desk, ".quasar/mcp.json", earlier={"command": "earlier", "scope": "project"})
    write(desk, DESKTOP, "desktop")
    unscoped = {
        "memory": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory@1"]},
        "browser": {"command": "npx", "args": ["@playwright/mcp", "."]},
        "remote": {"url": "http://127.0.0.1:9/mcp"},
        "fixed": {"command": "x", "cwd": "/srv", "args": ["${env:HOME}"]},
    }
    scoped = {
        "relative": {"command": "mcp-server-time", "args": ["./zones"]},
        "variable": {"url": "http://127.0.0.1:9/${env:A}"},
        "folder": {"command": "x", "cwd": "sub"},
    }
    write(desk, CURSOR, "earlier", "changed", "replaced", "edited", **unscoped, **scoped)
    old(desk, "adopt")
    chosen = ["desktop", *unscoped]
    assert [name for name, scope in scopes(desk).items() if scope is None] == chosen
    change(desk, **{name: {"scope": "project"} for name in chosen})
    change(desk, changed={"scope": "shared"}, replaced={"command": "y"}, edited={"args": ["-v"]})
    expected = scopes(desk) | dict.fromkeys(["edited", *scoped], "auto")
    assert migrate_scopes(places) == ["edited", *scoped]
    assert scopes(desk) == expected


def test_a_second_adopt_before_the_first_start(desk, places, before):
    later = write(desk, ".claude.json", "a", "new")
    original = later.read_bytes()
    desk.run("adopt", "--yes")
    assert list(desk.servers()) == ["own", "a", "b", "new"]
    assert migrate_scopes(places) == ["own", "a", "b"]
    desk.run("adopt", "--undo", "--yes")
    assert desk.snapshot() == before | {later: original}


def test_a_scope_on_an_entry_that_this_version_adopted_is_the_users(desk, places, before):
    write(desk, ".claude.json", "new")
    desk.run("adopt", "--yes")
    change(desk, new={"scope": "project"})
    assert migrate_scopes(places) == ["own", "a", "b"]


def test_without_backups_only_added_entries_are_known_to_be_adopts(desk, places, before):
    shutil.rmtree(Path(places.state, "backups"))
    assert migrate_scopes(places) == ["a", "b"]


def test_a_workspace_keeps_the_scopes_that_it_needs(desk, places):
    file = desk.project / ".quasar" / "mcp.json"
    write(desk, CURSOR, "everywhere")
    write(desk, f"a project/{CURSOR}", "here")
    old(desk, "adopt", "--config", file)
    assert migrate_scopes(Places(str(file))) == ["here"]


@pytest.mark.parametrize("write_number", range(4))  # Two backups, the file, and the records.
def test_a_kill_at_any_write_is_made_good_by_the_next_start(desk, places, before, write_number):
    assert start(desk, write_number).returncode == -signal.SIGKILL
    migrate_scopes(places)
    assert set(scopes(desk).values()) == {"auto"}
    desk.run("adopt", "--undo", "--yes")
    assert {path: path.read_bytes() for path in before} == before


def test_a_file_that_cannot_be_edited_waits(desk, places, before, monkeypatch):
    adopted = desk.ours.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)  # No mode stops root.
        assert migrate_scopes(places) == []
    assert desk.ours.read_bytes() == adopted
    desk.ours.write_bytes(adopted[:-3])
    assert migrate_scopes(places) == []
    desk.ours.write_bytes(adopted)
    assert migrate_scopes(places) == ["own", "a", "b"]


def test_damaged_records_change_nothing(desk, places, before):
    whole, adopted = records(places).read_bytes(), desk.snapshot()
    for damaged in (
        b"",
        b"[]",
        whole[:-9],
        whole.replace(b'"version":1', b'"version":2'),
        whole.replace(b'"cursor"', b'"unheard-of"'),
        whole.replace(b'"cursor"', b'"\xff"'),
        whole.replace(b'"carried":{"command":"a"}', b'"carried":{"command":7}'),
        whole.replace(b'"carried":{"command":"a"}', b'"carried":{}'),
        whole.replace(b'"backup":"', b'"backup":"\\u0000'),
    ):
        records(places).write_bytes(damaged)
        assert migrate_scopes(places) == []
        assert (desk.snapshot(), records(places).read_bytes()) == (adopted, damaged)


def test_with_no_records_nothing_is_created(desk, places):
    assert migrate_scopes(places) == []
    assert list(desk.home.iterdir()) == [desk.project]


def test_the_daemon_pays_for_no_heavy_import(desk, before):
    first, later = (set(start(desk).stdout.split()) for _ in range(2))
    assert first.isdisjoint({"click", "rich", "tomlkit"})
    assert "quasard.ctl.adopt.old_scopes" in first - later
