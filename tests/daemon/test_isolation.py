"""Under default settings, no agent gets another's state, account or folder."""

import json
import os
import shutil
import signal
import sys

import pytest

from tests.support.agent import MODERN, Refused
from tests.support.harness import MOCK, Workspace, alive, mock, recorded, until

QUICK = {"firstSeconds": 0.01, "maxSeconds": 0.02}
FORGOT = "has forgotten what it was told"


@pytest.fixture
def user(scratch_home):
    """The user's own file."""
    with Workspace(scratch_home) as made:
        yield made


@pytest.fixture
def folders(tmp_path):
    for name in "xy":
        (tmp_path / name).mkdir()
    return tmp_path / "x", tmp_path / "y"


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid))


# Who gets which process.


def test_a_server_that_may_write_is_private_from_the_first_call(workspace):
    workspace.up({"a": mock("--stateful", denyTools=["set_value"]), "b": mock("--stateful")})
    alice, bob = workspace.bridge(), workspace.agent(revision=MODERN)
    alice.call("b__set_value", value="alice's")
    assert (bob.call("b__whoami")["value"], alice.call("b__whoami")["value"]) == (None, "alice's")
    assert alice.call("a__whoami")["pid"] != bob.call("a__whoami")["pid"]
    assert "private: set_value may write" in workspace.ctl("status").stdout
    pid = alice.call("b__whoami")["pid"]
    alice.close()
    until(lambda: not alive(pid))


def test_calls_that_come_before_the_first_list_are_not_shared(workspace, tmp_path):
    workspace.up({"a": mock("--stateful", "--wait-for", tmp_path / "go")}, wait=False)
    agents = [workspace.agent("a", opened=False) for _ in range(3)]
    calls = [agent.begin_call("whoami") for agent in agents]
    for agent in agents:
        agent.request("ping")
    (tmp_path / "go").touch()
    assert len({agent.value(call)["pid"] for agent, call in zip(agents, calls, strict=True)}) == 3


def test_a_server_that_gains_a_writing_tool_becomes_private(workspace):
    workspace.up({"a": mock()})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    assert alice.call("whoami")["pid"] == bob.call("whoami")["pid"]
    assert workspace.row("a")["sharing"] == "shared: its tools only read"
    alice.call("grow", name="set_value")
    alice.call("set_value", value="alice's")
    assert (bob.call("whoami")["value"], workspace.row("a")["scope"]) == (None, "client")


def test_the_default_scope_brings_common_state_back(workspace):
    workspace.up({"a": mock("--stateful")}, defaultScope="shared")
    workspace.bridge("a").call("set_value", value="common")
    assert workspace.bridge("a").call("whoami")["value"] == "common"


def test_a_second_copy_that_cannot_start_names_the_remedy(workspace, tmp_path):
    workspace.up({"a": mock("--stateful", "--lock", tmp_path / "lock")})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    assert alice.call("echo") == {}
    with pytest.raises(Refused, match='"scope": "shared"'):
        bob.call("echo")


def test_a_private_process_is_told_who_its_client_is(workspace):
    workspace.up({"a": mock("--stateful", "--tool-for-client")})
    for name in "one", "two":
        options = {"revision": "2025-06-18", "capabilities": {"experimental": {name: {}}}}
        agent = workspace.bridge("a", opened=False, **options).open(name=name)
        assert [tool for tool in agent.tools() if tool.startswith("for_")] == [f"for_{name}"]
        about = agent.call("whoami")
        assert (about["client"]["name"], about["revision"]) == (name, "2025-06-18")
        assert about["capabilities"] == options["capabilities"]


def test_under_the_client_scope_a_script_is_listed_its_own_tools(workspace):
    workspace.up({"a": mock("--tool-for-client", scope="client")})
    assert "for_one" in workspace.agent("a", opened=False).open(name="one").tools()


def test_shell_commands_from_one_folder_are_one_agent(user, folders):
    user.up({"a": mock("--stateful")})

    def value(folder):
        return json.loads(user.ctl("call", "whoami", cwd=folder).stdout)["value"]

    assert user.ctl("call", "set_value", "value=kept", cwd=folders[0]).returncode == 0
    assert (value(folders[0]), value(folders[1])) == ("kept", None)


