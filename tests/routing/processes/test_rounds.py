"""Calls that take several round trips."""

from quasard.routing.processes.rounds import MOST_ROUNDS
from tests.support.simulation import Client, World, spec


def test_a_server_that_asks_for_ever_is_given_up_on():
    world = World(spec("m"))
    world.settle()
    client, (process,) = Client(world.router, "m"), world.processes
    client.request(1, "tools/call", {"name": "work"})
    rounds = 0
    while requests := process.read():
        rounds += 1
        process.say(
            id=requests[0]["id"], result={"resultType": "input_required", "requestState": "s"}
        )
        world.pass_time(1)
    assert rounds == MOST_ROUNDS + 1
    assert "asked for input" in client.read()[0]["error"]["message"]


def test_a_drain_waits_for_a_retry_and_sends_it_to_the_same_process():
    world = World(spec("m"))
    world.settle()
    client, (process,) = Client(world.router, "m", modern=True), world.processes
    client.request(1, "tools/call", {"name": "work"})
    process.say(
        id=process.read()[0]["id"], result={"resultType": "input_required", "requestState": "s"}
    )
    world.apply(spec("m", version=1))
    client.request(2, "tools/call", {"name": "work"})
    client.request(3, "tools/call", {"name": "work", "requestState": "s"})
    (retry,) = process.read()
    assert (retry["params"]["requestState"], process.stopping) == ("s", False)
    process.say(id=retry["id"], result={})
    assert process.stopping
