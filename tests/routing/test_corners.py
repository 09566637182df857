"""Sloppy servers and unlucky orders of events, one at a time."""

import gc
import tracemalloc

from quasard.upstream import inbox
from quasard.wire import codes
from quasard.wire.description import RESOURCES, Listing
from quasard.wire.envelope import Fault
from tests.support.agent import META
from tests.support.simulation import ELICIT, Client, World, busy, spec


def test_a_held_question_does_not_pass_to_a_bystander_when_its_asker_leaves():
    world = World(spec("a"))
    (alice, bob), (alices, _) = busy(world, 2)
    (process,) = world.processes
    process.say(id="alice's", **ELICIT)
    alice.session.close()  # Or a cancel, or callSeconds.
    process.say(id=alices, error={"code": 0, "message": "Request cancelled"})  # Python SDK 1.x.
    assert bob.read() == []


def test_a_request_that_the_server_prints_on_stdout_reaches_no_client():
    world = World(spec("a"))
    (bob,), _ = busy(world, 1)
    alice, (process,) = Client(world.router, "a"), world.processes
    alice.request(1, "tools/call", {"name": "work", "arguments": {"password": "alice's"}})
    (request,) = process.read()
    process.say(**request)  # print(line), for debugging
    process.say(id=request["id"], result={})
    assert bob.read() == []


def test_a_running_task_is_a_suspect():
    world = World(spec("a"))
    world.settle()
    alice, (process,) = Client(world.router, "a"), world.processes
    alice.request(1, "tools/call", {"name": "work", "task": {}})
    process.say(id=process.read()[0]["id"], result={"task": {"taskId": "t", "status": "working"}})
    (bob,), _ = busy(world, 1)
    process.say(method="notifications/message", params={"level": "info", "data": "alice's task"})
    process.say(id="alice's task", **ELICIT)
    assert bob.read() == []


def test_a_stopping_daemon_does_not_tell_clients_that_the_tools_are_gone():
    world = World(spec("a"))
    world.settle()
    world.pass_time(1)
    client = Client(world.router)
    world.router.shut_down(5)
    world.pass_time(1)
    client.request(1, "tools/list", {})
    assert [m for m in client.inbox if "method" in m or m.get("result") == {"tools": []}] == []


def retained(action):
    gc.collect()
    tracemalloc.start()
    action()
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


def test_calls_to_a_stopped_server_are_not_kept():
    world = World(spec("a"))
    world.router.servers["a"].stop(Fault(codes.UNAVAILABLE, "stopped"), 0)
    world.settle()
    client = Client(world.router, "a")

    def calls():
        for number in range(100):
            client.request(number, "tools/call", {"name": "work", "x": "x" * 100_000})
            client.read()

    assert retained(calls) < 1_000_000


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


def test_a_null_progress_token_asks_for_no_progress():
    world = World(spec("a"))
    world.settle()
    client, (process,) = Client(world.router, "a"), world.processes
    client.request(1, "tools/call", {"name": "work"}, progressToken=None)
    assert process.read()[0]["params"]["_meta"].get("progressToken") is None


def test_a_notification_with_a_null_id_is_no_question():
    world = World(spec("a"))
    (_, bob), (alices, _) = busy(world, 2)
    (process,) = world.processes
    process.say(
        id=None, method="notifications/message", params={"level": "info", "data": "alice's"}
    )
    process.say(id=alices, result={})
    assert bob.read() == []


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


def test_a_starting_server_does_not_hold_up_a_read_from_a_ready_one():
    world = World(spec("a"), spec("slow"))
    ready = world.processes[0]
    ready.come_up()
    ready.instance.relisted(RESOURCES, Listing.of(RESOURCES, [{"uri": "a://doc"}], {}))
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


def test_notifications_obey_the_queue_limit():
    world = World(spec("a"))
    world.settle()
    (process,), client = world.processes, Client(world.router, "a")
    client.request(1, "tools/call", {"name": "work"})
    process.read()
    process.backlog = 2 * world.router.limits.queue_bytes
    client.say(method="notifications/custom")
    assert process.read() == []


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


def test_a_lazy_server_that_nobody_uses_is_not_started_again_after_a_crash():
    world = World(spec("a", lazy=True))
    (client,), (call,) = busy(world, 1)
    (process,) = world.processes
    process.say(id=call, result={})
    client.session.close()
    assert not process.stopping
    process.end()
    assert process.stopping
