"""What a task keeps alive, and for how long."""

from tests.support.simulation import Client, World, busy, retained, spec


def test_a_task_does_not_keep_its_arguments():
    world = World(spec("a"))
    world.settle()
    client, (process,) = Client(world.router, "a"), world.processes

    def calls():
        for n in range(100):
            client.request(n, "tools/call", {"name": "work", "task": {}, "x": "x" * 100_000})
            process.say(id=process.read()[0]["id"], result={"task": {"taskId": str(n)}})
            client.read()

    assert retained(calls) < 1_000_000


def test_an_unanswered_tasks_list_does_not_keep_a_private_process():
    world = World(spec("a", scope="client"))
    world.settle()
    client = Client(world.router, "a")
    client.request(1, "tools/call", {"name": "work", "task": {}})
    world.settle()
    (process,) = world.processes
    process.say(id=process.read()[0]["id"], result={"task": {"taskId": "t"}})
    client.request(2, "tasks/list", {})
    client.session.close()
    world.pass_time(3600)
    assert process.stopping


def test_a_task_that_the_server_says_has_failed_does_not_hold_up_a_restart():
    world = World(spec("a"))
    world.settle()
    (process,), client = world.processes, Client(world.router, "a")
    client.request(1, "tools/call", {"name": "work", "task": {}})
    process.say(id=process.read()[0]["id"], result={"task": {"taskId": "t", "status": "working"}})
    process.say(method="notifications/tasks/status", params={"taskId": "t", "status": "failed"})
    world.apply(spec("a", 1))
    assert process.stopping


def test_cancels_and_task_requests_pass_during_a_drain():
    world = World(spec("a"))
    (client,), (held,) = busy(world, 1)
    (process,) = world.processes
    client.request(2, "tools/call", {"name": "work", "task": {}})
    process.say(id=process.read()[0]["id"], result={"task": {"taskId": "t"}})
    world.apply(spec("a", version=1))
    client.say(method="notifications/cancelled", params={"requestId": 1})
    client.request(3, "tasks/result", {"taskId": "t"})
    cancel, fetch = process.read()
    assert (cancel["params"]["requestId"], process.stopping) == (held, False)
    process.say(id=fetch["id"], result={"content": []})
    assert process.stopping
