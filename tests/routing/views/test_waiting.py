"""How long a list or a read waits for a server."""

from quasard.routing.processes.reports import Relisted
from quasard.wire.description import RESOURCES, Listing
from tests.support.simulation import Client, World, spec


def test_a_stopping_daemon_does_not_tell_clients_that_the_tools_are_gone():
    world = World(spec("a"))
    world.settle()
    world.pass_time(1)
    client = Client(world.router)
    world.router.shut_down(5)
    world.pass_time(1)
    client.request(1, "tools/list", {})
    assert [m for m in client.inbox if "method" in m or m.get("result") == {"tools": []}] == []


def test_a_starting_server_does_not_hold_up_a_read_from_a_ready_one():
    world = World(spec("a"), spec("slow"))
    ready = world.processes[0]
    ready.come_up()
    ready.routed.handle(Relisted(RESOURCES, Listing.of(RESOURCES, [{"uri": "a://doc"}], {})))
    Client(world.router).request(1, "resources/read", {"uri": "a://doc"})
    world.pass_time(19)
    assert [m["method"] for m in ready.read()] == ["resources/read"]


def test_only_a_first_list_waits_for_a_server_that_never_comes_up():
    world = World(spec("a"), spec("stuck"))
    world.processes[0].come_up()
    client = Client(world.router)
    client.request(1, "tools/list", {})
    world.pass_time(21)
    assert len(client.read()) == 1
    client.request(2, "prompts/list", {})
    world.pass_time(19)
    assert len(client.read()) == 1
