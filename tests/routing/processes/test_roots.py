"""When a legacy process is told roots, and how calls wait for that."""

import pytest

from quasard.routing.processes.roots import APPLY_SECONDS
from tests.support.simulation import Client, World, busy, spec


def test_a_sole_user_keeps_a_process_that_asks_for_roots_between_its_calls():
    world = World(spec("a"))
    (client,), (call,) = busy(world, 1)
    (process,) = world.processes
    process.say(id=call, result={})
    world.pass_time(1)
    process.say(id="r", method="roots/list")
    roots = {"roots": [{"uri": "file:///x"}]}
    client.say(id=client.read()[-1]["id"], result=roots)
    client.request(2, "tools/call", {"name": "work"})
    world.pass_time(0)
    answer, second = process.read()
    assert (answer["result"], second["method"]) == (roots, "tools/call")


def test_calls_wait_for_roots_to_be_applied_where_a_server_asks_at_start():
    world = World(spec("a"))
    world.settle()
    world.processes[0].say(id="r", method="roots/list")
    client = Client(world.router, "a")
    client.request(1, "tools/call", {"name": "work"})
    client.say(id=client.read()[0]["id"], result={"roots": [{"uri": "file:///x"}]})
    world.pass_time(0)
    world.settle()
    (process,) = world.processes
    world.pass_time(0.05)
    assert process.read() == []
    process.say(id="r", method="roots/list")
    world.pass_time(APPLY_SECONDS - 0.01)
    assert [m["result"] for m in process.read()] == [{"roots": [{"uri": "file:///x"}]}]
    world.pass_time(0.02)
    assert [m["method"] for m in process.read()] == ["tools/call"]


def give_roots(client, uri):
    for question in (m for m in client.read() if m.get("method") == "roots/list"):
        client.say(id=question["id"], result={"roots": [{"uri": uri}]})


@pytest.mark.parametrize(("bobs", "member"), [("file:///x", "result"), ("file:///y", "error")])
def test_a_question_among_several_callers_is_answered_only_if_their_roots_agree(bobs, member):
    world = World(spec("a"))
    (alice,), _ = busy(world, 1)
    (process,) = world.processes
    process.say(id="first", method="roots/list")
    give_roots(alice, "file:///x")
    (bob,), _ = busy(world, 1)
    give_roots(bob, "file:///x")
    process.read()
    process.say(id="again", method="roots/list")
    give_roots(alice, "file:///x")
    give_roots(bob, bobs)
    assert [member in answer for answer in process.read()] == [True]


def test_a_private_process_that_is_slow_to_ask_is_replaced_once_and_then_told():
    world = World(spec("stateful", starts_ahead=False))
    client = Client(world.router, "stateful", modern=True)
    client.request(1, "tools/call", {"name": "work"})
    for _ in range(2):
        (process,) = world.processes
        process.come_up(lambda: (world.pass_time(1), process.say(id="r", method="roots/list")))  # noqa: B023
        if process.stopping:
            process.end()
            state = client.read()[0]["result"]["requestState"]
            responses = {"quasar": {"roots": [{"uri": "file:///x"}]}}
            client.request(2, "tools/call", {"requestState": state, "inputResponses": responses})
    world.pass_time(APPLY_SECONDS)
    answer, call = process.read()
    assert (answer["result"]["roots"], call["method"]) == ([{"uri": "file:///x"}], "tools/call")
