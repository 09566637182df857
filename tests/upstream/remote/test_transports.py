"""What each transport must do when all goes well."""

import gzip
import json
import threading

import pytest

from quasard.wire import codes
from tests.support.agent import ABLE, LEGACY, MODERN
from tests.support.harness import until
from tests.upstream.remote.helpers import held, kinds, on, reason, refusal
from tests.upstream.remote.mock_remote import TOOLS

CHANGED = {"method": "notifications/tools/list_changed"}


@kinds()
@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_the_transport_is_found_and_serves_clients_of_both_eras(workspace, remote, dial, revision):
    dial(headers={"X-Key": "some-key"})
    agent = workspace.agent("it", revision=revision)
    assert agent.tools() == ["echo", "hold"]
    assert agent.call("echo", text="é 🌌") == {"text": "é 🌌"}
    row = workspace.row("it")
    assert (row["state"], row["pids"], row["restarts"]) == ("ready", [], 0)
    assert row["era"] == ("modern" if remote.kind == "modern" else "legacy")
    assert {seen.headers["x-key"] for seen in remote.seen} == {"some-key"}


@kinds("sse")
def test_a_named_transport_is_the_only_one_tried(workspace, remote, dial):
    dial(type="sse")
    assert workspace.row("it")["state"] == "ready"
    assert [seen.rpc or seen.verb for seen in remote.seen[:2]] == ["GET", "initialize"]
    workspace.write({"it": {"url": remote.url, "type": "http"}})
    assert "HTTP 405" in reason(workspace)
    assert len(remote.got("GET")) == 1


@kinds("sse")
def test_an_old_server_that_streams_to_any_verb_is_found(workspace, remote, dial):
    def stream_anyway(request):
        if request.path == "/mcp":
            request.command = "GET"

    remote.hook = stream_anyway
    dial()
    assert workspace.agent("it").call("echo", a=1) == {"a": 1}


@pytest.mark.parametrize("status", [400, 403, 404, 405, 500])
def test_any_refusal_of_the_probe_leads_to_initialize(workspace, remote, dial, status):
    remote.hook = on("server/discover", lambda request: request.reply(status, b"<html>"))
    dial()
    assert (workspace.row("it")["state"], workspace.row("it")["restarts"]) == ("ready", 0)


def test_a_session_is_named_in_each_request_and_deleted_at_the_end(workspace, remote, dial):
    dial()
    workspace.agent("it").call("echo")
    [session] = remote.sessions
    workspace.control("stop", names=["it"])
    assert remote.sessions == {}
    later = remote.seen[remote.seen.index(remote.got("initialize")[0]) + 1 :]
    assert {seen.verb for seen in later} == {"GET", "POST", "DELETE"}
    names = {(s.headers["mcp-session-id"], s.headers["mcp-protocol-version"]) for s in later}
    assert names == {(session, LEGACY)}


@kinds("legacy", "sse")
@pytest.mark.parametrize("first", ["notifications/initialized", "logging/setLevel"])
def test_no_request_overtakes_what_sets_up_the_session(workspace, remote, dial, first):
    overtaken, next_came = [], threading.Event()

    def dawdle(request):
        if request.rpc == first:
            next_came.clear()
            overtaken.append(next_came.wait(0.3))
        elif request.rpc in ("tools/list", "tools/call"):
            next_came.set()

    remote.hook = dawdle
    dial()
    agent = workspace.agent("it")
    agent.call("echo")
    agent.begin("logging/setLevel", {"level": "info"})
    agent.call("echo")
    assert until(lambda: overtaken) == [False]


