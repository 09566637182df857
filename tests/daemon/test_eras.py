"""Finding a server's era, and translating between the two."""

import json

import pytest

from tests.support import official
from tests.support.agent import ABLE, LEGACY, META, MODERN, Refused
from tests.support.harness import mock, recorded, until

FORM = {"message": "?", "requestedSchema": {"type": "object", "properties": {}}}
ELICIT = {"method": "elicitation/create", "params": FORM}
LINK = {"type": "resource_link", "uri": "mock://x", "name": "x"}
AUDIO = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}


def converse(agent, tool, arguments, answer):
    """Call a tool, and answer its questions in the way of the client's era."""
    params, asked = {"name": tool, "arguments": arguments}, []
    identifier = agent.begin("tools/call", params)
    while True:
        message = agent.wait(lambda each: "id" in each)
        if "method" in message:
            asked.append(message)
            agent.send(id=message["id"], result=answer(message))
        elif message.get("result", {}).get("resultType") == "input_required":
            requests = message["result"]["inputRequests"]
            asked += requests.values()
            more = {"inputResponses": {key: answer(each) for key, each in requests.items()}}
            more["requestState"] = message["result"]["requestState"]
            identifier = agent.begin("tools/call", params | more)
        else:
            agent.unread.append(message)
            return agent.value(identifier), asked


@pytest.mark.parametrize("behaviour", ["error", "exit", "silence"])
def test_the_probe_costs_a_legacy_server_no_crash_and_is_not_repeated(
    workspace, tmp_path, behaviour
):
    workspace.up({"a": mock("--on-probe", behaviour, "--record", tmp_path / "seen")})
    row = workspace.row("a")
    assert (row["state"], row["restarts"], row["era"]) == ("ready", 0, "legacy")
    workspace.control("shutdown")
    workspace.daemon.wait()
    assert workspace.up().agent("a").call("echo") == {}
    assert len(recorded(tmp_path / "seen", "server/discover")) == 1 + (behaviour == "exit")


def test_one_crash_during_the_probe_does_not_settle_the_era(workspace, tmp_path):
    inner = mock("--era", "dual")
    script = f'mkdir {tmp_path}/once 2>/dev/null && {{ read -r line; exit 1; }}; exec "$@"'
    entry = {"command": "sh", "args": ["-c", script, "sh", inner["command"], *inner["args"]]}
    row = workspace.up({"a": entry}).row("a")
    assert (row["era"], row["restarts"], row["learned"]) == ("modern", 0, [])


def test_a_modern_server_that_starts_slowly_is_still_found_modern(workspace, tmp_path):
    inner = mock("--era", "modern")
    # It reads nothing until both the probe and the fallback have been written.
    script = 'read -r a; read -r b; { echo "$a"; echo "$b"; exec cat; } | "$@"'
    entry = {"command": "sh", "args": ["-c", script, "sh", inner["command"], *inner["args"]]}
    row = workspace.up({"a": entry}).row("a")
    assert (row["state"], row["era"], row["restarts"]) == ("ready", "modern", 0)


def test_a_shared_dual_era_server_runs_once_and_a_private_one_in_its_clients_era(workspace):
    dual = "--era", "dual"
    pinned = mock(*dual, protocol="legacy")
    workspace.up({"a": mock(*dual), "pinned": pinned, "own": mock(*dual, "--stateful")})
    old, new = workspace.agent(), workspace.agent(revision=MODERN)
    for name, era in ("a", "modern"), ("pinned", "legacy"):
        seen = [agent.call(f"{name}__whoami") for agent in (old, new)]
        assert {(about["pid"], about["era"]) for about in seen} == {(workspace.pid(name), era)}
    assert [agent.call("own__whoami")["era"] for agent in (old, new)] == ["legacy", "modern"]


@pytest.mark.parametrize("habit", [(), ("--exit-on", "initialize")])
def test_a_private_modern_only_server_serves_a_legacy_client(workspace, habit):
    workspace.up({"a": mock("--era", "modern", "--stateful", *habit)})
    assert workspace.agent("a").call("whoami")["era"] == "modern"
    assert workspace.row("a")["restarts"] == 0


def test_a_modern_only_server_serves_both_eras_from_one_process(workspace):
    workspace.up({"a": mock("--era", "modern")})
    pid = workspace.pid("a")
    old = workspace.agent("a", capabilities={"sampling": {}})
    about = old.call("whoami")
    assert about["meta"][META + "clientCapabilities"] == {"sampling": {}}
    assert about["meta"][META + "clientInfo"]["name"] == "test"
    assert about["pid"] == workspace.agent("a", revision=MODERN).call("whoami")["pid"] == pid
    assert old.opening["serverInfo"]["name"] == "mock"
    assert workspace.row("a")["restarts"] == 0


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_questions_work_in_every_pairing_and_the_call_runs_once(workspace, tmp_path, revision, era):
    workspace.up({"a": mock("--era", era, "--record", tmp_path / "seen", scope="shared")})
    agent = workspace.agent(revision=revision, capabilities=ABLE)
    answers = iter([{"action": "accept", "content": {}}, {"action": "decline"}])
    got, asked = converse(agent, "a__ask", ELICIT | {"times": 2}, lambda _: next(answers))
    assert [each["result"]["action"] for each in got] == ["accept", "decline"]
    assert [each["params"] for each in asked] == [FORM, FORM]
    assert len(recorded(tmp_path / "seen", "tools/call")) == (1 if era == "legacy" else 3)

    agent.request("resources/read", {"uri": "mock://mock/doc"})
    agent.notify("notifications/cancelled", requestId=agent.hold("a__hold", key="x"))
    workspace.agent("a").request("resources/subscribe", {"uri": "mock://mock/doc"})
    for _, message in recorded(tmp_path / "seen"):
        modern = era == "modern" or message.get("method") == "server/discover"
        official.check_from_client(message, MODERN if modern else LEGACY, "elicitation/create")
        assert modern or META not in json.dumps(message.get("params", {}).get("_meta"))


