"""Which processes run, with real clients and calls in virtual time."""

from quasard.routing.servers.plan import LINGER_SECONDS
from tests.support.simulation import ELICIT, Client, World, busy, spec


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


def test_two_processes_that_come_to_have_one_key_run_until_the_second_is_quiet():
    world = World(spec("a"))
    (alice,), (call,) = busy(world, 1)
    (first,) = world.processes
    first.say(id="q", **ELICIT)
    (bob,), _ = busy(world, 1)
    second = world.processes[1]
    pool = world.router.registry.servers["a"].pool
    world.order("a", lambda _: pool.rekey(first.routed, second.routed.slot.key))
    assert [process.slot.key for process in pool.processes] == [second.routed.slot.key] * 2
    assert (pool.live, first.stopping) == ([second.routed], False)
    first.say(id=call, result={})
    assert (alice.read()[-1]["result"], first.stopping, bob.read()) == ({}, True, [])


def test_an_ordinary_call_runs_no_plan(monkeypatch):
    world = World(spec("a"))
    (client,), _ = busy(world, 1)
    (process,) = world.processes
    monkeypatch.setattr(world.router.runtime, "defer", None)
    client.request(2, "tools/call", {"name": "work"})
    process.say(id=process.read()[0]["id"], result={})
    assert client.read() == [{"jsonrpc": "2.0", "id": 2, "result": {}}]
