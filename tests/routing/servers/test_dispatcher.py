"""Calls that wait for a process."""

from quasard.routing.servers.dispatcher import FATAL_BYTES
from quasard.wire import codes
from quasard.wire.envelope import Fault
from tests.support.simulation import Client, World, busy, retained, spec


def test_calls_to_a_stopped_server_are_not_kept():
    world = World(spec("a"))
    world.order("a", lambda server: server.stop(Fault(codes.UNAVAILABLE, "stopped")))
    world.settle()
    client = Client(world.router, "a")

    def calls():
        for number in range(100):
            client.request(number, "tools/call", {"name": "work", "x": "x" * 100_000})
            client.read()

    assert retained(calls) < 1_000_000


def test_a_clients_calls_keep_their_order_while_its_roots_are_learned():
    world = World(spec("a"))
    world.settle()
    world.pass_time(1)
    world.processes[0].say(id="r", method="roots/list")
    roots = {"roots": [{"uri": "file:///x"}]}
    first = Client(world.router, "a")
    first.request(1, "tools/call", {"name": "work"})
    first.say(id=first.read()[0]["id"], result=roots)
    world.pass_time(0)
    world.settle()
    (process,) = world.processes
    process.read()
    client = Client(world.router, "a")
    client.request(1, "tools/call", {"name": "write"})
    client.say(id=client.read()[0]["id"], result=roots)
    client.request(2, "tools/call", {"name": "read"})  # In the same read as the answer.
    world.pass_time(0)
    assert [m["params"]["name"] for m in process.read()] == ["write", "read"]


def test_a_huge_request_is_not_starved_by_steady_calls():
    world = World(spec("a"))
    (alice,), (first,) = busy(world, 1)
    bob, (process,) = Client(world.router, "a"), world.processes
    bob.say(id=1, method="tools/call", params={"name": "huge", "x": "x" * FATAL_BYTES})
    alice.request(2, "tools/call", {"name": "work"})
    assert process.read() == []
    process.say(id=first, result={})
    world.pass_time(0)
    assert [message["params"]["name"] for message in process.read()] == ["huge", "work"]