def test_a_modern_client_gives_its_roots_to_a_legacy_server(workspace):
    workspace.up({"a": mock("--roots-at-start")})
    agent = workspace.agent("a", revision=MODERN, roots=["file:///x"])
    assert "echo" in agent.tools()
    about, asked = converse(agent, "whoami", {}, lambda _: agent.listed_roots())
    assert (about["roots"], len(asked)) == (["file:///x"], 1)
    assert agent.call("whoami")["pid"] == about["pid"]


def test_a_parked_call_can_be_resumed_once_and_only_by_its_owner(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen")})
    alice, mallory = (workspace.agent("a", revision=MODERN, capabilities=ABLE) for _ in "ab")
    params = {"name": "ask", "arguments": ELICIT}
    first = alice.request("tools/call", params)
    responses = {key: {"action": "decline"} for key in first["inputRequests"]}
    retry = params | {"requestState": first["requestState"], "inputResponses": responses}
    with pytest.raises(Refused, match="requestState"):
        mallory.request("tools/call", retry)
    assert alice.request("tools/call", retry)["resultType"] == "complete"
    with pytest.raises(Refused, match="requestState"):
        alice.request("tools/call", retry)
    assert len(recorded(tmp_path / "seen", "tools/call")) == 1


def test_a_url_that_must_be_visited_first_becomes_input_required(workspace):
    agent = workspace.up({"a": mock()}).agent("a", revision=MODERN, capabilities=ABLE)
    visit = {"mode": "url", "url": "https://example.com/", "message": "Sign in"}
    data = {"elicitations": [visit | {"elicitationId": "e"}]}
    error = {"code": -32042, "message": "Sign in first", "data": data}
    result = agent.result(agent.begin_call("error", error))
    assert [each["params"] for each in result["inputRequests"].values()] == [visit]
    with pytest.raises(Refused) as refusal:
        workspace.agent("a", revision=MODERN).call("error", **error)
    assert refusal.value.code == -32603


def test_a_modern_client_gets_modern_results_and_errors(workspace):
    agent = workspace.up({"a": mock()}).agent("a", revision=MODERN)
    read = agent.request("resources/read", {"uri": "mock://mock/doc"})
    assert (read["resultType"], read["ttlMs"], read["cacheScope"]) == ("complete", 0, "private")
    assert read["_meta"][META + "serverInfo"]["name"] == "mock"
    assert "tasks" not in agent.opening["capabilities"]
    for method, params, code in (
        ("resources/read", {"uri": "missing"}, -32602),
        ("ping", {}, -32601),
    ):
        with pytest.raises(Refused) as refusal:
            agent.request(method, params)
        assert refusal.value.code == code
    future = {META + "protocolVersion": "2099-01-01", META + "clientCapabilities": {}}
    agent.send(id="future", method="tools/list", params={"_meta": future})
    assert agent.reply("future")["error"]["data"] == {
        "supported": [MODERN],
        "requested": "2099-01-01",
    }
    agent.send(id="bare", method="tools/list")
    assert agent.reply("bare")["error"]["code"] == -32602

    agent.call("log", data="not asked for")
    agent.value(agent.begin_call("log", {"data": "asked for"}, **{META + "logLevel": "info"}))
    assert [message["params"]["data"] for message in agent.heard()] == ["asked for"]


def test_a_client_may_fall_back_to_initialize_after_discover(workspace):
    agent = workspace.up({"a": mock()}).agent("a", revision=MODERN)
    agent.revision = LEGACY
    assert "resultType" not in agent.open().request("tools/call", {"name": "echo"})


def test_a_client_that_would_ignore_sampling_for_ever_is_made_to_fall_back(workspace):
    agent = workspace.up({"a": mock()}).bridge(
        "a", revision=MODERN, capabilities=ABLE, opened=False
    )
    with pytest.raises(Refused, match="Method not found"):
        agent.request("server/discover", **{META + "clientInfo": {"name": "copilot-cli"}})
    agent.revision = LEGACY
    assert agent.open(name="copilot-cli").call("echo") == {}


def test_a_late_retry_gets_the_result_of_a_server_that_gave_up_on_its_question(workspace):
    workspace.up({"a": mock(scope="shared")})
    agent = workspace.agent("a", revision=MODERN, capabilities=ABLE)
    params = {"name": "ask", "arguments": ELICIT | {"give_up": True}}
    state = agent.request("tools/call", params)["requestState"]
    until(lambda: workspace.row("a")["open_calls"] == 0)
    assert agent.value(agent.begin("tools/call", params | {"requestState": state})) == "gave up"


def test_content_is_stepped_down_for_older_revisions(workspace):
    workspace.up({"a": mock("--era", "modern", protocol="modern")})
    for revision, kinds in (
        ("2024-11-05", ["text", "text"]),
        ("2025-03-26", ["text", "audio"]),
        (LEGACY, ["resource_link", "audio"]),
    ):
        agent = workspace.agent("a", revision=revision)
        given = {"content": [LINK, AUDIO], "structuredContent": [1]}
        result = agent.result(agent.begin_call("result", given))
        assert [block["type"] for block in result.pop("content")] == kinds
        assert result == {"structuredContent": {"result": [1]}}
