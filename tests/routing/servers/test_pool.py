"""Which processes run, with real clients and calls in virtual time."""

import pytest
from attrs import evolve

from quasard.routing.processes.stalls import STALL_SECONDS
from quasard.routing.servers.plan import LINGER_SECONDS
from tests.support.simulation import Client, World, busy, spec


def test_a_lazy_server_that_nobody_uses_is_not_started_again_after_a_crash():
    world = World(spec("a", lazy=True))
    (client,), (call,) = busy(world, 1)
    (process,) = world.processes
    process.say(id=call, result={})
    client.session.close()
    assert not process.stopping
    process.end()
    assert process.stopping


def test_an_extra_process_that_nobody_uses_is_stopped_and_the_last_is_kept():
    world = World(spec("a"))
    world.settle()
    world.processes[0].say(id="r", method="roots/list")
    clients = [Client(world.router, "a") for _ in range(3)]
    for number, client in enumerate(clients):
        client.request(1, "tools/call", {"name": "work"})
        client.say(id=client.read()[0]["id"], result={"roots": [{"uri": f"file:///{number}"}]})
    world.pass_time(0)
    world.settle()
    for client in clients:
        client.session.close()
    world.pass_time(LINGER_SECONDS - 1)
    assert [process.stopping for process in world.processes] == [False] * 3
    world.pass_time(3600)
    assert sorted(process.stopping for process in world.processes) == [False, True, True]


def test_a_long_call_keeps_an_idle_limit_from_firing():
    world = World(spec("a", idle_seconds=10))
    _, (call,) = busy(world, 1)
    (process,) = world.processes
    world.pass_time(1003)
    process.say(id=call, result={})
    world.pass_time(9)
    assert not process.stopping
    world.pass_time(2)
    assert process.stopping


def test_a_change_of_a_shared_servers_entry_starts_one_process_for_all_its_clients():
    world = World(spec("a"))
    _, calls = busy(world, 3)
    for call in calls:
        world.processes[0].say(id=call, result={})
    world.apply(evolve(spec("a"), fingerprint="changed"))
    world.processes[0].end()
    (process,) = world.processes
    world.settle()
    assert (world.processes, len(process.routed.slot.clients)) == ([process], 3)


def blocked(world):
    """Alice's call has blocked the process, and Bob's has waited for a ping in vain."""
    (alice,), (alices,) = busy(world, 1)
    world.pass_time(STALL_SECONDS)
    (bob,), pings = busy(world, 1)
    world.pass_time(STALL_SECONDS)
    return alice, alices, bob, pings


def test_a_blocked_process_gets_a_second_beside_it_until_it_answers_again():
    world = World(spec("a"))
    _, alices, bob, (ping,) = blocked(world)
    world.settle()
    first, second = world.processes
    second.say(id=second.read()[0]["id"], result={})
    assert (len(bob.read()), first.read()) == (1, [])
    world.pass_time(3600)
    assert not second.stopping
    first.say(id=alices, result={})
    first.say(id=ping, result={})
    world.pass_time(LINGER_SECONDS)
    assert (first.stopping, second.stopping) == (False, True)


def test_a_slow_call_in_a_process_that_answers_pings_starts_nothing():
    world = World(spec("a"))
    busy(world, 1)
    world.pass_time(60)
    _, (ping,) = busy(world, 1)
    (process,) = world.processes
    process.say(id=ping, result={})
    world.pass_time(60)
    assert ([m["method"] for m in process.read()], len(world.processes)) == (["tools/call"], 1)


@pytest.mark.parametrize("why", ["limit", "lock", "scope"])
def test_a_call_waits_in_a_blocked_process_where_there_can_be_no_second(why):
    world = World(
        spec("a", scope="shared" if why == "scope" else "auto"),
        processes=1 if why == "limit" else 9,
    )
    _, _, bob, sent = blocked(world)
    for _ in range(2 if why == "lock" else 0):
        world.processes[1].end(1, by_itself=True)
        world.processes[1].end()
    (process,) = world.processes
    process.say(id=[*sent, *(m["id"] for m in process.read())][-1], result={"done": True})
    assert bob.read()[0]["result"] == {"done": True}


def test_one_private_process_lists_for_equal_agents_and_is_then_stopped():
    world = World(spec("stateful", starts_ahead=False))
    clients = [Client(world.router, trusted=True) for _ in range(3)]
    for client in clients:
        client.request(1, "tools/list", {})
    world.settle()
    assert [len(client.read()[0]["result"]["tools"]) for client in clients] == [2, 2, 2]
    (process,) = world.processes
    world.pass_time(LINGER_SECONDS)
    assert process.stopping


def test_an_abandoned_session_makes_room_and_is_told_if_it_comes_back():
    world = World(spec("stateful"), processes=1)
    world.settle()
    clients = [Client(world.router, "stateful", may_vanish=True) for _ in range(2)]
    for client in *clients, clients[0]:
        client.request(1, "tools/call", {"name": "set_value"})
        world.settle()
        for message in world.processes[0].read():
            world.processes[0].say(id=message["id"], result={})
    (_, refusal), (served,) = (client.read() for client in clients)
    assert ("forgotten" in refusal["error"]["message"], served["result"]) == (True, {})


@pytest.mark.parametrize(("watched", "kept"), [(True, True), (False, False)])
def test_a_stateless_clients_process_stays_while_its_listener_knows_it_is_there(watched, kept):
    world = World(spec("stateful"))
    world.settle()
    client = Client(world.router, "stateful", modern=True, stateless_as="w", watched=watched)
    client.request(1, "tools/call", {"name": "set_value"})
    world.settle()
    (process,) = world.processes
    process.say(id=process.read()[0]["id"], result={})
    client.session.close()
    world.pass_time(3600)
    assert process.stopping != kept
    world.router.forget("w")
    assert process.stopping


def test_an_ordinary_call_runs_no_plan(monkeypatch):
    world = World(spec("a"))
    (client,), _ = busy(world, 1)
    (process,) = world.processes
    monkeypatch.setattr(world.router.runtime, "defer", None)
    client.request(2, "tools/call", {"name": "work"})
    process.say(id=process.read()[0]["id"], result={})
    assert client.read() == [{"jsonrpc": "2.0", "id": 2, "result": {}}]


def test_a_call_that_was_cancelled_long_ago_still_counts_as_blocking():
    world = World(spec("a"))
    (alice,), _ = busy(world, 1)
    alice.say(method="notifications/cancelled", params={"requestId": 1})
    world.pass_time(40)
    Client(world.router, "a").request(1, "tools/call", {"name": "work"})
    world.pass_time(STALL_SECONDS)
    assert len(world.processes) == 2


@pytest.mark.parametrize(("shell", "member"), [(True, "result"), (False, "error")])
def test_only_an_agent_is_told_that_its_process_was_stopped_after_a_long_pause(shell, member):
    world = World(spec("stateful", starts_ahead=False))
    for _ in range(2):
        client = Client(world.router, "stateful", stateless_as="one", quasarctl=shell)
        client.request(1, "tools/call", {"name": "set_value"})
        world.settle()
        for message in world.processes[0].read():
            world.processes[0].say(id=message["id"], result={})
        client.session.close()
        world.pass_time(3600)
        world.settle()
    assert member in client.read()[0]
