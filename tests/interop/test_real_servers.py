"""Servers and clients that others wrote, through `quasarctl connect`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.interop.clients import CLIENTS, call, connect, play, said, step
from tests.interop.scripts import DUAL_ERA, SERVERS
from tests.support import outside
from tests.support.agent import LEGACY, MODERN, PATIENCE
from tests.support.harness import alive, mock, until


def test_every_official_client_uses_the_same_five_servers(workspace, tmp_path):
    (workspace.folder / "hello.txt").write_text("hello")
    (workspace.folder / "tools").mkdir()
    shutil.copy(SERVERS / "tutorial.py", workspace.folder / "tools")
    servers = {
        "everything": outside.node_server("everything"),
        "files": outside.node_server("filesystem", workspace.folder),
        "memory": outside.npx_server("memory", env={"MEMORY_FILE_PATH": str(tmp_path / "graph")}),
        "time": outside.time_server(),
        "mine": {"command": "python", "args": ["tools/tutorial.py"]},
    }
    workspace.up(servers, env={"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"})
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    for number, client in enumerate(CLIENTS):
        entity = {"name": client, "entityType": "client", "observations": []}
        script = {
            "list": step("tools/list"),
            "sum": call("everything__get-sum", a=number, b=40),
            "file": call("files__read_text_file", path=str(workspace.folder / "hello.txt")),
            "remember": call("memory__create_entities", entities=[entity]),
            "recall": call("memory__read_graph"),
            "time": call("time__convert_time", time="12:00", **zones),
            "mine": call("mine__echo", message=client),
            "prompt": step("prompts/get", name="everything__simple-prompt"),
            "resource": step("resources/read", uri="demo://resource/dynamic/text/1"),
        }
        seen = play(client, connect(workspace), script)
        assert (seen["opening"].get("revision") == MODERN) == client.endswith("modern")
        listed = seen["list"]["result"]["tools"]
        assert {tool["name"].split("__")[0] for tool in listed} == servers.keys()
        assert said(seen["sum"]).endswith(f"is {number + 40}.")
        assert said(seen["file"]) == "hello"
        remembered = json.loads(said(seen["recall"]))["entities"]
        assert [each["name"] for each in remembered] == CLIENTS[: number + 1]
        assert "T21:00:00+09:00" in said(seen["time"])
        assert said(seen["mine"]) == f"Echo: {client}"
        assert seen["prompt"]["result"]["messages"]
        assert "Resource 1" in seen["resource"]["result"]["contents"][0]["text"]
        assert [label for label in script if seen[label]["heard"]] == []
    assert [row["restarts"] for row in workspace.status()["servers"]] == [0] * 5


@pytest.mark.parametrize("client", CLIENTS)
def test_the_tutorial_server_is_started_by_the_first_agent_to_need_it(workspace, client):
    workspace.write({"mine": {"command": sys.executable, "args": [str(SERVERS / "tutorial.py")]}})
    script = {"list": step("tools/list"), "echo": call("echo", message="hi"), "bad": call("nope")}
    seen = play(client, connect(workspace, "mine"), script)
    assert [tool["name"] for tool in seen["list"]["result"]["tools"]] == ["echo"]
    assert said(seen["echo"]) == "Echo: hi"
    assert seen["bad"]["error"]["code"] == -32601
    assert [label for label in script if seen[label]["heard"]] == []


@pytest.fixture
def projects(tmp_path):
    folders = [tmp_path / "alice", tmp_path / "bob"]
    for folder in folders:
        folder.mkdir()
        (folder / "name").write_text(folder.name)
    return folders


@pytest.mark.parametrize("started", [False, True], ids=["cold", "started"])
@pytest.mark.parametrize("folder_given", [False, True], ids=["no folder", "a folder"])
def test_agents_with_different_roots_read_only_their_own(
    workspace, projects, started, folder_given
):
    folders = [workspace.folder] if folder_given else []
    workspace.write({"files": outside.node_server("filesystem", *folders)})
    if started:
        workspace.up()

    def check(agent, own):
        """The first calls go out together, before any answer."""
        asked = {
            folder: agent.begin_call("read_text_file", {"path": str(folder / "name")})
            for folder in projects
        }
        for folder, identifier in asked.items():
            answer = agent.result(identifier)["content"][0]["text"]
            assert answer == own.name if folder == own else "Access denied" in answer

    def first_use(own):
        agent = workspace.bridge("files", roots=[own.as_uri()])
        check(agent, own)
        return agent

    owners = projects * 2
    with ThreadPoolExecutor(4) as pool:
        agents = list(pool.map(first_use, owners))
        for _ in range(2):
            used = [each for each in workspace.row("files")["processes"] if each["clients"]]
            assert [len(each["clients"]) for each in used] == [2, 2]
            for each in used:
                os.kill(each["pid"], signal.SIGKILL)
            until(lambda: not any(alive(each["pid"]) for each in used))  # noqa: B023
            list(pool.map(check, agents, owners))


def test_official_clients_with_different_roots_at_once(workspace, projects):
    workspace.write({"files": outside.node_server("filesystem")})
    script = {each.name: call("read_text_file", path=str(each / "name")) for each in projects}

    def use(client, own):
        seen = play(client, connect(workspace, "files"), script, roots=[own.as_uri()])
        assert said(seen[own.name]) == own.name
        assert [name for name in script if not seen[name]["result"].get("isError")] == [own.name]

    with ThreadPoolExecutor(len(CLIENTS)) as pool:
        list(pool.map(use, CLIENTS, projects * len(CLIENTS)))


def test_an_agent_whose_roots_change_loses_the_old_ones(workspace, projects):
    workspace.write({"files": outside.node_server("filesystem")})
    alice, bob = projects
    script = {
        "before": call("read_text_file", path=str(alice / "name")),
        "change": step("roots", uris=[bob.as_uri()]),
        "old": call("read_text_file", path=str(alice / "name")),
        "new": call("read_text_file", path=str(bob / "name")),
    }
    seen = play("typescript-1", connect(workspace, "files"), script, roots=[alice.as_uri()])
    assert (said(seen["before"]), said(seen["new"])) == ("alice", "bob")
    assert seen["old"]["result"]["isError"]


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_server_that_dies_on_the_probe_and_on_a_cancel(workspace, revision):
    old = {"command": outside.python("mcp-1.9"), "args": [str(SERVERS / "old_sdk.py")]}
    workspace.up({"old": old | {"scope": "shared"}})
    assert (workspace.row("old")["state"], workspace.row("old")["restarts"]) == ("ready", 0)
    alice, bob = workspace.bridge("old", revision=revision), workspace.bridge("old")

    for _ in range(2):
        pid = alice.call("pid")
        alice.notify("notifications/cancelled", requestId=alice.hold("hold", key="a"))
        # It only leaves when it next reads a line, which must not be another client's call.
        until(lambda: not alive(pid))  # noqa: B023

    second, held = bob.call("pid"), bob.hold("hold", key="b")
    alice.notify("notifications/cancelled", requestId=alice.hold("hold", key="a"))
    assert alice.call("release", key="a") == alice.call("release", key="b") == second
    assert bob.value(held) == second
    assert workspace.row("old")["restarts"] == 2


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_questions_cross_in_every_pairing_of_eras(workspace, era):
    workspace.up({"dual": DUAL_ERA | {"protocol": era}})
    expected = {"ask_all": "Ada says forty-two in 1 root"} | (
        {"push_sampling": "forty-two", "push_elicitation": "Ada"}
        if era == "legacy"
        else {"two_rounds": "Ada says forty-two"}
    )
    script = {tool: call(tool) for tool in expected} | {
        "progress": call("count", hear={"progress": 3}, steps=3),
        "log": call("chatter", hear={"log": 1}),
    }
    if era == "modern":  # The SDK takes subscriptions in this era only.
        script["watch"] = step("watch", uri="dual://note")
        script["touch"] = call("touch", hear={"updated": 1})
    for client in CLIENTS:
        seen = play(client, connect(workspace, "dual"), script, roots=[workspace.folder.as_uri()])
        assert (seen["opening"].get("revision") == MODERN) == client.endswith("modern")
        assert {tool: said(seen[tool]) for tool in expected} == expected, client
        assert [len(asked) for asked in seen["ask_all"]["heard"].values()] == [1, 1]
        assert seen["progress"]["heard"] == {"progress": [[n, 3, f"step {n}"] for n in (1, 2, 3)]}
        assert seen["log"]["heard"]["log"][0]["data"] == "mind the gap"
        if era == "modern":
            assert seen["touch"]["heard"] == {"updated": ["dual://note"]}
        assert workspace.row("dual")["era"] == era


def test_the_quasar_agent_lists_and_calls_through_one_entry(workspace, tmp_path):
    workspace.write({"everything": outside.node_server("everything"), "a": mock()})
    agents_file = tmp_path / "agent" / ".quasar" / "mcp.json"
    agents_file.parent.mkdir(parents=True)
    agents_file.write_text(json.dumps({"mcpServers": {"all": connect(workspace)}}))
    calls = [
        ("all/everything__get-sum", {"a": 6, "b": 36}),
        # Each of these three would put a private process out of step with it for good.
        ("all/a__log", {"data": "a notification before the reply"}),
        ("all/a__grow", {"name": "fresh"}),
        ("all/a__big", {"size": 70_000}),
        ("all/a__echo", {"still": "in step"}),
    ]
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("quasar_agent.py"), json.dumps(calls)],
        env=os.environ | {"PYTHONPATH": str(outside.quasar_agent() / "backend/services/mcp")},
        cwd=agents_file.parents[1],
        stdout=subprocess.PIPE,
        timeout=PATIENCE,
        check=True,
    )
    tools, (total, logged, grown, big, echoed) = json.loads(done.stdout)
    assert {name for name, _ in calls} <= set(tools)
    assert "65536 bytes" in big["error"]
    texts = [result["content"][0]["text"] for result in (total, logged, grown, echoed)]
    assert texts == ["The sum of 6 and 36 is 42.", '"logged"', '"fresh"', '{"still": "in step"}']
