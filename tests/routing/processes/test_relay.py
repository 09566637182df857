"""Replies, notifications and cancels on one connection."""

import pytest

from quasard.routing.servers.server import Server
from quasard.upstream import inbox
from tests.support.simulation import Client, World, busy, spec


def test_a_null_progress_token_asks_for_no_progress():
    world = World(spec("a"))
    world.settle()
    client, (process,) = Client(world.router, "a"), world.processes
    client.request(1, "tools/call", {"name": "work"}, progressToken=None)
    assert process.read()[0]["params"]["_meta"].get("progressToken") is None


def test_junk_that_starts_like_an_object_fails_no_call():
    world = World(spec("a"))
    (client,), (call,) = busy(world, 1)
    inbox.deliver(world.processes[0].link, b'{"id": %d, "name": "row"} saved\n' % call, 1 << 20)
    assert client.read() == []


def test_a_reply_with_neither_result_nor_error_ends_its_call():
    world = World(spec("a"))
    (client,), (call,) = busy(world, 1)
    # JSON.stringify({jsonrpc, id, result: undefined})
    inbox.deliver(world.processes[0].link, b'{"jsonrpc":"2.0","id":%d}\n' % call, 1 << 20)
    assert "neither" in client.read()[0]["error"]["message"]


def test_notifications_obey_the_queue_limit():
    world = World(spec("a"))
    world.settle()
    (process,), client = world.processes, Client(world.router, "a")
    client.request(1, "tools/call", {"name": "work"})
    process.read()
    process.backlog = 2 * world.limits.queue_bytes
    client.say(method="notifications/custom")
    assert process.read() == []


def cancel_and_crash(world, between):
    """Whether the server was sent the cancel."""
    (client,), _ = busy(world, 1)
    (process,) = world.processes
    client.say(method="notifications/cancelled", params={"requestId": 1})
    told = [message["method"] for message in process.read()] == ["notifications/cancelled"]
    between(client, process)
    process.end(by_itself=True)
    return told


def answer_a_call(client, process):
    client.request(2, "tools/call", {"name": "work"})
    process.say(id=process.read()[0]["id"], result={})


@pytest.mark.parametrize(
    ("between", "told"),
    [
        (lambda client, process: None, [True, True, False]),
        (answer_a_call, [True, True, True]),
        (lambda client, process: client.session.runtime.host.pass_time(6), [True, True, True]),
    ],
)
def test_only_two_deaths_right_after_a_cancel_turn_cancels_off(between, told):
    world = World(spec("a"))
    assert [cancel_and_crash(world, between) for _ in told] == told
    world.order("a", Server.restart)
    assert cancel_and_crash(world, between)
