"""Which client a legacy server's request goes to."""

from quasard.routing.processes import questions
from quasard.routing.processes.cancelled import CANCELLED_SECONDS
from tests.support.simulation import ELICIT, Client, World, busy, refusals, spec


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


def test_a_running_task_is_a_candidate():
    world = World(spec("a"))
    world.settle()
    alice, (process,) = Client(world.router, "a"), world.processes
    alice.request(1, "tools/call", {"name": "work", "task": {}})
    process.say(id=process.read()[0]["id"], result={"task": {"taskId": "t", "status": "working"}})
    (bob,), _ = busy(world, 1)
    process.say(method="notifications/message", params={"level": "info", "data": "alice's task"})
    process.say(id="alice's task", **ELICIT)
    assert bob.read() == []


def test_a_notification_with_a_null_id_is_no_question():
    world = World(spec("a"))
    (_, bob), (alices, _) = busy(world, 2)
    (process,) = world.processes
    process.say(
        id=None, method="notifications/message", params={"level": "info", "data": "alice's"}
    )
    process.say(id=alices, result={})
    assert bob.read() == []


def test_a_question_with_no_call_open_is_refused():
    world = World(spec("a", scope="shared"))
    (client,), (call,) = busy(world, 1)
    (process,) = world.processes
    process.say(id=call, result={})
    client.read()
    process.say(id="q", **ELICIT)
    assert "no client had a call open" in refusals(process)[0][1]
    assert client.read() == []


def test_a_question_is_refused_when_several_clients_stay_busy():
    world = World(spec("a", scope="shared"))
    clients, _ = busy(world, 2)
    (process,) = world.processes
    process.say(id="q", **ELICIT)
    world.pass_time(questions.HOLD_SECONDS - 0.1)
    assert refusals(process) == []
    world.pass_time(0.2)
    assert [identifier for identifier, _ in refusals(process)] == ["q"]
    assert [client.read() for client in clients] == [[], []]


def test_a_second_question_takes_the_held_one_with_it():
    world = World(spec("a", scope="shared"))
    (_, bystander), (asking, _) = busy(world, 2)
    (process,) = world.processes
    process.say(id="first", **ELICIT)
    process.say(id="second", **ELICIT)
    process.say(id=asking, result={})
    assert [identifier for identifier, _ in refusals(process)] == ["first", "second"]
    assert bystander.read() == []


def test_a_call_that_began_after_the_question_is_no_candidate():
    world = World(spec("a", scope="shared"))
    (alice, _), (_, bobs) = busy(world, 2)
    (process,) = world.processes
    process.say(id="q", **ELICIT)
    (carol,), _ = busy(world, 1)
    process.say(id=bobs, result={})
    assert ([m["method"] for m in alice.read()], carol.read()) == (["elicitation/create"], [])


def test_a_cancelled_call_stays_a_candidate_for_a_while():
    world = World(spec("a", scope="shared"))
    (alice, bob), _ = busy(world, 2)
    (process,) = world.processes
    alice.say(method="notifications/cancelled", params={"requestId": 1})
    process.say(id="maybe alice's", **ELICIT)
    world.pass_time(CANCELLED_SECONDS + 1)
    assert (len(refusals(process)), bob.read()) == (1, [])
    process.say(id="bob's", **ELICIT)
    assert [message["method"] for message in bob.read()] == ["elicitation/create"]


def test_a_question_that_the_server_takes_back_is_taken_back_from_the_client():
    world = World(spec("a"))
    (client,), _ = busy(world, 1)
    (process,) = world.processes
    process.say(id="q", **ELICIT)
    process.say(method="notifications/cancelled", params={"requestId": "q"})
    asked, cancelled = client.read()
    assert cancelled["params"] == {"requestId": asked["id"]}
    client.say(id=asked["id"], result={})
    assert process.read() == []
