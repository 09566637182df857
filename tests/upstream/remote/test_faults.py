"""Servers and networks that fail. No call runs twice, and none pays for another's failure."""

import pytest

from quasard.wire import codes
from tests.support.agent import ABLE
from tests.support.harness import until
from tests.upstream.remote.helpers import QUICK, held, kinds, on, reason, refusal
from tests.upstream.remote.mock_remote import TOOLS, MockRemote

PROBING = {"limits": {"probeSeconds": 0.05}}


@kinds("legacy", "sse")
def test_a_lapsed_session_is_renewed_and_each_call_runs_once(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    agent.request("logging/setLevel", {"level": "info"})
    agent.call("echo", n=-1)
    remote.sessions.clear()
    calls = [agent.begin_call("echo", {"n": n}) for n in range(20)]
    assert [agent.value(call)["n"] for call in calls] == list(range(20))
    assert sorted(each["n"] for each in remote.ran) == list(range(-1, 20))
    assert len(remote.got("initialize")) - (remote.kind == "sse") * 2 == 2
    assert len(remote.got("logging/setLevel")) == 2


@kinds("legacy", "sse")
def test_a_server_that_may_keep_state_gives_each_agent_a_session(workspace, remote, dial):
    remote.tools = [{"name": "echo", "inputSchema": {}}, {"name": "use_db", "inputSchema": {}}]
    dial()
    for agent in 2 * [workspace.agent("it"), workspace.agent("it")]:
        agent.call("echo")
    used = [(call.path, call.headers.get("mcp-session-id")) for call in remote.got("tools/call")]
    assert used[0] == used[2] != used[1] == used[3]


def test_a_call_that_is_running_when_the_session_lapses_is_still_answered(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    running = held(agent, remote, n=1)
    remote.sessions.clear()
    later = agent.begin_call("echo", {"n": 2})
    until(lambda: len(remote.got("tools/call")) == 2)
    remote.release.set()
    assert (agent.value(running), agent.value(later)) == ({"n": 1}, {"n": 2})
    assert remote.ran == [{"n": 1}, {"n": 2}]


def test_a_lapse_is_noticed_on_the_stream_without_any_call(workspace, remote, dial):
    dial()
    [old] = remote.sessions
    remote.sessions.pop(old).put(None)
    until(lambda: remote.sessions)


@pytest.mark.parametrize(
    ("status", "code", "text"),
    [(400, -32000, "The browser session has closed"), (404, -32601, "Method not found")],
)
def test_an_error_that_looks_like_a_lapse_is_not_sent_again(
    workspace, remote, dial, status, code, text
):
    remote.hook = on("tools/call", lambda request: request.refuse(status, code, text))
    dial()
    error = refusal(workspace.agent("it"))
    assert (error.code, str(error)) == (code, text)
    assert (len(remote.got("tools/call")), len(remote.got("initialize"))) == (1, 1)


def test_a_call_that_always_meets_404_fails_in_the_end(workspace, remote, dial):
    remote.hook = on("tools/call", lambda request: request.reply(404))
    dial({"backoff": {"firstSeconds": 2.5}})
    assert refusal(workspace.agent("it")).code == codes.UNAVAILABLE


def cut_short(request):
    request.stream()
    request.wfile.write(b'data: {"jsonrpc":"2.0","id":')


FAILURES = {
    "dropped": (lambda r: r.drop(), codes.OUTCOME_UNKNOWN, "broke off"),
    "cut short": (cut_short, codes.OUTCOME_UNKNOWN, "no answer"),
    "500": (lambda r: r.reply(500, b"oops"), codes.OUTCOME_UNKNOWN, "HTTP 500"),
    "504": (lambda r: r.reply(504), codes.OUTCOME_UNKNOWN, "HTTP 504 Gateway Timeout"),
    "302": (lambda r: r.reply(302, location="/mcp"), codes.OUTCOME_UNKNOWN, "HTTP 302"),
    "413": (lambda r: r.reply(413), codes.UNAVAILABLE, "was not run"),
    "429": (lambda r: r.reply(429), codes.UNAVAILABLE, "HTTP 429"),
    "403": (lambda r: r.reply(403), codes.UNAVAILABLE, "HTTP 403"),
    "401": (lambda r: r.reply(401), codes.UNAVAILABLE, "run `quasarctl login it`"),
    "page": (lambda r: r.reply(200, b"<html>"), codes.OUTCOME_UNKNOWN, "a web page"),
    "no id": (lambda r: r.refuse(200, -32603, "Out of order"), -32603, "Out of order"),
    "bad gzip": (
        lambda r: r.reply(200, b"{}", content_encoding="gzip"),
        codes.OUTCOME_UNKNOWN,
        "damaged",
    ),
}


@kinds("legacy", "modern")
def test_a_failed_post_fails_its_call_alone(workspace, remote, dial):
    dial()
    agent, other = workspace.agent("it"), workspace.agent("it")
    running = held(other, remote)
    for count, (name, (fail, code, text)) in enumerate(FAILURES.items(), 2):
        remote.hook = on("tools/call", fail)
        error = refusal(agent)
        assert (name, error.code, text in str(error)) == (name, code, True)
        assert len(remote.got("tools/call")) == count
    remote.release.set()
    assert other.value(running) == {}
    assert workspace.row("it")["restarts"] == 0


@kinds("legacy", "modern")
def test_a_refused_connection_spares_the_calls_under_way(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    running = [held(agent, remote, n=n) for n in range(4)]  # They take every open connection.
    remote.stop_listening()
    error = refusal(agent)
    assert error.code == codes.UNAVAILABLE
    assert "connection refused; the call was not run" in str(error)
    remote.release.set()
    assert [agent.value(call)["n"] for call in running] == list(range(4))


@kinds()
def test_a_server_that_goes_and_comes_back(workspace, remote, dial, serving):
    dial(QUICK)
    agent = workspace.agent("it")
    running = held(agent, remote)
    remote.stop()
    assert agent.reply(running)["error"]["code"] == codes.OUTCOME_UNKNOWN
    assert refusal(agent).code == codes.UNAVAILABLE
    until(lambda: "connection refused" in reason(workspace))
    assert agent.tools() == ["echo", "hold"]
    again = serving(MockRemote(remote.kind, port=remote.port))
    until(lambda: workspace.row("it")["state"] == "ready")
    assert agent.call("echo", n=1) == {"n": 1}
    assert again.ran == [{"n": 1}]


@kinds("legacy", "modern")
def test_an_outage_is_found_by_the_probe(workspace, remote, dial):
    dial(PROBING)
    until(lambda: len(remote.got("ping") + remote.got("server/discover")) > 3)
    remote.hook = lambda request: request.reply(503)
    assert "HTTP 503" in reason(workspace)


def test_a_server_that_dislikes_pings_is_left_alone(workspace, remote, dial):
    remote.hook = on("ping", lambda request: request.reply(500))
    dial(PROBING)
    until(lambda: len(remote.got("ping")) > 2)
    assert len(remote.got("initialize")) == 1


@kinds("modern")
def test_an_outage_says_nothing_of_the_era(workspace, remote, dial):
    remote.hook = on("server/discover", lambda request: request.reply(503), times=3)
    dial(QUICK)
    until(lambda: workspace.row("it")["state"] == "ready")
    assert remote.got("initialize") == []


def test_retry_after_is_obeyed(workspace, remote, dial):
    remote.hook = lambda request: request.reply(429, retry_after=900)
    dial(QUICK)
    text, _, wait = reason(workspace).partition("; next try in ")
    assert "HTTP 429" in text
    assert 800 < float(wait.removesuffix(" s")) <= 900
    assert len(remote.seen) == 1


@pytest.mark.parametrize("named", [{}, {"type": "sse"}])
@pytest.mark.parametrize(
    ("headers", "status", "advice"),
    [
        ({}, 401, "needs a login: run `quasarctl login it`"),
        ({"Authorization": "Bearer stale-token"}, 401, "correct them in the file"),
        ({}, 403, "HTTP 403"),
    ],
)
def test_a_server_that_wants_credentials_is_left_in_peace(
    workspace, remote, serving, named, headers, status, advice
):
    clock = serving(MockRemote())
    remote.kind = named.get("type", "legacy")
    remote.hook = lambda request: request.reply(status)
    clock.hook = lambda request: request.reply(503)
    entry = {"url": remote.url, "headers": headers, **named}
    workspace.up({"it": entry, "clock": {"url": clock.url}}, wait=False, **QUICK)
    assert advice in reason(workspace)
    asked, ticks = len(remote.seen), len(clock.seen)
    until(lambda: len(clock.seen) > ticks + 10)
    assert len(remote.seen) == asked <= 3
    assert advice in workspace.ctl("status").stdout
    remote.hook = lambda _: None
    assert workspace.ctl("start", "it").returncode == 0


def polling(remote, *resumed):
    """A call's stream ends after its first event, and each resumption gets the next handler."""
    calls, handlers = [], list(resumed)

    def hook(request):
        if request.rpc == "tools/call" and request.params["name"] == "echo":
            calls.append(request.said("late"))
            request.stream()
            request.event(id="e1", retry=10)
        elif request.headers["last-event-id"]:
            handlers.pop(0)(request, calls[0])

    remote.hook = hook


def test_a_broken_stream_is_resumed_where_it_ended(workspace, remote, dial):
    def more(request, _):
        request.stream()
        request.event(id="e2")
        request.wfile.write(b"id: e3\ndata: {")

    def last(request, reply):
        request.stream()
        request.event(reply, id="e3")

    polling(remote, lambda request, _: request.reply(503), more, last)
    dial()
    assert workspace.agent("it").call("echo") == "late"
    resumed = [seen.headers["last-event-id"] for seen in remote.got("GET")[1:]]
    assert resumed == ["e1", "e1", "e2"]
    assert len(remote.got("tools/call")) == 1


def test_a_call_whose_stream_cannot_be_resumed_is_not_sent_again(workspace, remote, dial):
    polling(remote, lambda request, _: request.reply(404))
    dial()
    assert refusal(workspace.agent("it")).code == codes.OUTCOME_UNKNOWN
    assert len(remote.got("tools/call")) == 1


def test_a_replay_of_another_agents_question_is_dropped(workspace, remote, dial):
    form = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}
    question = {"jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": form}

    def ask(request):
        request.stream()
        request.event(question, id="q")
        until(lambda: any("result" in seen.message for seen in remote.seen))
        request.event(request.said("done"))

    def replay_all(request, reply):
        request.stream()
        request.event(question, id="q")
        request.event(reply, id="e2")

    remote.hook = on("tools/call", ask)
    dial(scope="shared")
    asker, other = (workspace.agent("it", capabilities=ABLE, roots=[]) for _ in range(2))
    call = asker.begin_call("echo")
    asker.send(id=asker.expect("elicitation/create")["id"], result={"action": "decline"})
    assert asker.value(call) == "done"
    polling(remote, replay_all)
    assert other.call("echo") == "late"
    assert other.heard() == []


@kinds("legacy", "modern")
def test_the_stream_of_changes_is_opened_again(workspace, remote, dial):
    dial()
    agent = workspace.agent("it")
    agent.call("echo")
    until(lambda: remote.listens or remote.sessions)
    remote.tools = TOOLS[:1]
    remote.push(None)
    if remote.kind == "legacy":  # A modern server keeps nothing for later.
        remote.push({"method": "notifications/tools/list_changed"})
    until(lambda: agent.tools() == ["echo"])
    assert workspace.row("it")["restarts"] == 0


@kinds("modern")
def test_a_listen_that_the_server_ends_is_opened_again(workspace, remote, dial):
    dial()
    until(lambda: remote.listens)
    remote.push({"id": remote.got("subscriptions/listen")[0].message["id"], "result": {}})
    remote.push(None)
    until(lambda: len(remote.got("subscriptions/listen")) == 2)


@kinds()
@pytest.mark.parametrize("tool", ["echo", "hold"])
def test_a_reply_past_the_limit_fails_its_call_alone(workspace, remote, dial, tool):
    remote.release.set()
    remote.hook = on("tools/call", lambda request: request.arguments.update(x="x" * 300_000), 1)
    dial({"limits": {"messageBytes": 100_000}})
    agent = workspace.agent("it")
    error = refusal(agent, tool, n=1)
    assert (error.code, "limits.messageBytes" in str(error)) == (codes.OVER_LIMIT, True)
    assert agent.call(tool, n=2) == {"n": 2}
    assert workspace.row("it")["restarts"] == 0


@pytest.mark.parametrize(
    ("status", "body", "text"),
    [(200, b"<html>Welcome", "a web page"), (404, b"Cannot POST /mcp", "HTTP 404 Not Found")],
)
def test_a_url_that_is_no_mcp_server_is_named_as_such(workspace, remote, dial, status, body, text):
    remote.hook = lambda request: request.reply(status, body)
    dial()
    assert text in reason(workspace)


def test_a_server_that_never_answers_does_not_hold_up_the_stop(workspace, remote, dial):
    dial()
    remote.hook = lambda _: remote.stopped.wait()
    workspace.control("stop", names=["it"])
    assert len(remote.got("DELETE")) == 1
