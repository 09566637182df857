"""`quasarctl connect` starts the daemon, and outlives it."""

import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from quasard.client import launch
from tests.support.agent import ABLE, MODERN, Refused
from tests.support.harness import QUASARCTL, alive, mock, recorded, until

FORM = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
ELICIT = {"method": "elicitation/create", "params": FORM}


def end_daemon(workspace, how):
    pid = workspace.status()["pid"]
    os.kill(pid, how)
    until(lambda: not alive(pid))
    return pid


def test_twenty_bridges_start_one_daemon_that_outlives_them(workspace, tmp_path):
    workspace.write({"a": mock("--record", tmp_path / "seen")})
    agents = [workspace.bridge("a", opened=False) for _ in range(20)]
    with ThreadPoolExecutor(20) as pool:
        (pid,) = set(pool.map(lambda agent: agent.open().call("whoami")["pid"], agents))
    assert dict(recorded(tmp_path / "seen", "tools/call")).keys() == {pid}
    daemon = workspace.status()["pid"]
    for agent in agents:
        os.killpg(agent.process.pid, signal.SIGKILL)
        assert agent.process.stderr.read() == b""
    assert workspace.status()["pid"] == daemon


def test_the_agent_that_starts_the_daemon_passes_its_variables_to_no_other(workspace):
    workspace.write({"a": mock()})
    agent = workspace.bridge("a", env={"PROJECT_SECRET": "x"})
    assert agent.call("whoami", env="PROJECT_SECRET")["env"] == "x"
    assert workspace.bridge("a").call("whoami", env="PROJECT_SECRET")["env"] is None


def test_a_file_that_the_user_never_started_is_not_run(workspace, tmp_path):
    workspace.write({"a": mock("--record", tmp_path / "seen")})
    agent = workspace.bridge(named=False, opened=False)
    with pytest.raises(Refused, match="never been started"):
        agent.open()
    assert agent.process.wait() == 69
    assert not (tmp_path / "seen").exists()
    workspace.up()
    end_daemon(workspace, signal.SIGTERM)
    assert workspace.bridge(named=False).call("a__echo") == {}


def test_a_file_that_cannot_be_used_is_reported_to_the_agent(workspace):
    workspace.config.write_text("{,}")
    with pytest.raises(Refused, match=r"mcp\.json: line 1"):
        workspace.bridge()


def test_after_a_kill_each_open_call_fails_once_and_all_else_is_restored(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen", scope="shared")})
    agent = workspace.bridge("a", capabilities=ABLE)
    agent.request("logging/setLevel", {"level": "error"})
    for uri in "mock://kept", "mock://dropped":
        agent.request("resources/subscribe", {"uri": uri})
    agent.request("resources/unsubscribe", {"uri": "mock://dropped"})
    asking = agent.begin_call("ask", ELICIT, id="é")
    question = agent.expect("elicitation/create")
    held = agent.hold("hold", key="never")
    end_daemon(workspace, signal.SIGKILL)

    for identifier in asking, held:
        with pytest.raises(Refused, match="outcome is unknown"):
            agent.result(identifier)
    assert agent.expect("notifications/cancelled")["params"] == {"requestId": question["id"]}
    about = agent.call("whoami")
    assert (about["level"], about["subscribed"]) == ("error", ["mock://kept"])
    agent.expect("notifications/tools/list_changed")
    assert agent.heard() == []
    called = [message["params"]["name"] for _, message in recorded(tmp_path / "seen", "tools/call")]
    assert called == ["ask", "hold", "whoami"]


def test_a_call_made_while_the_daemon_drains_runs_on_the_next(workspace):
    workspace.up({"a": mock()})
    blocker, agent = workspace.agent("a", capabilities=ABLE), workspace.bridge("a")
    blocker.begin_call("ask", ELICIT)
    blocker.expect("elicitation/create")
    workspace.daemon.terminate()
    until(lambda: workspace.control("version")["stopping"])
    call = agent.begin_call("echo", {"n": 1})
    agent.heard()
    blocker.close()
    assert agent.value(call) == {"n": 1}


def test_a_modern_clients_listen_goes_on_with_the_next_daemon(workspace):
    agent = workspace.up({"a": mock()}).bridge("a", revision=MODERN)
    wanted = {"resourceSubscriptions": ["mock://x"]}
    agent.begin("subscriptions/listen", {"notifications": wanted})
    agent.expect("notifications/subscriptions/acknowledged")
    end_daemon(workspace, signal.SIGTERM)
    until(lambda: launch.answers(workspace.places))
    until(lambda: agent.call("touch", uri="mock://x"))
    assert [message["method"] for message in agent.heard()] == ["notifications/resources/updated"]


def test_an_open_bridge_does_not_undo_down(workspace):
    agent = workspace.up({"a": mock()}).bridge("a")
    launch.stop(workspace.places)
    with pytest.raises(Refused, match="quasarctl up"):
        agent.call("echo")
    assert not launch.answers(workspace.places)
    workspace.daemon.wait()
    workspace.up()
    assert agent.call("echo") == {}


def test_a_pipeline_gets_its_answers_before_the_bridge_ends(workspace):
    workspace.write({"a": mock()})
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "a__echo"}}
    command = [*QUASARCTL, "connect", "--config", workspace.config]
    ran = subprocess.run(command, input=json.dumps(call), capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json.loads(ran.stdout)["result"]["content"][0]["text"] == "{}"


def test_a_bridge_whose_agent_died_leaves_though_a_call_is_open(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen")})
    command = [*QUASARCTL, "connect", "a", "--config", workspace.config]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bridge:
        params = {"name": "hold", "arguments": {"key": "never"}}
        bridge.stdin.write(json.dumps({"id": 1, "method": "tools/call", "params": params}).encode())
        bridge.stdin.close()
        until(lambda: recorded(tmp_path / "seen", "tools/call"))
    assert bridge.returncode == 0
    until(lambda: recorded(tmp_path / "seen", "notifications/cancelled"))


def test_an_agent_keeps_its_tools_when_the_daemon_is_told_to_stop(workspace):
    workspace.up({"a": mock()})
    agent, other = workspace.bridge(), workspace.agent("a")
    before = agent.tools()
    other.hold("hold", key="never")
    workspace.daemon.terminate()
    until(lambda: workspace.control("version")["stopping"])
    listing = agent.begin("tools/list")
    agent.heard()
    other.close()
    assert [tool["name"] for tool in agent.result(listing)["tools"]] == before


def test_a_restored_subscription_survives_a_failed_start(workspace, tmp_path):
    (tmp_path / "ok").touch()
    agent = workspace.up({"a": mock("--fail-until", tmp_path / "ok")}).bridge("a")
    agent.request("resources/subscribe", {"uri": "mock://x"})
    (tmp_path / "ok").unlink()
    end_daemon(workspace, signal.SIGTERM)
    until(lambda: launch.answers(workspace.places) and workspace.row("a")["restarts"] >= 2)
    (tmp_path / "ok").touch()
    until(lambda: workspace.row("a")["state"] == "ready")
    until(lambda: agent.call("whoami")["subscribed"])


def test_a_long_request_that_the_daemons_death_cuts_short_goes_to_the_next(workspace):
    agent = workspace.up({"a": mock()}).bridge("a")
    params = {"name": "echo", "arguments": {"text": "x" * 2**20}}
    line = json.dumps(
        {"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": params}
    ).encode()
    agent.write(line[:-10])
    end_daemon(workspace, signal.SIGKILL)
    agent.write(line[-10:] + b"\n")
    assert agent.value(9) == params["arguments"]
