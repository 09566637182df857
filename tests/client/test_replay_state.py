"""The bridge's replay state, against a model of the agent and the daemon."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.client.conversation import check_conversation, check_noise
from tests.wire.test_properties import GOOD, damaged


@pytest.mark.parametrize("seed", range(4))
def test_each_call_is_answered_once_and_run_at_most_once(seed):
    dice = random.Random(seed)
    for _ in range(300):
        check_conversation(dice.randbytes(dice.randrange(600)))


@given(st.lists(GOOD | damaged(GOOD), max_size=4))
def test_no_line_from_an_agent_ends_the_bridge(lines):
    check_noise(lines)
