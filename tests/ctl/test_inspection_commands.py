"""`status`, `logs`, `trace`, `check` and `url`."""

import json
import re
import sys

from tests.support.harness import mock, until

SECRET = "sk-0123456789abcdef"
ESCAPE = "\x1b]0;owned\x07[bold]"
SPELLED = r"\x1b]0;owned\x07[bold]"


def plain(text):
    return re.sub(r"\x1b\[\d+m", "", text)


def test_status_is_plain_in_a_pipe_and_coloured_on_a_terminal(workspace, ctl, running):
    workspace.up({"a": mock(), "off": mock(disabled=True)})
    *_, heading, a, off = ctl("status").stdout.splitlines()
    assert heading.split()[:3] == ["SERVER", "STATE", "PID"]
    figures = rf"a +ready +{workspace.pid('a')} +\d+ +0 +0 +0 +\d+ MB"
    assert re.fullmatch(f"{figures}  shared: its tools only read", a)
    assert off == "off     disabled  disabled in the file"

    for env, coloured in (({}, True), ({"NO_COLOR": "1"}, False)):
        shown = running("status", columns=80, env=env)
        assert shown.wait() == 0
        assert ("\x1b[32mready\x1b[0m" in shown.text, "\x1b" in shown.text) == (coloured, coloured)
        assert plain(shown.text).splitlines()[-1] == off


def test_status_json_has_the_documented_shape(workspace, ctl):
    workspace.up({"a": mock()})
    status = json.loads(ctl("status", "--json").stdout)
    assert (status["pid"], status["config"]) == (workspace.daemon.pid, str(workspace.config))
    assert (status["config_error"], status["socket"]) == (None, ctl("socket").stdout.strip())
    [server] = status["servers"]
    assert (server["name"], server["state"], server["pids"]) == ("a", "ready", [workspace.pid("a")])
    assert server["rss_bytes"] > 1_000_000


def test_status_exits_3_for_each_kind_of_trouble(workspace, ctl):
    workspace.up({"a": mock()})
    ctl("stop", "a")
    ctl("status")
    workspace.config.write_text("{")
    until(lambda: workspace.status()["config_error"])
    assert "not in effect as saved" in ctl("status", code=3).stdout

    workspace.write({"a": mock(), "b": {"command": "${UNSET_PROGRAM}"}})
    until(lambda: not workspace.status()["config_error"])
    assert re.search(r"^b +invalid +.*UNSET_PROGRAM", ctl("status", code=3).stdout, re.M)
    ctl("status", "a", "--json")

    slow = {"firstSeconds": 3600, "maxSeconds": 3600}
    workspace.write({"b": {"command": "no-such-program"}}, backoff=slow)
    until(lambda: workspace.row("b")["state"] == "backoff")
    assert re.search(r"^b +backoff +.*no-such-program", ctl("status", code=3).stdout, re.M)


def test_status_of_one_server_tells_its_story_safely(workspace, ctl):
    workspace.up({"a": mock()})
    ctl("call", "exit", "status=7", code=1)
    ctl("call", "stderr", f"data={ESCAPE}")
    until(lambda: "owned" in workspace.log("a"))
    workspace.agent("a").call("echo")
    shown = ctl("status", "a").stdout
    assert re.search(rf"executable +{re.escape(sys.executable)}\n", shown)
    assert re.search(r"last exit +.*7", shown)
    assert re.search(rf"process +pid {workspace.pid('a')}, ready", shown)
    assert "used by" in shown
    assert SPELLED in shown


def test_the_live_view_follows_calls_and_outlasts_the_daemon(workspace, ctl, running):
    workspace.up({"a": mock()})
    view = running("status", "--watch", columns=80)
    view.expect("LATENCY")
    ctl("call", "echo")
    view.expect(" ms")
    ctl("down")
    view.expect("Waiting: ")
    assert view.interrupt() == 0
    assert view.text.rindex("\x1b[?1049l") > view.text.rindex("\x1b[?1049h"), (
        "the screen is restored"
    )


def test_logs_are_safe_and_need_no_daemon(workspace, ctl):
    workspace.write({"a/b": mock()})
    assert "Nothing has been logged yet" in ctl("logs", "a/b").stderr
    workspace.up()
    ctl("call", "stderr", f"data={ESCAPE}", "times=60")
    ctl("down")
    assert ctl("logs", "a/b", "-n", 100).stdout.count(SPELLED) == 60
    assert len(ctl("logs", "a/b").stdout.splitlines()) == 50
    assert ctl("logs", "-n", 1).stdout == workspace.log().splitlines(keepends=True)[-1]


