"""The agent socket's two views, against real processes."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import LEGACY, MODERN, Refused
from tests.support.harness import mock, recorded, until

REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY]
pairings = pytest.mark.parametrize(
    ("revision", "era"), [(r, e) for r in (LEGACY, MODERN) for e in ("legacy", "modern")]
)


def two(era="legacy", *more):
    return {name: mock("--name", name, "--era", era, *more) for name in ("a", "b")}


def test_each_revision_is_answered_in_its_own(workspace):
    workspace.up({"a": mock()})
    for revision in REVISIONS:
        for server, tool in (None, "a__echo"), ("a", "echo"):
            agent = workspace.agent(server, revision=revision)
            assert agent.opening["protocolVersion"] == revision
            assert agent.call(tool, n=1) == {"n": 1}
    future = workspace.agent(opened=False)
    assert future.request("initialize", {"protocolVersion": "2099"})["protocolVersion"] == LEGACY


def test_the_single_view_is_the_server_as_it_is(workspace):
    agent = workspace.up(two()).agent("a")
    assert agent.opening["serverInfo"] == {"name": "a", "version": "1"}
    assert agent.opening["instructions"] == "Use a."
    assert agent.request("mock/custom", {"x": 1}) == {"custom": {"x": 1}}
    merged = workspace.agent().opening["instructions"]
    assert re.fullmatch(r"# a .*\n\nUse a\.\n\n# b .*\n\nUse b\.", merged)
    with pytest.raises(Refused, match="Method not found"):
        workspace.agent().request("mock/custom")


@pairings
def test_the_merged_view_routes_every_kind_of_request(workspace, revision, era):
    agent = workspace.up(two(era, "--page", 3)).agent(revision=revision)
    tools = agent.tools()
    assert {"a__echo", "b__finish_task"} <= set(tools)
    assert len(tools) == len(set(tools)) == 2 * workspace.row("a")["tools"]
    assert agent.call("b__whoami")["name"] == "b"
    assert [p["name"] for p in agent.request("prompts/list")["prompts"]] == ["a__greet", "b__greet"]
    prompt = agent.request("prompts/get", {"name": "b__greet"})
    assert prompt["messages"][0]["content"]["text"] == "greet from b"
    assert len(agent.request("resources/templates/list")["resourceTemplates"]) == 2
    for uri, owner in ("mock://a/doc", "a"), ("mock://b/item/7", "b"):
        assert agent.request("resources/read", {"uri": uri})["contents"][0]["text"] == owner
    argument = {"name": "id", "value": ""}
    for ref, values in (
        ({"type": "ref/prompt", "name": "a__greet"}, ["a", "greet"]),
        ({"type": "ref/resource", "uri": "mock://b/item/{id}"}, ["b", "mock://b/item/{id}"]),
    ):
        completed = agent.request("completion/complete", {"ref": ref, "argument": argument})
        assert completed["completion"]["values"] == values
    with pytest.raises(Refused, match="Unknown tool: c__echo") as refusal:
        agent.call("c__echo")
    assert refusal.value.code == -32602


def test_a_uri_that_two_servers_list_is_never_guessed(workspace):
    agent = workspace.up(two()).agent()
    listed = [resource["uri"] for resource in agent.request("resources/list")["resources"]]
    assert listed == [
        *("mock://a/doc", "quasar://a/mock://common/doc"),
        *("mock://b/doc", "quasar://b/mock://common/doc"),
    ]
    contents = agent.request("resources/read", {"uri": listed[3]})["contents"]
    assert contents == [{"uri": listed[3], "text": "b"}]
    with pytest.raises(Refused, match="several servers"):
        agent.request("resources/read", {"uri": "mock://common/doc"})
    agent.request("resources/subscribe", {"uri": listed[3]})
    agent.call("b__touch", uri="mock://common/doc")
    assert agent.expect("notifications/resources/updated")["params"]["uri"] == listed[3]


def test_a_link_in_a_result_can_be_read_though_no_list_has_it(workspace):
    agent = workspace.up(two()).agent()
    with pytest.raises(Refused, match="not found"):
        agent.request("resources/read", {"uri": "made://up"})
    link = {"type": "resource_link", "uri": "made://up", "name": "n"}
    agent.result(agent.begin_call("b__result", {"content": [link]}))
    assert agent.request("resources/read", {"uri": "made://up"})["contents"][0]["text"] == "b"


def test_awkward_names_become_ones_that_model_apis_accept(workspace):
    names = ["dotted.name", "dotted_name", "long" * 30, "ünï", "b__c", "c"]
    arguments = [word for name in names for word in ("--tool", name)]
    servers = {name: mock("--name", name, *arguments) for name in ("a", "a__b", "9 lives")}
    agent = workspace.up(servers).agent()
    tools = agent.tools()
    assert len(set(tools)) == len(tools) == 3 * workspace.row("a")["tools"]
    assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,47}", name) for name in tools)
    reached = [agent.call(name)["name"] for name in tools if "whoami" in name]
    assert reached == list(servers)
    workspace.write({"9 lives": servers["9 lives"]})
    until(lambda: len(workspace.status()["servers"]) == 1)
    assert set(agent.tools()) <= set(tools)


def test_sixteen_clients_with_the_same_ids_and_tokens_share_one_process(workspace):
    workspace.up({"a": mock()})

    def work(number):
        agent = workspace.agent("a" if number % 2 else None)
        tool = "steps" if number % 2 else "a__steps"
        for identifier in [0, 1, "1", *range(2, 20)]:
            arguments = {"count": 2, "tag": f"{number} {identifier!r}"}
            agent.begin_call(tool, arguments, id=identifier, progressToken=identifier)
        for identifier in [0, 1, "1", *range(2, 20)]:
            assert agent.value(identifier) == f"{number} {identifier!r}"
        progress = [message["params"] for message in agent.heard()]
        assert len(progress) == 42
        assert all(p["message"] == f"{number} {p['progressToken']!r}" for p in progress)
        return agent.call(tool.replace("steps", "whoami"))["pid"]

    with ThreadPoolExecutor(16) as pool:
        assert set(pool.map(work, range(16))) == {workspace.pid("a")}


def test_a_cancel_reaches_only_the_cancellers_call(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen")})
    alice, bob = workspace.agent("a"), workspace.agent("a")
    assert alice.hold("hold", key="alice") == bob.hold("hold", key="bob") == 2
    alice.notify("notifications/cancelled", requestId=2, reason="enough")
    ((_, cancel),) = until(lambda: recorded(tmp_path / "seen", "notifications/cancelled"))
    (_, alices), _ = recorded(tmp_path / "seen", "tools/call")
    assert cancel["params"] == {"requestId": alices["id"], "reason": "enough"}
    for key in "alice", "bob":
        bob.call("release", key=key)
    assert bob.value(2) == workspace.pid("a")
    assert alice.call("late_progress") == "done"
    alice.value(alice.begin_call("late_progress", progressToken="t"))
    alice.call("echo")
    assert alice.heard() == []


def test_a_client_that_leaves_has_its_calls_cancelled(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen")}).agent("a")
    agent.hold("hold", key="never")
    agent.close()
    until(lambda: recorded(tmp_path / "seen", "notifications/cancelled"))
    assert workspace.row("a")["open_calls"] == 0


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_resource_updates_reach_subscribers_only_and_survive_a_restart(workspace, era):
    workspace.up({"a": mock("--name", "a", "--era", era)})
    alice, bob, carol = workspace.agent(), workspace.agent("a"), workspace.agent("a")
    dave = workspace.agent("a", revision=MODERN)
    uri = "mock://a/doc"
    for agent in alice, bob:
        agent.request("resources/subscribe", {"uri": uri})
    listen = dave.begin("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
    granted = dave.expect("notifications/subscriptions/acknowledged")["params"]["notifications"]
    assert granted == {"resourceSubscriptions": [uri]}
    bob.request("resources/unsubscribe", {"uri": uri})

    workspace.control("restart", names=["a"])
    until(lambda: carol.call("whoami")["subscribed"])
    carol.call("touch", uri=uri, part="/section")
    assert [m["params"] for m in alice.heard()] == [{"uri": uri + "/section"}]
    (event,) = dave.heard()
    assert event["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": listen}
    assert bob.heard() == carol.heard() == []

    alice.close()
    dave.notify("notifications/cancelled", requestId=listen)
    until(lambda: not carol.call("whoami")["subscribed"])


@pairings
def test_a_changed_list_is_announced_and_is_new_at_once(workspace, revision, era):
    workspace.up(two(era))
    agent, other = workspace.agent(revision=revision), workspace.agent("b")
    if revision == MODERN:
        agent.begin("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        agent.expect("notifications/subscriptions/acknowledged")
    other.heard()
    agent.call("a__grow", name="fresh")
    assert agent.call("a__fresh", n=1) == {"n": 1}
    assert "a__fresh" in agent.tools()
    agent.expect("notifications/tools/list_changed")
    other.request("ping")
    assert other.unread == []


def test_resources_that_change_unannounced_are_listed_afresh(workspace):
    agent = workspace.up({"a": mock("--quiet-resources")}).agent("a")
    agent.call("new_resource", uri="mock://new")
    assert "mock://new" in [each["uri"] for each in agent.request("resources/list")["resources"]]


def test_payload_bytes_and_unknown_fields_pass_unchanged(workspace, tmp_path):
    agent = workspace.up({"a": mock("--record", tmp_path / "seen")}).agent()
    odd = rb'{"n": 1.10, "big":123456789012345678901234567890,"e":1e999,"cut":"\ud83d", "x":NaN}'
    head = b'{"jsonrpc":"2.0","id":"x","method":"tools/call","future":[1, 2],"params":'
    agent.write(head + b'{"name":"a__echo","also":true,"arguments":' + odd + b"}}\n")
    agent.reply("x")
    seen = (tmp_path / "seen").read_bytes()
    assert all(part in seen for part in (odd, b'"future":[1, 2]', b'"also":true'))
    template = '{"jsonrpc":"2.0","id":ID,"future":{"a" :1},"result":' + odd.decode() + "}\n"
    agent.heard()
    agent.begin_call("a__raw", {"template": template}, id=0)
    assert agent.line() == b'{"jsonrpc":"2.0","id":0,"future":{"a" :1},"result":' + odd + b"}\n"


def test_a_batch_is_answered_as_one(workspace):
    agent = workspace.up({"a": mock()}).agent("a", revision="2025-03-26", opened=False)
    agent.open(initialized=False)
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "echo"}}
    held = call | {"id": 3, "params": {"name": "hold", "arguments": {"key": "never"}}}
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 3}}
    batch = [call | {"id": 1}, {"jsonrpc": "2.0", "id": 2, "method": "ping"}, held, cancel, 5]
    agent.write(json.dumps(batch).encode() + b"\n")
    replies = {reply["id"]: reply for reply in json.loads(agent.line())}
    assert replies.keys() == {1, 2, None}
    assert replies[None]["error"]["code"] == -32600


def test_bad_lines_get_errors_and_the_connection_goes_on(workspace):
    agent = workspace.up({"a": mock()}).agent("a", opened=False).open(initialized=False)
    for line, identifier, code in (
        (b"hello", None, -32700),
        (b"42", None, -32600),
        (b"[]", None, -32600),
        (b'{"id":7}', 7, -32600),
        (b'{"id":{},"method":"ping"}', None, -32600),
        (b'{"id":7,"method":"tools/call","params":[1]}', 7, -32602),
        (b'{"id":7,"method":"tools/call","params":{oops}}', 7, -32700),
        (b'{"id":7,"method":"tools/list","params":{"cursor":"x"}}', 7, -32602),
    ):
        agent.write(b"\r\n" + line + b"\r\n")
        reply = json.loads(agent.line())
        assert (reply["id"], reply["error"]["code"]) == (identifier, code), line
    assert agent.call("echo", n=1) == {"n": 1}


def test_a_script_may_close_its_side_and_still_read(workspace):
    connection = workspace.up({"a": mock()}).socket()
    connection.sendall(
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a__echo"}}'
    )
    connection.shutdown(socket.SHUT_WR)
    with connection.makefile("rb") as lines:
        assert ["result" in json.loads(line) for line in lines] == [True]


def test_a_client_that_never_says_initialized_reads_one_line_for_each_request(workspace):
    workspace.up({"a": mock()})
    plain = workspace.agent(revision="2024-11-05", opened=False).open(initialized=False)
    modern = workspace.agent()
    plain.value(plain.begin_call("a__steps", {"count": 2}, progressToken=1))
    plain.call("a__log", data="hello")
    workspace.write({"a": mock("--tool", "new")})
    modern.expect("notifications/tools/list_changed")
    workspace.control("restart")
    assert "a__new" in plain.tools()
    assert plain.unread == []


def test_a_client_known_to_break_on_long_lines_gets_a_short_error(workspace):
    agent = workspace.up({"a": mock()}).agent("a", opened=False).open(name="quasar-cli")
    with pytest.raises(Refused, match="65536 bytes"):
        agent.call("big", size=70_000)


def test_filters_hold_in_every_view_and_restart_nothing(workspace):
    workspace.up({"a": mock()})
    merged, single, pid = workspace.agent(), workspace.agent("a"), workspace.pid("a")
    workspace.write({"a": mock(allowTools=["e*", "whoami"], denyTools=["ex*", "error"])})
    merged.expect("notifications/tools/list_changed")
    for agent, prefix in (merged, "a__"), (single, ""):
        assert agent.tools() == [prefix + "echo", prefix + "whoami"]
        for tool in "exit", "big":
            with pytest.raises(Refused, match="allowTools or denyTools"):
                agent.call(prefix + tool)
    assert [tool["name"] for tool in workspace.control("tools")["tools"]] == ["echo", "whoami"]
    assert single.call("whoami")["pid"] == pid


def test_a_request_without_an_id_reaches_no_server(workspace, tmp_path):
    workspace.up({"a": mock("--record", tmp_path / "seen", denyTools=["exit"])})
    agent = workspace.agent("a", revision="2025-03-26")
    agent.call("echo")
    before = len(recorded(tmp_path / "seen"))
    agent.notify("tools/call", name="exit")
    agent.notify("tasks/cancel", taskId="someone else's")
    agent.write(b'[{"jsonrpc":"2.0","method":"tools/call","params":{"name":"exit"}}]\n')
    agent.notify("notifications/custom")
    agent.write(b'{"id":"x","method":"tools/call","params":{"name":"exit","name":"echo"}}\n')
    agent.reply("x")
    methods = [message["method"] for _, message in recorded(tmp_path / "seen")[before:]]
    assert methods == ["notifications/custom", "tools/call"]
    assert b"exit" not in (tmp_path / "seen").read_bytes()


def test_a_list_too_long_for_some_clients_comes_in_pages(workspace):
    workspace.up({"a": mock("--extra-tools", 100_000, "--page", 50_000)})
    agent = workspace.agent("a")
    agent.checked = False
    first = agent.request("tools/list")
    second = agent.request("tools/list", {"cursor": first["nextCursor"]})
    assert len(first["tools"]) + len(second["tools"]) == workspace.row("a")["tools"] > 100_000
    assert "nextCursor" not in second