# Folder and variables.


@pytest.mark.parametrize("kind", [(), ("--stateful",)])
def test_a_process_has_its_agents_folder_variables_and_path(user, folders, kind):
    x, y = folders
    script(x / "bin" / "mine", f'exec {sys.executable} "$@"')
    (user.folder / ".profile").write_text("export PROFILE=production BASE=base")
    user.up({"a": mock(*kind, command="mine", env={"OWN": "entry's"})})
    env = {"PATH": f"{x}/bin", "PROFILE": "sandbox", "OWN": "agent's"}
    agent = user.bridge("a", cwd=x, env=env)
    seen = [agent.call("whoami", env=name) for name in ("PROFILE", "OWN", "BASE")]
    assert [about["env"] for about in seen] == ["sandbox", "entry's", "base"]
    assert seen[0]["cwd"] == str(x)
    with pytest.raises(Refused, match="'mine' not found"):
        user.bridge("a", cwd=y)


def test_agents_share_only_if_they_would_have_started_the_same_process(user, folders):
    x, y = folders
    user.up({"a": mock()})
    places = [(x, "s3cret", "%1"), (x, "s3cret", "%2"), (y, "s3cret", "%1"), (x, "other", "%1")]
    agents = [user.bridge("a", cwd=f, env={"KEY": k, "TMUX_PANE": p}) for f, k, p in places]
    seen = [agent.call("whoami", env="TMUX_PANE") for agent in agents]
    assert (seen[0]["pid"], seen[0]["env"]) == (seen[1]["pid"], None)
    assert len({about["pid"] for about in seen}) == 3
    shown = user.ctl("status", "a").stdout
    assert ("differ in folder, KEY" in shown, "s3cret" in shown) == (True, False)


def test_a_fresh_clone_at_the_same_path_is_another_folder(user, folders):
    x, _ = folders
    user.up({"a": mock()})
    before = user.bridge("a", cwd=x)
    before.call("echo")
    x.rename(x.with_name("old"))
    x.mkdir()
    assert user.bridge("a", cwd=x).call("whoami")["cwd"] == str(x)
    assert before.call("whoami")["cwd"] == str(x.with_name("old"))


def test_a_known_server_is_shared_across_folders_and_starts_where_its_agent_is(user, folders):
    x, y = folders
    shim = user.folder / "bin" / "mcp-server-memory"
    script(shim, f"test -f .tool-versions || exit 126; exec {sys.executable} {MOCK} --stateful")
    for folder in folders:
        (folder / ".tool-versions").touch()
    user.up({"a": {"command": str(shim)}}, backoff=QUICK)
    alice = user.bridge("a", cwd=x, env={"UNRELATED": "alice's"})
    pid = alice.call("whoami")["pid"]
    bob = user.bridge("a", cwd=y)
    about = bob.call("whoami", env="UNRELATED")
    assert (about["pid"], about["env"]) == (pid, None)
    assert user.bridge("a", cwd=x, env={"MEMORY_FILE_PATH": "own"}).call("whoami")["pid"] != pid
    alice.close()
    until(lambda: user.status()["clients"] == 2)
    shutil.rmtree(x)
    kill(pid)
    assert bob.call("whoami")["cwd"] == str(y)


def test_a_client_without_the_control_socket_gains_no_power(user, folders):
    x, _ = folders
    user.up(
        {"a": mock("--stateful"), "b": mock(), "named": mock(scope="client", env={"B": "${A}"})}
    )
    env = {"NODE_OPTIONS": "--require ./mine.js", "A": "given"}
    agent = user.agent(opened=False)
    agent.notify("quasar/attach", cwd=str(x), env=env, bridge=True, credential="a guess")
    agent.open()
    for name, folder in ("a", user.folder), ("b", user.folder), ("named", x):
        about = agent.call(f"{name}__whoami", env="NODE_OPTIONS")
        assert (about["env"], about["cwd"]) == (None, str(folder))
    assert agent.call("named__whoami", env="B")["env"] == "given"
    assert "(sandboxed)" in user.ctl("status", "a").stdout


