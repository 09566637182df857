"""Subscriptions to resources."""

from tests.support.agent import META
from tests.support.simulation import Client, World, spec


def test_a_subscription_taken_back_while_it_waits_starts_nothing():
    world = World(spec("a", scope="client"))
    world.settle()
    client = Client(world.router, "a")
    client.request(1, "resources/subscribe", {"uri": "x://a"})
    client.request(2, "resources/unsubscribe", {"uri": "x://a"})
    client.session.close()
    for process in list(world.processes):
        process.end()
    assert world.processes == []


def test_an_unanswered_subscribe_does_not_keep_a_private_process():
    world = World(spec("a", scope="client"))
    world.settle()
    client = Client(world.router, "a")
    client.request(1, "resources/subscribe", {"uri": "x://a"})
    world.settle()
    client.session.close()
    world.pass_time(3600)
    assert [process.stopping for process in world.processes] == [True]


def test_a_listen_that_the_server_ends_is_opened_again():
    world = World(spec("m"))
    world.settle()
    client, (process,) = Client(world.router, "m"), world.processes
    client.request(1, "resources/subscribe", {"uri": "x"})
    (listen,) = process.read()
    granted = listen["params"] | {"_meta": {META + "subscriptionId": listen["id"]}}
    process.say(method="notifications/subscriptions/acknowledged", params=granted)
    process.say(method="notifications/cancelled", params={"requestId": listen["id"]})
    world.pass_time(10)
    assert [m["params"]["notifications"] for m in process.read()] == [granted["notifications"]]