@kinds()
def test_a_change_that_the_server_announces_reaches_agents(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    agent.call("echo")
    until(lambda: remote.listens or remote.sessions)
    remote.tools = TOOLS[:1]
    remote.push(CHANGED)
    agent.expect(CHANGED["method"])
    assert agent.tools() == ["echo"]


def test_a_server_without_a_stream_is_not_asked_again(workspace, remote, dial):
    remote.offers_stream = False
    dial({"limits": {"probeSeconds": 0.02}})
    until(lambda: len(remote.got("ping")) > 3)
    assert len(remote.got("GET")) == 1


def test_a_question_goes_to_the_agent_on_whose_stream_it_came(workspace, remote, dial):
    def ask(request):
        if request.arguments == {"ask": True}:
            request.stream()
            form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
            request.event(
                {"jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": form}
            )
            answer = until(lambda: [s.message for s in remote.seen if "result" in s.message])
            request.event(request.said(answer[0]["result"]))

    remote.hook = ask
    dial(scope="shared")
    asker, other = (workspace.agent("it", capabilities=ABLE, roots=[]) for _ in range(2))
    held(other, remote)
    call = asker.begin_call("echo", {"ask": True})
    asker.send(id=asker.expect("elicitation/create")["id"], result={"action": "decline"})
    assert asker.value(call) == {"action": "decline"}
    assert other.heard() == []


@kinds()
def test_a_cancel_takes_the_form_of_the_era(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    agent.notify("notifications/cancelled", requestId=held(agent, remote, n=1))
    if remote.kind != "sse":
        until(lambda: remote.left == [{"n": 1}])
    if remote.kind != "modern":
        [cancel] = until(lambda: remote.got("notifications/cancelled"))
        assert cancel.params["requestId"] == remote.got("tools/call")[0].message["id"]
    assert agent.call("echo", n=2) == {"n": 2}
    assert bool(remote.got("notifications/cancelled")) == (remote.kind != "modern")


@kinds("legacy", "modern")
def test_calls_run_side_by_side_and_connections_are_used_again(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    calls = [agent.begin_call("hold", {"n": n}) for n in range(150)]
    until(lambda: len(remote.ran) == 150)
    remote.release.set()
    assert [agent.value(call)["n"] for call in calls] == list(range(150))
    for n in range(50):
        agent.call("echo", n=n)
    assert len({seen.peer for seen in remote.got("tools/call")[150:]}) < 10


@kinds("modern")
def test_marked_arguments_become_headers_and_bad_marks_hide_the_tool(workspace, remote, dial):
    def marked(name, kind):
        schema = {"type": "object", "properties": {"at": {"type": kind, "x-mcp-header": "At"}}}
        return {"name": name, "inputSchema": schema}

    remote.tools = [marked("echo", "string"), marked("bad", "array")]
    dial()
    agent = workspace.agent("it")
    assert agent.tools() == ["echo"]
    assert "'bad', which is left out" in workspace.log()
    agent.call("echo", at="a\r\nb: c")
    sent = remote.got("tools/call")[0].headers
    assert (sent["mcp-method"], sent["mcp-name"]) == ("tools/call", "echo")
    assert sent["mcp-param-at"] == "=?base64?YQ0KYjogYw==?="


@kinds("modern")
def test_a_header_mismatch_has_the_tools_listed_again(workspace, remote, dial):
    dial()
    remote.hook = on("tools/call", lambda r: r.refuse(400, codes.HEADER_MISMATCH, "Missing"))
    assert refusal(workspace.agent("it")).code == codes.HEADER_MISMATCH
    until(lambda: len(remote.got("tools/list")) == 2)


def indented(request):
    body = "\ufeff" + json.dumps(request.said("yes"), indent=2).replace("\n", "\r\n")
    request.reply(200, body.encode(), content_type="application/json; charset=utf-8")


def in_many_lines(request):
    request.stream()
    lines = json.dumps(request.said("yes"), indent=2).splitlines()
    request.wfile.write(b": hello\r\n\r\nevent: ping\rdata: {}\r\r")
    request.wfile.write("".join(f"data:{line}\r\n" for line in lines).encode() + b"\r\n")


def compressed(request):
    body = gzip.compress(json.dumps(request.said("yes")).encode())
    request.reply(200, body, content_type="application/json", content_encoding="gzip")


def in_a_batch(request):
    request.reply(200, [request.said("yes")])


@pytest.mark.parametrize("form", [indented, in_many_lines, compressed, in_a_batch])
def test_a_reply_may_come_in_any_legal_form(workspace, remote, dial, form):
    remote.hook = on("tools/call", form)
    dial()
    assert workspace.agent("it").call("echo") == "yes"


def test_a_reply_may_come_on_the_sessions_stream(workspace, remote, dial):
    remote.hook = on(
        "tools/call", lambda request: request.reply(202) or remote.push(request.said(1))
    )
    dial()
    remote.push(CHANGED)
    until(lambda: len(remote.got("tools/list")) == 2)  # So the stream is open.
    assert workspace.agent("it").call("echo") == 1


def test_a_balancers_cookie_is_sent_back(workspace, remote, dial):
    remote.hook = on("server/discover", lambda request: request.reply(400, set_cookie="node=7"))
    dial()
    workspace.agent("it").call("echo")
    assert remote.got("tools/call")[0].headers["cookie"] == "node=7"


@kinds()
def test_large_messages_pass_both_ways(workspace, remote, dial):
    dial()
    text = "x" * 12_000_000
    assert workspace.agent("it").call("echo", text=text) == {"text": text}
