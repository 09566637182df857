import os
import stat
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quasard.host import paths
from quasard.host.paths import Places, file_name, find_config


def touch(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("{}")
    return str(path)


def test_the_file_is_the_flag_then_the_variable_then_the_nearest_then_the_users(home, monkeypatch):
    deep = home / "a" / "b" / "c"
    deep.mkdir(parents=True)
    monkeypatch.chdir(deep)
    assert find_config(None) == (str(home / ".quasar" / "mcp.json"), False)
    touch(home / "a" / ".quasar" / "mcp.json")
    nearest = touch(home / "a" / "b" / ".quasar" / "mcp.json")
    assert find_config(None) == (nearest, False)
    monkeypatch.setenv("QUASAR_CONFIG", "~/other.json")
    assert find_config(None) == (str(home / "other.json"), True)
    assert find_config("../x.json") == (str(home / "a" / "b" / "x.json"), True)


def test_a_deleted_current_folder_leaves_the_users_file(home, monkeypatch):
    (home / "gone").mkdir()
    monkeypatch.chdir(home / "gone")
    (home / "gone").rmdir()
    assert find_config(None) == (paths.user_config(), False)


def test_the_workspace_holds_the_project_folder_or_else_the_file(home):
    assert Places(f"{home}/a/.quasar/mcp.json").workspace == f"{home}/a"
    assert Places(f"{home}/a/b/mcp.json").workspace == f"{home}/a/b"


def test_the_sockets_ignore_what_agents_strip(places, monkeypatch):
    monkeypatch.setenv("TMPDIR", "/elsewhere")
    monkeypatch.setenv("XDG_RUNTIME_DIR", "/elsewhere")
    monkeypatch.setenv("XDG_STATE_HOME", "/elsewhere")
    assert vars(Places(places.config)) == vars(places)


def test_a_linked_workspace_has_the_same_places(home, places):
    (home / "work").mkdir()
    (home / "link").symlink_to(home / "work")
    assert vars(Places(f"{home}/link/.quasar/mcp.json")) == vars(places)


@pytest.mark.parametrize("link", [".quasar", ".quasar/mcp.json"])
def test_linking_the_users_file_into_dotfiles_moves_nothing(home, link):
    before = Places(paths.user_config())
    touch(home / "dotfiles" / ".quasar" / "mcp.json")
    (home / link).parent.mkdir(exist_ok=True)
    (home / link).symlink_to(home / "dotfiles" / link)
    after = Places(paths.user_config())
    assert vars(after) == vars(before)
    assert (after.is_users, after.workspace) == (True, str(home))


def test_files_and_homes_never_share_a_socket(home, monkeypatch):
    sockets = set()
    for name in ("x" * 120, "y" * 120):
        monkeypatch.setenv("HOME", str(home / name))
        for config in ("/a/p/.quasar/mcp.json", "/b/p/.quasar/mcp.json", paths.user_config()):
            sockets |= {Places(config).agent_socket, Places(config).control_socket}
    assert len(sockets) == 12


@pytest.mark.parametrize("letter", ["a", "é", " "])
def test_a_socket_fits_whatever_the_length_of_home(letter, monkeypatch):
    for length in range(1, 130):
        monkeypatch.setenv("HOME", "/" + letter * length)
        places = Places("/a workspace with a long näme/.quasar/mcp.json")
        assert len(os.fsencode(places.agent_socket)) < 104
        assert len(os.fsencode(places.control_socket)) < 104


def test_prepare_closes_the_folders_and_makes_no_project(home, places):
    os.chmod(places.logs, 0o755)
    places.prepare()
    for folder in (
        places.state,
        places.logs,
        places.catalogs,
        os.path.dirname(places.agent_socket),
    ):
        assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
    assert os.listdir(home) == [".local"]


def test_prepare_refuses_another_users_folder(places, monkeypatch):
    owner = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: owner + 1)
    with pytest.raises(PermissionError, match=f"belongs to another user .uid {owner}"):
        places.prepare()


@settings(max_examples=40)
@given(st.sets(st.text() | st.sampled_from(["a", "A", "..", "a/b", "a_b", "nul", "x" * 999])))
def test_file_names_are_safe_and_distinct(names):
    files = {file_name(name).casefold() for name in names}
    assert len(files) == len(names)
    assert all(0 < len(file) <= 64 and not set(file) & set("/\\.:\0") for file in files)
    assert "nul" not in files


def test_a_failed_write_keeps_the_old_content_and_leaves_no_temporary_file(home):
    path = home / "record"
    paths.write_private(str(path), b"old")
    with pytest.raises(TypeError):
        paths.write_private(str(path), None)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"old", 0o600)
    assert os.listdir(home) == ["record"]


def test_the_launcher_keeps_the_link_that_it_was_called_by(home, monkeypatch):
    [installed] = paths.launcher("quasard")
    (home / "quasard").symlink_to(installed)
    monkeypatch.setattr(sys, "argv", [str(home / "quasarctl")])
    assert paths.launcher("quasard") == [str(home / "quasard")]


def test_the_bridges_modules_import_nothing_heavy():
    code = (
        "import sys; sys.path[:] = sys.argv[1:];"
        "from quasard.host import detach, dial, lock, paths; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-S", "-c", code, *sys.path], text=True)
    heavy = {"typing", "pathlib", "subprocess", "hashlib", "dataclasses", "enum", "re", "trio"}
    assert "quasard.host.detach" in loaded
    assert not heavy & set(loaded.split())
