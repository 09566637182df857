"""add, remove, enable and disable, through the real command."""

import subprocess

import pytest

MINE = """// my servers
{
    "mcpServers": {
        // the first
        "alpha": {"command": "a"},
        "beta": {
            "command": "b", // note
            "enabled": true
        }
    }
}
"""


def test_add_creates_a_private_file_and_gives_the_server_its_own_options(desk):
    desk.run("add", "gh", "-e", "A=1=2", "-e", "HOME", "--lazy", "run", "-e", "X", "--config", "c")
    desk.run("add", "web", "https://a.test/mcp", "-H", "Key: a:b", "--scope", "project")
    desk.run("add", "dashes", "--", "npx", "--", "-y")
    assert desk.servers() == {
        "gh": {
            "command": "run",
            "args": ["-e", "X", "--config", "c"],
            "env": {"A": "1=2", "HOME": "${HOME}"},
            "lazy": True,
        },
        "web": {"url": "https://a.test/mcp", "headers": {"Key": "a:b"}, "scope": "project"},
        "dashes": {"command": "npx", "args": ["--", "-y"]},
    }
    assert desk.ours.stat().st_mode & 0o777 == 0o600


def test_each_edit_and_its_reverse_leave_the_same_bytes_and_mode(desk):
    desk.write(".quasar/mcp.json", MINE).chmod(0o640)
    desk.run("add", "gamma", "g")
    desk.run("disable", "alpha", "beta")
    assert desk.servers() == {
        "alpha": {"command": "a", "disabled": True},
        "beta": {"command": "b", "enabled": False},
        "gamma": {"command": "g"},
    }
    desk.run("enable", "alpha", "beta", "gamma")
    desk.run("remove", "gamma")
    assert (desk.ours.read_text(), desk.ours.stat().st_mode & 0o777) == (MINE, 0o640)


def test_a_list_of_entries_is_edited_as_a_list(desk):
    desk.write(".quasar/mcp.json", {"servers": [{"name": n, "command": n} for n in "ab"]})
    desk.run("add", "c", "c")
    desk.run("add", "b", "--replace", "new")
    desk.run("remove", "a")
    servers = [{"name": "b", "command": "new"}, {"name": "c", "command": "c"}]
    assert desk.read(desk.ours) == {"servers": servers}


def test_a_script_in_this_folder_is_found_from_the_files_workspace(desk):
    desk.write("a project/server.py", "")
    desk.run("add", "mine", "python", "server.py")
    assert desk.servers()["mine"]["cwd"] == str(desk.project)
    nearest = desk.write("a project/.quasar/mcp.json", "{}")
    desk.run("add", "mine", "python", "server.py")
    assert desk.read(nearest) == {
        "mcpServers": {"mine": {"command": "python", "args": ["server.py"]}}
    }


@pytest.mark.parametrize(
    ("args", "code", "complaint"),
    [
        (["add", "alpha", "x"], 1, "--replace"),
        (["add", "", "x"], 2, "visible characters"),
        (["add", "n", "ws://a"], 2, "http://"),
        (["add", "n", "-H", "A: b", "x"], 2, "headers does not go with command"),
        (["add", "n", "x", "${oops"], 2, "args[0]"),
        (["remove", "alpha", "bta"], 4, "Did you mean 'beta'"),
        (["disable", "nobody"], 4, "alpha, beta"),
    ],
)
def test_a_refusal_changes_nothing(desk, args, code, complaint):
    desk.write(".quasar/mcp.json", MINE)
    assert complaint in desk.run(*args, code=code)
    assert desk.ours.read_text() == MINE


@pytest.mark.parametrize("content", ["", MINE[:60]])
def test_a_file_that_does_not_parse_is_never_overwritten(desk, content):
    desk.write(".quasar/mcp.json", content)
    assert "nothing was changed" in desk.run("add", "n", "x", code=1)
    assert desk.ours.read_text() == content


def test_add_warns_of_what_will_go_wrong_but_takes_text_as_it_is(desk):
    desk.write(".quasar/mcp.json", MINE).chmod(0o644)
    said = desk.run("add", "n", "-e", "UNSET", "-e", "KEY=literal", "sh", "-c", "$HOME")
    assert "UNSET is not set" in said
    assert "chmod 600" in said
    assert desk.servers()["n"]["args"] == ["-c", "$HOME"]


def test_edits_made_at_once_all_arrive(desk):
    commands = [desk.command("add", f"s{number}", "x") for number in range(8)]
    running = [subprocess.Popen(command, env=desk.env, cwd=desk.project) for command in commands]
    assert [process.wait() for process in running] == [0] * 8
    assert len(desk.servers()) == 8