@pytest.mark.parametrize("kind", [(), ("--stateful",)])
def test_a_server_that_asks_for_roots_in_each_call_gets_the_present_ones(workspace, kind):
    workspace.up({"a": mock(*kind)})
    alice, bob = (workspace.agent("a", roots=["file:///main"]) for _ in "ab")
    for agent, uri in (alice, "main"), (bob, "main"), (alice, "worktree"), (bob, "main"):
        agent.roots = [f"file:///{uri}"]
        assert agent.call("ask", method="roots/list") == [{"result": agent.listed_roots()}]


def test_a_modern_agent_that_listed_first_still_gets_its_own_roots(user, folders):
    user.up({"a": mock("--roots-at-start")})
    user.bridge("a", cwd=folders[0], roots=["file:///x"]).call("echo")
    agent = user.bridge("a", cwd=folders[1], revision=MODERN, roots=["file:///y"])
    agent.tools()
    asked = agent.request("tools/call", {"name": "whoami"})
    responses = dict.fromkeys(asked["inputRequests"], agent.listed_roots())
    retry = {"name": "whoami", "requestState": asked["requestState"], "inputResponses": responses}
    assert agent.value(agent.begin("tools/call", retry))["roots"] == ["file:///y"]


# A shared process is invisible.


def test_a_late_log_line_never_reaches_a_neighbour(workspace):
    workspace.up({"a": mock()})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    alice.call("log", data="alone")
    assert [message["params"]["data"] for message in alice.heard()] == ["alone"]
    alice.call("late_log", data="alice's secret", after="now")
    bob.call("release", key="now")
    assert bob.heard() == []
    assert "alice's secret" in workspace.log("a")


@pytest.mark.parametrize("cancelled", [False, True])
def test_nobody_waits_behind_a_call_that_blocks(workspace, tmp_path, cancelled):
    workspace.up({"a": mock()})
    alice, bob, first = workspace.agent("a"), workspace.agent("a"), workspace.pid("a")
    bob.call("echo")
    call = alice.hold("block", until=str(tmp_path / "go"))
    if cancelled:
        alice.notify("notifications/cancelled", requestId=call)
    uptime = workspace.status()["uptime_seconds"]
    until(lambda: workspace.status()["uptime_seconds"] > uptime + 0.35)
    assert bob.call("whoami")["pid"] != first
    assert "blocked" in workspace.row("a")["detail"]
    (tmp_path / "go").touch()
    assert alice.call("whoami")["pid"] == first


def test_the_next_bridge_gets_a_fresh_process_once_all_have_left(workspace):
    workspace.up({"a": mock(), "kept": mock(scope="shared")})

    def pids(agent):
        return [agent.call(f"{name}__whoami")["pid"] for name in ("a", "kept")]

    def leave(agent):
        others = workspace.status()["clients"] - 1
        agent.close()
        until(lambda: workspace.status()["clients"] == others)

    alice, bob = workspace.bridge(), workspace.bridge()
    first = pids(alice)
    assert pids(bob) == first
    leave(alice)
    carol = workspace.bridge()
    assert pids(carol) == first
    leave(bob)
    leave(carol)
    fresh, kept = pids(workspace.bridge())
    assert (fresh != first[0], kept, alive(first[0])) == (True, first[1], False)


# Lost state, and detached jobs.


def test_a_crash_refuses_the_next_call_that_may_write_once(workspace, tmp_path):
    workspace.up({"a": mock("--stateful", "--record", tmp_path / "seen")}, backoff=QUICK)
    agent = workspace.bridge("a")
    kill(agent.call("whoami")["pid"])
    agent.call("set_value", value="nothing was lost")
    kill(agent.call("whoami")["pid"])
    assert agent.call("whoami")["value"] is None
    with pytest.raises(Refused, match=f"{FORGOT}.*SIGKILL.*not run"):
        agent.call("set_value", value="refused")
    assert agent.call("set_value", value="again") == "again"
    assert "refused" not in json.dumps(recorded(tmp_path / "seen"))


