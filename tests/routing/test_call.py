"""Every call has one outcome, whatever ends it."""

import pytest

from quasard.routing.call import Outcome
from quasard.wire import codes
from tests.support.simulation import World, busy, spec


def reply(**fields):
    return lambda world, client, call: world.processes[0].say(id=call, **fields)


def error(code):
    return reply(error={"code": code, "message": "no"})


ENDS = {
    "a result": (reply(result={}), Outcome.OK),
    "an error": (error(codes.INTERNAL_ERROR), Outcome.ERROR),
    "an error with an odd code": (error([1]), Outcome.ERROR),
    "a link that could not send": (error(codes.UNAVAILABLE), Outcome.REFUSED),
    "a crash": (lambda world, *_: world.processes[0].end(), Outcome.UNKNOWN),
    "callSeconds": (lambda world, *_: world.pass_time(10), Outcome.UNKNOWN),
    "a client that leaves": (lambda _, client, __: client.session.close(), Outcome.CANCELLED),
}


@pytest.mark.parametrize(("end", "outcome"), ENDS.values(), ids=ENDS)
def test_the_first_end_is_the_outcome(end, outcome):
    world = World(spec("a", call_seconds=10))
    (client,), (identifier,) = busy(world, 1)
    (call,) = client.session.calls.values()
    end(world, client, identifier)
    world.processes[0].say(id=identifier, result={})
    call.cancel()
    world.pass_time(60)
    answered = outcome is not Outcome.CANCELLED
    counters = world.router.registry.servers["a"].counters
    assert (call.outcome, len(client.read()), counters.calls) == (outcome, answered, answered)
