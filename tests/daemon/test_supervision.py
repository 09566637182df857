"""Starting, crashing, hanging, reloading and stopping, with real processes."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.agent import MODERN, Refused
from tests.support.harness import MOCK, QUASARD, alive, mock, recorded, until

QUICK = {"firstSeconds": 0.01, "maxSeconds": 0.02}
SLOW = {"firstSeconds": 3000, "maxSeconds": 3000}


def test_env_env_file_and_cwd_reach_the_server(workspace):
    (workspace.folder / "tools").mkdir()
    (workspace.folder / ".env").write_text("A=from-file\nB=from-file\n")
    entry = mock(env={"A": "${GIVEN}", "GONE": None}, envFile=".env", cwd="tools")
    workspace.up({"a": entry, "off": mock(disabled=True)}, env={"GIVEN": "given", "GONE": "x"})
    agent = workspace.agent("a")
    seen = [agent.call("whoami", env=name)["env"] for name in ("A", "B", "GONE", "GIVEN")]
    assert seen == ["given", "from-file", None, "given"]
    assert agent.call("whoami")["cwd"] == str(workspace.folder / "tools")
    assert (workspace.row("off")["state"], workspace.row("off")["pids"]) == ("disabled", [])
    with pytest.raises(Refused, match="off is disabled"):
        workspace.agent().call("off__echo")


def test_a_slow_server_holds_up_no_other_and_outlives_its_first_caller(workspace, tmp_path):
    slow = mock("--wait-for", tmp_path / "go")
    workspace.up({**{f"slow{n}": slow for n in range(20)}, "quick": mock()}, wait=False)
    assert workspace.agent().call("quick__echo") == {}
    impatient = workspace.agent("slow0", opened=False)
    impatient.begin("initialize", {})
    impatient.close()
    assert workspace.agent("slow1", revision=MODERN).opening["supportedVersions"] == [MODERN]
    lister = workspace.agent()
    listing = lister.begin("tools/list")
    lister.request("ping")
    (pid,) = until(lambda: workspace.row("slow0")["pids"])
    (tmp_path / "go").touch()
    assert "slow19__echo" in [tool["name"] for tool in lister.result(listing)["tools"]]
    assert workspace.agent("slow0").call("whoami")["pid"] == pid


def test_a_first_list_waits_only_so_long_and_the_rest_is_announced(workspace, tmp_path):
    servers = {"quick": mock(), "late": mock("--wait-for", tmp_path / "go")}
    workspace.up(servers, wait=False, limits={"listWaitSeconds": 0.05})
    agent = workspace.agent()
    until(lambda: "quick__echo" in agent.tools())
    agent.heard()
    (tmp_path / "go").touch()
    agent.expect("notifications/tools/list_changed")
    until(lambda: "late__echo" in agent.tools())


def test_one_bad_entry_stops_no_other_and_its_error_names_the_cause(workspace, tmp_path):
    servers = {
        "good": mock(),
        "absent": {"command": "no-such-program"},
        "failing": mock("--fail-until", tmp_path / "never"),
        "unset": mock(env={"A": "${NOT_SET_ANYWHERE}"}),
        "silent": mock("--wait-for", tmp_path / "never", startSeconds=0.2),
    }
    merged = workspace.up(servers, backoff=SLOW).agent()
    assert {name.split("__")[0] for name in merged.tools()} == {"good"}
    causes = "no-such-program", "status 3.*not yet", "NOT_SET_ANYWHERE", "startSeconds"
    for name, cause in zip(list(servers)[1:], causes, strict=True):
        with pytest.raises(Refused, match=f"{name} .*{cause}"):
            workspace.agent(name)
        with pytest.raises(Refused, match=f"{name} .*{cause}"):
            merged.call(f"{name}__echo")
    failed = workspace.control("start", names=["failing"])["failed"]
    assert failed["stderr_tail"] == ["Error: not yet"]


def test_the_next_call_after_kill_works_on_the_same_connection(workspace):
    agent = workspace.up({"a": mock()}, backoff=QUICK).agent()
    agent.request("logging/setLevel", {"level": "warning"})
    pids = []
    for _ in range(10):
        pids.append(agent.call("a__whoami")["pid"])
        os.kill(pids[-1], signal.SIGKILL)
        until(lambda: not alive(pids[-1]))
    assert agent.call("a__whoami")["level"] == "warning"
    assert len(set(pids)) == workspace.row("a")["restarts"] == 10
    assert workspace.row("a")["last_exit"] == "was killed by SIGKILL"


def test_a_call_that_the_dead_process_had_read_is_never_sent_again(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen")}).agent("a")
    held = agent.hold("hold", key="never")
    for identifier in agent.begin_call("exit"), held:
        with pytest.raises(Refused, match=r"exited with status 1 .*outcome is unknown"):
            agent.result(identifier)
    agent.call("echo")
    called = [message["params"]["name"] for _, message in recorded(tmp_path / "seen", "tools/call")]
    assert called == ["hold", "exit", "echo"]


def test_in_a_long_backoff_tools_stay_listed_and_calls_fail_at_once(workspace):
    agent = workspace.up({"a": mock()}, backoff=SLOW).agent()
    with pytest.raises(Refused):
        agent.call("a__exit", status=7)
    with pytest.raises(Refused, match=r"status 7; next try in \d+ s"):
        agent.call("a__echo")
    assert "a__echo" in agent.tools()
    assert workspace.control("start", names=["a"]) == {"servers": ["a"], "failed": None}
    assert agent.call("a__echo") == {}


def test_it_never_gives_up(workspace, tmp_path):
    workspace.up({"a": mock("--fail-until", tmp_path / "go")}, backoff=QUICK, wait=False)
    until(lambda: workspace.row("a")["restarts"] > 6)
    (tmp_path / "go").touch()
    until(lambda: workspace.row("a")["state"] == "ready")


def test_a_grandchild_that_holds_stdout_does_not_hide_the_exit(workspace, tmp_path):
    inner = mock()
    script = f'sleep 1000 & echo $! > {tmp_path}/pid; exec "$@"'
    entry = {"command": "sh", "args": ["-c", script, "sh", inner["command"], *inner["args"]]}
    agent = workspace.up({"a": entry}, backoff=SLOW).agent("a")
    grandchild = int((tmp_path / "pid").read_text())
    with pytest.raises(Refused, match="outcome is unknown"):
        agent.call("exit")
    assert not alive(grandchild)


def test_reloads_and_restarts_under_steady_calls_lose_none(workspace):
    workspace.up({"a": mock(), "b": mock()})
    untouched, done, versions = workspace.pid("b"), threading.Event(), set()

    def steady(_):
        agent = workspace.agent()
        while not done.is_set():
            about = agent.call("a__whoami", env="V")
            versions.add((about["env"], about["pid"]))

    with ThreadPoolExecutor(4) as pool:
        calls = pool.map(steady, range(4))
        try:
            for number in range(3):
                workspace.write({"b": mock(), "a": mock(env={"V": str(number)})})
                until(lambda: str(number) in dict(list(versions)))  # noqa: B023
                workspace.control("restart", names=["a"])
                until(lambda: (str(number), workspace.pid("a")) in versions)  # noqa: B023
        finally:
            done.set()
        list(calls)
    assert workspace.pid("b") == untouched
    assert workspace.row("a")["errors"] == 0


def test_a_changed_server_drains_before_its_successor_starts(workspace):
    workspace.up({"a": mock()})
    able = {"capabilities": {"sampling": {}}}
    asker, other, old = workspace.agent("a", **able), workspace.agent("a"), workspace.pid("a")
    params = {"messages": [], "maxTokens": 1}
    open_call = asker.begin_call("ask", {"method": "sampling/createMessage", "params": params})
    question = asker.expect("sampling/createMessage")
    workspace.write({"a": mock("--name", "new")})
    until(lambda: workspace.row("a")["state"] == "stopping")
    waiting = other.begin_call("whoami")
    assert other.heard() == []
    assert workspace.row("a")["pids"] == [old]
    asker.send(id=question["id"], result={"answered": True})
    assert asker.value(open_call) == [{"result": {"answered": True}}]
    assert other.value(waiting)["name"] == "new"
    assert not alive(old)


def test_a_call_that_outlasts_the_drain_fails_as_unknown(workspace):
    agent = workspace.up({"a": mock()}, limits={"drainSeconds": 0.05}).agent("a")
    held = agent.hold("hold", key="never")
    workspace.control("restart")
    with pytest.raises(Refused, match=r"drain of 0\.05 s .*outcome is unknown"):
        agent.result(held)


def test_a_broken_save_changes_nothing_and_shows_in_status(workspace):
    agent = workspace.up({"a": mock(), "b": mock()}).agent()
    pids = workspace.pid("a"), workspace.pid("b")
    workspace.config.write_text('{"mcpServers": {\n"a": {"command": ')
    assert "line 2" in until(lambda: workspace.status()["config_error"])
    workspace.config.unlink()
    until(lambda: "no such file" in workspace.status()["config_error"])
    workspace.write({"a": mock(), "b": mock(scope="projet")})
    until(lambda: workspace.status()["config_error"] is None)
    assert workspace.row("b")["state"] == "invalid"
    assert "scope" in workspace.row("b")["detail"]
    assert (agent.call("a__whoami")["pid"], agent.call("b__whoami")["pid"]) == pids
    workspace.write({"a": mock(), "b": mock()})
    until(lambda: workspace.row("b")["state"] == "ready")
    assert (workspace.pid("a"), workspace.pid("b")) == pids


def test_hup_reloads_and_a_rotated_token_arrives(workspace):
    token = workspace.folder / "token"
    token.write_text("first")
    agent = workspace.up({"a": mock(env={"T": "${file:token}"})}).agent("a")
    token.write_text("second")
    until(lambda: agent.call("whoami", env="T")["env"] == "second")
    pid = workspace.pid("a")
    workspace.daemon.send_signal(signal.SIGHUP)
    assert workspace.control("reload")["restarted"] == []
    assert agent.call("whoami")["pid"] == pid


def test_a_removed_server_can_come_back_to_its_connected_client(workspace):
    agent = workspace.up({"a": mock("--name", "a")}).agent("a")
    agent.request("resources/subscribe", {"uri": "mock://a/doc"})
    pid = workspace.pid("a")
    workspace.write({})
    until(lambda: not alive(pid))
    with pytest.raises(Refused, match="no server 'a'"):
        agent.call("echo")
    workspace.write({"a": mock("--name", "a")})
    until(lambda: [row["state"] for row in workspace.status()["servers"]] == ["ready"])
    until(lambda: agent.call("whoami")["subscribed"])


def test_a_server_disabled_in_the_middle_of_its_handshake_is_stopped(workspace, tmp_path):
    workspace.up({"a": mock("--wait-for", tmp_path / "never")}, wait=False)
    (pid,) = until(lambda: workspace.row("a")["pids"])
    workspace.write({"a": mock(disabled=True)})
    until(lambda: workspace.row("a")["state"] == "disabled")
    assert not alive(pid)


def test_a_stopped_server_stays_stopped_through_a_reload(workspace):
    agent = workspace.up({"a": mock(), "b": mock()}).agent()
    pid = workspace.pid("a")
    workspace.control("stop", names=["a"])
    assert not alive(pid)
    workspace.write({"a": mock("--name", "changed"), "b": mock()})
    workspace.control("reload")
    assert workspace.row("a")["state"] == "stopped"
    assert "a__echo" not in agent.tools()
    with pytest.raises(Refused, match="quasarctl start a"):
        agent.call("a__echo")
    workspace.control("start")
    assert agent.call("a__whoami")["name"] == "changed"


def test_a_frozen_server_is_replaced_once_its_caller_gives_up(workspace):
    agent = workspace.up({"a": mock()}, limits={"probeSeconds": 0.2}).agent("a")
    held = agent.hold("hold", key="never")
    pid = workspace.pid("a")
    os.kill(pid, signal.SIGSTOP)
    agent.notify("notifications/cancelled", requestId=held)
    until(lambda: not alive(pid))
    assert agent.call("whoami")["pid"] != pid
    assert workspace.row("a")["last_exit"] == "stopped answering"


def test_call_seconds_cancels_upstream(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen", callSeconds=0.05)}).agent("a")
    with pytest.raises(Refused, match="callSeconds"):
        agent.call("hold", key="never")
    until(lambda: recorded(tmp_path / "seen", "notifications/cancelled"))


def test_a_server_that_died_on_a_cancel_twice_is_sent_no_more(workspace, tmp_path):
    entry = mock("--exit-on", "notifications/cancelled", "--record", tmp_path / "seen")
    agent = workspace.up({"a": entry}).agent("a")
    for deaths, shown in (1, "a cancel once"), (2, "a cancel twice, so it is sent no cancels"):
        agent.notify("notifications/cancelled", requestId=agent.hold("hold", key="x"))
        until(lambda: workspace.row("a")["restarts"] == deaths)  # noqa: B023
        assert shown in workspace.ctl("status", "a").stdout
        assert shown in workspace.log("a")
    agent.notify("notifications/cancelled", requestId=agent.hold("hold", key="x"))
    agent.call("echo")
    assert len(recorded(tmp_path / "seen", "notifications/cancelled")) == 2
    workspace.control("restart")
    assert "cancel" not in workspace.ctl("status", "a").stdout


def test_good_calls_after_a_cancel_clear_it_of_a_later_crash(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen")}, backoff=QUICK).agent("a")
    for _ in range(3):
        agent.notify("notifications/cancelled", requestId=agent.hold("hold", key="x"))
        for _ in range(20):
            agent.call("echo")
        with pytest.raises(Refused, match="outcome is unknown"):
            agent.call("exit")
    assert len(recorded(tmp_path / "seen", "notifications/cancelled")) == 3
    assert not any("cancel" in fact for fact in workspace.row("a")["learned"])


def test_a_server_that_died_on_a_ping_twice_is_not_probed(workspace):
    workspace.up({"a": mock("--exit-on", "ping")}, wait=False)
    until(lambda: workspace.row("a")["restarts"] == 2)
    assert workspace.agent("a").call("echo") == {}
    assert workspace.row("a")["restarts"] == 2


def test_a_changed_watch_file_restarts_the_server(workspace):
    source = workspace.folder / "server.py"
    source.write_text("1")
    agent = workspace.up({"a": mock(watch=["*.py"]), "b": mock()}).agent()
    pids = workspace.pid("a"), workspace.pid("b")
    source.write_text("22")
    until(lambda: agent.call("a__whoami")["pid"] != pids[0])
    assert workspace.pid("b") == pids[1]


def test_term_lets_open_calls_finish_and_refuses_new_ones(workspace):
    workspace.up({"a": mock()})
    agent = workspace.agent("a", capabilities={"elicitation": {}})
    params = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
    open_call = agent.begin_call("ask", {"method": "elicitation/create", "params": params})
    question = agent.expect("elicitation/create")
    workspace.daemon.terminate()
    until(lambda: workspace.control("version")["stopping"])
    with pytest.raises(Refused, match="was not run"):
        agent.call("echo")
    agent.send(id=question["id"], result={"action": "decline"})
    assert agent.value(open_call) == [{"result": {"action": "decline"}}]
    assert workspace.daemon.wait() == 0
    assert not os.path.exists(workspace.places.agent_socket)


def test_one_daemon_serves_a_file_and_a_stale_socket_blocks_no_start(workspace):
    workspace.up({"a": mock()})
    second = subprocess.run(
        [*QUASARD, "--config", workspace.config], capture_output=True, text=True
    )
    assert (second.returncode, "already running" in second.stderr) == (1, True)
    pid = workspace.pid("a")
    workspace.daemon.kill()
    workspace.daemon.wait()
    assert os.path.exists(workspace.places.agent_socket)
    assert workspace.up().agent("a").call("whoami")["pid"] != pid
    assert not alive(pid)


def test_a_file_that_cannot_be_used_ends_quasard_with_78(workspace):
    workspace.config.write_text("{,}")
    ran = subprocess.run([*QUASARD, "--config", workspace.config], capture_output=True, text=True)
    assert ran.returncode == 78
    assert ran.stderr.startswith(f"quasard: {workspace.config}: line 1")


@pytest.mark.parametrize("habit", ["null-list", "asks-at-once"])
def test_a_careless_server_still_comes_up(workspace, habit):
    script = str(Path(MOCK).with_name("hand_written.py"))
    workspace.up({"a": {"command": sys.executable, "args": [script, habit]}})
    assert (workspace.row("a")["state"], workspace.row("a")["restarts"]) == ("ready", 0)


def test_a_first_call_that_crashes_does_not_turn_off_probing(workspace, tmp_path):
    entry = mock("--wait-for", tmp_path / "go", "--record", tmp_path / "seen")
    agent = workspace.up({"a": entry}, wait=False).agent("a", opened=False)
    crash = agent.begin_call("exit")
    agent.request("ping")
    (tmp_path / "go").touch()
    agent.reply(crash)
    assert agent.call("whoami")["pid"] in dict(recorded(tmp_path / "seen", "ping"))


def test_a_longer_start_seconds_applies_to_a_server_that_is_timing_out(workspace):
    slow = mock("--wait-for", "never")
    workspace.up({"a": slow | {"startSeconds": 0.1}}, backoff=QUICK, wait=False)
    workspace.write({"a": slow | {"startSeconds": 0.2}}, backoff=QUICK)
    until(lambda: "startSeconds (0.2)" in (workspace.row("a")["last_exit"] or ""))


def test_a_call_that_the_dead_process_never_read_runs_once_on_the_next(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen")}).agent("a")
    process = psutil.Process(agent.call("whoami")["pid"])
    process.suspend()
    until(lambda: process.status() == psutil.STATUS_STOPPED)
    unread = agent.begin_call("whoami")
    agent.request("ping")
    process.kill()
    assert agent.value(unread)["pid"] != process.pid
    assert len(recorded(tmp_path / "seen", "tools/call")) == 2