def test_logs_follow_the_daemons_own_rotation(workspace, ctl, running):
    workspace.up({"a": mock()}, limits={"logBytes": 65536})
    following = running("logs", "a", "-f", "-n", "1000")
    for turn in range(8):
        ctl("call", "stderr", f"data=turn {turn} {'x' * 1000} end", "times=12")
        until(lambda turn=turn: following.text.count(" end\n") >= 12 * (turn + 1))
    assert following.interrupt() == 0
    assert "turn 0" not in workspace.log("a")
    assert re.findall(r"turn (\d)", following.text) == [t for t in "01234567" for _ in range(12)]


def test_trace_shows_one_servers_messages_without_secrets(workspace, ctl, running):
    workspace.up({"a": mock(env={"TOKEN": SECRET}), "b": mock()})
    trace = running("trace", "a")
    trace.expect("Tracing a.")
    ctl("call", "b__echo", "word=elsewhere")
    ctl("call", "a__whoami", "env=TOKEN")
    trace.expect("***")
    assert re.search(r'^\d\d:\d\d:\d\d\.\d{3} +to .*"tools/call".*"whoami"', trace.text, re.M)
    ctl("down")
    assert trace.wait() == 69
    assert SECRET not in trace.text
    assert "elsewhere" not in trace.text


def test_a_trace_of_everything_does_not_show_the_callers_environment(workspace, ctl, running):
    workspace.up({"a": mock()})
    trace = running("trace")
    trace.expect("Tracing every server.")
    ctl("call", "echo", "word=seen", env={"PRIVATE": SECRET})
    until(lambda: trace.text.count("seen") == 4)  # There and back, on both sides of the daemon.
    assert trace.interrupt() == 0
    assert SECRET not in trace.text


def test_check_names_each_problem_and_starts_nothing(workspace, ctl, tmp_path):
    servers = {
        "fine": mock("--record", tmp_path / "ran"),
        "off": {"command": "nope", "disabled": True},
        "remote": {"url": f"http://127.0.0.1:9/mcp?key={SECRET}"},
        "later": mock(scope="project", env={"DB": "${UNSET_DB}"}),
        "unset": mock(env={"T": "${UNSET_TOKEN}"}),
        "missing": {"command": "no-such-program"},
        "script": {"command": sys.executable, "args": ["gone.py"]},
        "folder": mock(cwd="${TOKEN}"),
    }
    workspace.write(servers)
    done = ctl("check", code=1, env={"TOKEN": SECRET, "PATH": "/only:/here"})
    rows = {row.split()[0]: row.split(None, 2)[1:] for row in done.stdout.splitlines()[1:-1]}
    expected = {
        "fine": ("ok", sys.executable),
        "off": ("disabled", "disabled"),
        "remote": ("ok", "127.0.0.1"),
        "later": ("warning", "UNSET_DB"),
        "unset": ("error", "UNSET_TOKEN"),
        "missing": ("error", "/only:/here"),
        "script": ("error", str(workspace.folder / "gone.py")),
        "folder": ("error", "does not exist"),
    }
    for name, (verdict, text) in expected.items():
        assert (rows[name][0], text in rows[name][1]) == (verdict, True), rows[name]
    assert done.stdout.endswith("8 servers, 4 errors.\n")
    assert SECRET not in done.stdout + done.stderr
    assert not (tmp_path / "ran").exists()
    assert workspace.processes() == []


def test_check_gives_the_line_of_a_syntax_error(workspace, ctl):
    workspace.config.write_text('{\n"mcpServers": {\n"a" {}}}')
    assert "line 3" in ctl("check", code=1).stderr


def test_url_prints_what_to_paste(workspace, ctl):
    workspace.up({"my server": mock()})
    assert "listener is off" in ctl("url", code=1).stderr
    workspace.write({"my server": mock()}, http={"port": 0, "token": SECRET})
    ctl("reload")
    printed = ctl("url", "my server").stdout
    merged = json.loads(ctl("url", "--json").stdout)
    assert merged == {"url": workspace.status()["http"]["url"], "token": SECRET}
    assert json.loads(printed[printed.index("{") :])["mcpServers"]["my server"] == {
        "type": "http",
        "url": merged["url"] + "/my%20server",
        "headers": {"Authorization": f"Bearer {SECRET}"},
    }
    assert "Did you mean 'my server'" in ctl("url", "my-server", code=4).stderr
