"""Questions, scopes and on-demand starts, with real processes."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import ABLE, LEGACY, META, MODERN, Refused
from tests.support.harness import alive, mock, recorded, until

SAMPLE = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}
SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}}


def able(workspace, **options):
    return workspace.agent("a", capabilities=ABLE, roots=[], **options)


def down(workspace):
    workspace.control("shutdown")
    workspace.daemon.wait()


def test_a_question_waits_until_one_client_is_left(workspace):
    workspace.up({"a": mock(scope="shared")})
    alice, bob = able(workspace), able(workspace)
    bobs = bob.hold("hold", key="bob")
    alices = alice.begin_call("ask", SAMPLE | {"then_release": "bob"})
    bob.value(bobs)
    alice.send(id=alice.expect("sampling/createMessage")["id"], result=SAMPLED)
    assert alice.value(alices) == [{"result": SAMPLED}]
    assert bob.heard() == []
    assert len(workspace.row("a")["pids"]) == 1


def test_a_stranger_cannot_answer_another_clients_question(workspace):
    workspace.up({"a": mock(scope="shared")})
    alice, mallory = able(workspace), able(workspace)
    call = alice.begin_call("ask", SAMPLE)
    question = alice.expect("sampling/createMessage")
    mallory.send(id=question["id"], result={"forged": True})
    mallory.heard()
    alice.send(id=question["id"], result=SAMPLED)
    assert alice.value(call) == [{"result": SAMPLED}]


def test_a_client_without_the_capability_is_not_asked(workspace):
    agent = workspace.up({"a": mock()}).agent("a")
    assert "does not support" in agent.call("ask", **SAMPLE)[0]["error"]["message"]
    assert agent.call("ask", method="ping") == [{"result": {}}]
    assert agent.heard() == []


def test_a_server_that_asks_gets_a_process_for_each_client_from_then_on(workspace):
    workspace.up({"a": mock()})
    alice, bob = able(workspace), able(workspace)
    first = alice.call("whoami")["pid"]
    assert bob.call("whoami")["pid"] == first
    call = alice.begin_call("ask", SAMPLE)
    alice.send(id=alice.expect("sampling/createMessage")["id"], result=SAMPLED)
    alice.value(call)
    bobs = bob.call("whoami")["pid"]
    assert alice.call("whoami")["pid"] == first != bobs
    row = workspace.row("a")
    assert (row["scope"], "asks for sampling" in row["detail"]) == ("client", True)
    assert [len(process["clients"]) for process in row["processes"]] == [1, 1]
    bob.close()
    until(lambda: not alive(bobs))
    down(workspace)
    assert workspace.up().row("a")["state"] == "idle"
    assert able(workspace).call("whoami")["pid"] != able(workspace).call("whoami")["pid"]


def test_a_new_version_of_a_server_is_learned_afresh(workspace, tmp_path):
    (tmp_path / "version").write_text("1")
    inner = mock()
    script = f'exec "$@" --version $(cat {tmp_path}/version)'
    entry = {"command": "sh", "args": ["-c", script, "sh", inner["command"], *inner["args"]]}
    workspace.up({"a": entry}).agent("a").call("ask", **SAMPLE)
    assert workspace.row("a")["scope"] == "client"
    (tmp_path / "version").write_text("2")
    workspace.control("restart")
    assert workspace.row("a")["scope"] == "shared"
    assert able(workspace).call("whoami")["pid"] == able(workspace).call("whoami")["pid"]


def test_a_log_message_goes_to_its_sole_candidate_or_to_the_log(workspace):
    workspace.up({"a": mock()})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    alice.request("logging/setLevel", {"level": "warning"})
    alice.call("log", data="too quiet", level="info")
    alice.call("log", data="for alice", level="error")
    assert [message["params"]["data"] for message in alice.heard()] == ["for alice"]
    bob.hold("hold", key="bob")
    alice.call("log", data="whose is this", level="error")
    assert alice.heard() == bob.heard() == []
    assert "whose is this" in workspace.log("a")
    assert "for alice" not in workspace.log("a")


def test_clients_share_a_process_only_with_equal_roots(workspace):
    workspace.up({"a": mock("--roots-at-start")})
    roots = ["file:///x"], ["file:///y"], ["file:///x"]
    agents = [workspace.agent("a", roots=each) for each in roots]
    seen = [agent.call("whoami") for agent in agents]
    assert [about["roots"] for about in seen] == list(roots)
    assert seen[0]["pid"] == seen[2]["pid"] != seen[1]["pid"]
    until(lambda: len(workspace.row("a")["pids"]) == 2)
    assert "asks for roots" in workspace.row("a")["detail"]

    os.kill(seen[0]["pid"], signal.SIGKILL)
    until(lambda: not alive(seen[0]["pid"]))
    assert agents[0].call("whoami")["roots"] == ["file:///x"]
    agents[2].roots = ["file:///y"]
    agents[2].notify("notifications/roots/list_changed")
    assert agents[2].call("whoami")["pid"] == seen[1]["pid"]
    assert workspace.agent("a").call("whoami")["roots"] is None


def test_a_process_that_first_asks_for_roots_in_a_call_becomes_that_clients(workspace):
    workspace.up({"a": mock()})
    alice, bob = (workspace.agent("a", roots=[uri]) for uri in ("file:///a", "file:///b"))
    pid = bob.call("whoami")["pid"]
    for agent in alice, bob:
        assert agent.call("ask", method="roots/list") == [{"result": agent.listed_roots()}]
    assert alice.call("whoami")["pid"] == pid != bob.call("whoami")["pid"]


def test_a_shared_process_is_told_nobodys_roots(workspace):
    agent = workspace.up({"a": mock(scope="shared")}).agent("a", roots=["file:///mine"])
    assert agent.call("ask", method="roots/list") == [{"result": {"roots": []}}]


def test_a_private_process_follows_its_clients_roots(workspace):
    workspace.up({"a": mock("--roots-at-start", scope="client")})
    agent = workspace.agent("a", roots=["file:///x"])
    before = agent.call("whoami")
    agent.roots = ["file:///y"]
    agent.notify("notifications/roots/list_changed")
    after = agent.call("whoami")
    assert (before["roots"], after["roots"]) == (["file:///x"], ["file:///y"])
    assert before["pid"] == after["pid"]


def test_each_project_has_its_own_process_folder_and_variables(workspace, tmp_path):
    workspace.up({"a": mock(scope="project", env={"DB": "${DB}"})})
    assert workspace.row("a")["state"] == "idle"
    seen = []
    for folder, database in ("x", "one"), ("y", "one"), ("x", "one"), ("x", "two"):
        (tmp_path / folder).mkdir(exist_ok=True)
        agent = workspace.agent(
            cwd=tmp_path / folder, env={"DB": database, "OTHER": str(len(seen))}
        )
        assert "a__echo" in agent.tools()
        seen.append(agent.call("a__whoami", env="DB"))
        assert (seen[-1]["cwd"], seen[-1]["env"]) == (str(tmp_path / folder), database)
    assert seen[0]["pid"] == seen[2]["pid"]
    assert len({about["pid"] for about in seen}) == 3
    with pytest.raises(Refused, match="DB"):
        workspace.agent(cwd=tmp_path / "x").call("a__echo")


def test_a_client_scope_starts_at_the_first_call_and_ends_with_the_client(workspace):
    workspace.up({"a": mock(scope="client")}, limits={"processes": 2})
    workspace.agent("a").close()  # The first client of each name has a process list for it.
    until(lambda: workspace.row("a")["state"] == "idle")
    agents = [workspace.agent("a") for _ in range(3)]
    assert all("echo" in agent.tools() for agent in agents)
    assert workspace.row("a")["pids"] == []
    first, second = (agent.call("whoami")["pid"] for agent in agents[:2])
    assert first != second
    with pytest.raises(Refused, match=r"limits\.processes"):
        agents[2].call("echo")
    agents[0].close()
    until(lambda: not alive(first))
    assert agents[2].call("echo") == {}


def test_listing_a_lazy_server_starts_nothing_and_ten_callers_start_one(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen", lazy=True)})
    down(workspace)
    (tmp_path / "seen").unlink()
    workspace.up()
    agents = [workspace.agent("a", revision=each) for each in (LEGACY, MODERN) * 5]
    assert all("echo" in agent.tools() for agent in agents)
    assert (workspace.row("a")["state"], recorded(tmp_path / "seen")) == ("idle", [])
    with ThreadPoolExecutor(10) as pool:
        assert len(set(pool.map(lambda agent: agent.call("whoami")["pid"], agents))) == 1
    assert len(recorded(tmp_path / "seen", "initialize")) == 1


def test_a_stale_catalog_is_replaced_and_clients_are_told(workspace, tmp_path):
    (tmp_path / "tool").write_text("old")
    inner = mock()
    script = f'exec "$@" --tool $(cat {tmp_path}/tool)'
    args = ["-c", script, "sh", inner["command"], *inner["args"]]
    workspace.up({"a": {"command": "sh", "args": args, "lazy": True}})
    until(lambda: workspace.row("a")["state"] == "idle")
    (tmp_path / "tool").write_text("new")
    agent = workspace.agent()
    assert "a__old" in agent.tools()
    agent.heard()
    agent.call("a__echo")
    agent.expect("notifications/tools/list_changed")
    assert {"a__old", "a__new"} & set(agent.tools()) == {"a__new"}
    with pytest.raises(Refused, match="Unknown tool: a__old"):
        agent.call("a__old")


def test_idleness_counts_calls_and_not_connections(workspace):
    workspace.up({"a": mock(idleSeconds=0.1)})
    silent = [workspace.agent() for _ in range(200)]
    pid = silent[0].call("a__whoami")["pid"]
    until(lambda: workspace.row("a")["state"] == "idle")
    assert not alive(pid)
    assert silent[1].call("a__whoami")["pid"] != pid


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_a_client_sees_only_its_own_tasks_though_their_ids_collide(workspace, era):
    revision, extra = (MODERN, {}) if era == "modern" else (LEGACY, {"task": {}})
    workspace.up({name: mock("--name", name, "--era", era) for name in "ab"})
    alice, bob = workspace.agent(revision=revision), workspace.agent(revision=revision)

    def create(server):
        params = {"name": f"{server}__task", "arguments": {"name": "t"}, **extra}
        made = alice.request("tools/call", params)
        return made.get("task", made)["taskId"]

    first, second = create("a"), create("b")
    assert first == "t" != second
    if era == "modern":
        alice.begin("subscriptions/listen", {"notifications": {"taskIds": [second]}})
        alice.expect("notifications/subscriptions/acknowledged")
    bob.call("b__finish_task", name="t")
    assert [message["params"]["taskId"] for message in alice.heard()] == [second]
    statuses = [alice.request("tasks/get", {"taskId": each}) for each in (first, second)]
    assert [(s["taskId"], s["status"]) for s in statuses] == [
        ("t", "working"),
        (second, "completed"),
    ]
    with pytest.raises(Refused, match="no such task"):
        bob.request("tasks/cancel", {"taskId": first})
    assert bob.heard() == []
    if era == "legacy":
        assert bob.request("tasks/list") == {"tasks": []}
        assert alice.request("tasks/list") == {"tasks": statuses}
        result = alice.request("tasks/result", {"taskId": second})
        assert result["_meta"][META + "related-task"] == {"taskId": second}


def test_a_huge_request_waits_until_no_other_client_has_a_call_open(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen")})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    held = alice.hold("hold", key="alice")
    huge = bob.begin_call("whoami", {"env": "x" * 11 * 2**20})
    assert bob.heard() == []
    alice.call("release", key="alice")
    alice.value(held)
    bob.value(huge)
    order = [message["params"]["name"] for _, message in recorded(tmp_path / "seen", "tools/call")]
    assert order == ["hold", "release", "whoami"]


def test_the_next_daemon_starts_the_process_that_the_last_client_needed(workspace):
    workspace.up({"a": mock("--roots-at-start")}).agent("a", roots=["file:///x"]).call("echo")
    down(workspace)
    pid = workspace.up().pid("a")
    assert workspace.agent("a", roots=["file:///x"]).call("whoami")["pid"] == pid
    assert workspace.agent("a", roots=["file:///y"]).call("whoami")["roots"] == ["file:///y"]
