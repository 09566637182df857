"""Calls that are parked for a modern client's answer."""

from quasard.routing.asking import PARKED_SECONDS
from tests.support.simulation import ELICIT, World, busy, spec


def test_a_parked_call_that_is_never_retried_is_cancelled():
    world = World(spec("a", scope="shared"))
    busy(world, 1, modern=True)
    (process,) = world.processes
    process.say(id="q", **ELICIT)
    world.pass_time(PARKED_SECONDS + 1)
    cancel, refusal, *_ = process.read()
    assert ("error" in refusal, cancel["method"]) == (True, "notifications/cancelled")
