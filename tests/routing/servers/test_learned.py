"""How evidence becomes facts."""

import pytest

from quasard.routing.processes.facts import Evidence, Facts
from quasard.routing.servers.learned import RULES, SIGHTING_SECONDS, Learned
from quasard.wire.description import ServerDescription

CHANCE = {
    Evidence.DIED_ON_CANCEL: Facts(dies_on_cancel=True),
    Evidence.DIED_ON_PING: Facts(dies_on_ping=True),
    Evidence.FAILED_ON_DISCOVER: Facts(speaks_modern=False),
    Evidence.SECOND_COPY_FAILED: Facts(runs_twice=False),
}


def after(*seen):
    learned = Learned()
    for evidence in seen:
        learned.observe(evidence, 0)
    return learned


def test_all_evidence_has_a_rule():
    assert RULES.keys() == set(Evidence)


@pytest.mark.parametrize(("evidence", "facts"), CHANCE.items())
def test_a_failure_counts_only_when_it_is_seen_twice_and_until_a_restart(evidence, facts):
    once, twice = after(evidence), after(evidence, evidence)
    assert (once.facts, twice.facts) == (Facts(), facts)
    assert ("once" in once.describe(evidence), "twice" in twice.describe(evidence)) == (True, True)
    twice.forget_workarounds()
    assert (twice.facts, twice.evidence) == (Facts(), {})


def test_one_sighting_expires():
    learned = after(Evidence.DIED_ON_CANCEL)
    learned.observe(Evidence.DIED_ON_CANCEL, SIGHTING_SECONDS)
    assert learned.facts == Facts()


def test_contrary_evidence_starts_the_count_again():
    failed, took = Evidence.FAILED_ON_DISCOVER, Evidence.TOOK_DISCOVER
    assert after(failed, took, failed).facts == Facts()
    assert after(Evidence.REFUSED_DISCOVER, took).facts == Facts(speaks_modern=True)


def test_one_list_with_a_writer_outranks_all_others():
    readers, writer = Evidence.LISTED_READERS, Evidence.LISTED_WRITER
    assert after(readers, writer, readers).facts == Facts(only_reads=False)


def test_a_restart_keeps_what_makes_sharing_safe_and_a_new_version_does_not():
    learned = after(Evidence.ASKED_QUESTION, Evidence.TOOK_DISCOVER)
    learned.forget_workarounds()
    for version, asks in ("1", True), ("1", True), ("2", False):
        handshake = {"serverInfo": {"version": version}}
        learned.note_version(ServerDescription("2025-11-25", handshake, {}))
        assert learned.facts == Facts(speaks_modern=True, asks_questions=asks)
