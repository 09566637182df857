"""The demo, and the examples in the docs, as they are written there."""

import doctest
import os
import re
import subprocess
import sys

import pytest

from quasard.host.paths import launcher
from tests.support.harness import ROOT, until

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.M | re.S)


def check_transcripts(workspace, page):
    """Run each `$` line of a page in a shell, and compare with the lines below it."""
    path = os.pathsep.join([os.path.dirname(launcher("quasarctl")[0]), os.environ["PATH"]])
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", "".join(blocks(page, "console")), re.M)
    assert steps
    for command, shown in steps:
        options = {"cwd": workspace.folder, "env": os.environ | {"PATH": path}, "text": True}
        assert subprocess.check_output(command, shell=True, **options) == shown


def test_the_demo_tells_its_story_and_leaves_nothing(tmp_path, scratch_home):
    command = [sys.executable, ROOT / "examples" / "demo.py"]
    env = os.environ | {"TMPDIR": str(tmp_path)}
    story = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    for line in (
        "Alice multiplies 6 by 7:  42",
        "calls it has had: 2,",
        "Alice, who never reconnected: still here",
        "Alice reads hers:    deploy to staging",
        "shared: its tools only read",
        "private: set_note may write; 2 processes",
        "Left running as they were: toolbox, starter",
        "processes have ended.",
    ):
        assert line in story
    assert [*tmp_path.iterdir(), *scratch_home.iterdir()] == []


@pytest.mark.parametrize("page", ["commands.md", "scripting.md"])
def test_the_transcripts_are_true(workspace, ctl, page):
    (workspace.folder / "examples").symlink_to(ROOT / "examples")
    ctl("init")
    ctl("up")
    check_transcripts(workspace, page)


def test_the_socket_script_on_the_page_is_the_one_that_is_tested():
    [shown] = blocks("scripting.md", "python")
    assert (ROOT / "examples" / "socket_client.py").read_text().endswith(shown)


def test_a_tool_added_to_the_starter_arrives_on_save(workspace, ctl):
    ctl("init")
    ctl("up")
    script = workspace.config.with_name("my_server.py")
    [tool] = blocks("writing-a-server.md", "python")
    script.write_text(script.read_text().replace("def call(", f"{tool}\n\ndef call("))
    until(lambda: workspace.row("starter")["tools"] == 3)
    check_transcripts(workspace, "writing-a-server.md")


def test_the_toolbox_works_from_python_as_shown():
    outcome = doctest.testfile(str(DOCS / "bundled-tools.md"), module_relative=False)
    assert (outcome.failed, outcome.attempted > 0) == (0, True)