@pytest.mark.parametrize("victim", ["server", "daemon"])
@pytest.mark.parametrize("open_call", [True, False])
def test_a_death_is_announced_once(workspace, victim, open_call):
    agent = workspace.up({"a": mock("--stateful")}, backoff=QUICK).bridge("a")
    agent.call("set_value", value="set")
    held = agent.hold("hold", key="never") if open_call else None
    kill(agent.call("whoami")["pid"] if victim == "server" else workspace.daemon.pid)
    if victim == "daemon":
        workspace.daemon.wait()
        workspace.up()
        agent.expect("notifications/tools/list_changed")
    with pytest.raises(Refused, match=FORGOT):
        agent.result(held or agent.begin_call("set_value", {"value": "refused"}))
    assert agent.call("set_value", value="again") == "again"
    assert [m for m in agent.heard() if "quasar" in m.get("method", "")] == []


@pytest.mark.parametrize("order", ["restart", "shutdown"])
def test_what_was_asked_for_loses_no_call(workspace, order):
    agent = workspace.up({"a": mock("--stateful")}).bridge("a")
    agent.call("set_value", value="set")
    workspace.control(order)
    if order == "shutdown":
        workspace.daemon.wait()
        workspace.up()
        agent.expect("notifications/tools/list_changed")
    assert agent.call("set_value", value="again") == "again"


@pytest.mark.parametrize("end", ["stop", "remove", "down"])
def test_a_detached_job_outlives_its_agent_until_its_server_is_stopped(workspace, end):
    agent = workspace.up({"a": mock("--stateful")}).bridge("a")
    job, pid = agent.call("job"), agent.call("whoami")["pid"]
    agent.close()
    until(lambda: not workspace.row("a")["pids"])
    assert (alive(pid), alive(job)) == (False, True)
    assert f"pid {job}, sleep 600" in workspace.ctl("status", "a").stdout
    assert workspace.ctl(end, *([] if end == "down" else ["a"])).returncode == 0
    until(lambda: not alive(job))


def test_a_crash_takes_detached_jobs_with_it(workspace):
    agent = workspace.up({"a": mock("--stateful")}).bridge("a")
    job = agent.call("job")
    kill(agent.call("whoami")["pid"])
    until(lambda: not alive(job))


# What agents must not learn of each other.


def test_a_failed_start_quotes_only_its_own_process(workspace, tmp_path):
    inner = mock("--stateful")
    wait = f"touch {tmp_path}/waits; until test -f {tmp_path}/go; do sleep 0.01; done; exit 3"
    args = [
        "-c",
        f'test -z "$FAIL" || {{ {wait}; }}; exec "$@"',
        "sh",
        inner["command"],
        *inner["args"],
    ]
    alice = workspace.up(
        {"a": {"command": "sh", "args": args}}, backoff={"firstSeconds": 9}
    ).bridge("a")
    alice.call("echo")
    bob = workspace.bridge("a", env={"FAIL": "1"}, opened=False)
    call = bob.begin_call("echo")
    until((tmp_path / "waits").exists)
    alice.call("stderr", data="Error: alice's query")
    until(lambda: "alice's" in workspace.log("a"))
    (tmp_path / "go").touch()
    with pytest.raises(Refused, match="status 3") as refusal:
        bob.result(call)
    assert "alice" not in str(refusal.value)


def test_an_agents_secret_variables_are_masked(workspace):
    agent = workspace.up({"a": mock()}).bridge("a", env={"API_TOKEN": "s3cret-value"})
    agent.call("stderr", data="using s3cret-value")
    until(lambda: "using ***" in workspace.log("a"))


def test_no_server_starts_in_a_folder_that_has_replaced_its_agents(user, folders):
    x, _ = folders
    agent = user.up({"a": mock("--stateful")}).bridge(cwd=x)
    x.rename(x.with_name("old"))
    x.mkdir()
    with pytest.raises(Refused, match="no longer the folder"):
        agent.call("a__whoami")
