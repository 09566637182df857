"""The table of states, and its copy in the manual."""

import re

import pytest

from quasard.routing.processes.lifecycle import LEAVING, TRANSITIONS, Event, State
from tests.support.harness import ROOT
from tests.support.simulation import World, spec


def reachable_from(start):
    found = {start}
    while more := {after for (state, _), after in TRANSITIONS.items() if state in found} - found:
        found |= more
    return found


def test_every_state_is_reached_and_leads_to_the_end():
    assert reachable_from(State.STARTING) == set(State)
    assert all(State.GONE in reachable_from(state) for state in State)


def test_any_process_can_be_drained_and_none_comes_back():
    assert {TRANSITIONS[state, Event.DRAIN] for state in set(State) - LEAVING} <= LEAVING
    assert reachable_from(State.DRAINING) == LEAVING


def test_a_pair_that_the_table_lacks_raises():
    world = World(spec("a"))
    world.settle()
    with pytest.raises(KeyError):
        world.processes[0].routed.handle(Event.RETRY)


def test_the_manual_shows_the_table():
    page, shown = (ROOT / "docs" / "architecture.md").read_text(), {}
    for state, moves in re.findall(r"^\| `([A-Z]+)` \|[^|]*\|(.*)\|$", page, re.MULTILINE):
        for events, after in re.findall(r"([a-z, ]+) → `([A-Z]+)`", moves):
            shown |= {(State[state], Event(e.strip())): State[after] for e in events.split(",")}
    assert shown == {pair: after for pair, after in TRANSITIONS.items() if pair[0] is not after}
