"""The planner, from tables. The time is 100 s in every row."""

import pytest

from quasard.config.spec import Limits, ServerSpec
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.lifecycle import State
from quasard.routing.processes.slot import Key
from quasard.routing.roots import Roots
from quasard.routing.servers.plan import (
    Assign,
    Drain,
    ProcessSnapshot,
    Refuse,
    Retry,
    Snapshot,
    Start,
    Startup,
    Stop,
    Unassign,
    WakeAt,
    plan,
)

ALL, A, B, C = Key(), Key("/a"), Key("/b"), Key("/c")
MINE = Key(client=1)
BOOT, FORCED = Startup.AS_CONFIGURED, Startup.FORCED


def process(key=ALL, state=State.READY, **fields):
    return ProcessSnapshot(key=key, state=state, **fields)


def used(key=ALL, state=State.READY, **fields):
    return process(key, state, has_clients=True, **fields)


def row(*processes, entry=None, facts=None, limit=64, **fields):
    spec, limits = ServerSpec("a", None, "", **entry or {}), Limits(processes=limit)
    return Snapshot(
        now=100, spec=spec, facts=facts or Facts(), limits=limits, processes=processes, **fields
    )


LAZY, IDLE = {"lazy": True}, {"idle_seconds": 30}
TABLE = {
    # Starts.
    "nothing was asked for": (row(), []),
    "one is kept warm": (row(startup=BOOT), [Start(ALL, used=False)]),
    "it is the likeliest one": (row(startup=BOOT, likely_key=A), [Start(A, used=False)]),
    "a lazy one waits": (row(entry=LAZY, startup=BOOT), []),
    "a lazy one lists once": (
        row(entry=LAZY, startup=BOOT, has_catalog=False),
        [Start(ALL, used=False)],
    ),
    "a lazy one can be forced": (row(entry=LAZY, startup=FORCED), [Start(ALL)]),
    "one that needs an agent cannot": (row(entry={"needs_agent": True}, startup=FORCED), []),
    "a request starts its process": (row(requests=[A]), [Start(A), Assign(A)]),
    "and no other": (row(requests=[A], startup=BOOT), [Start(A), Assign(A)]),
    "a request joins what runs": (row(process(MINE), requests=[MINE]), [Assign(MINE)]),
    "an outdated one blocks every start": (
        row(process(A, State.STOPPING, outdated=True), requests=[B]),
        [],
    ),
    "a leaving one blocks its own key": (
        row(process(A, State.STOPPING), requests=[A, B]),
        [Start(B), Assign(B)],
    ),
    "the longest unused makes room": (
        row(
            process(A, last_call_at=99), process(B, last_call_at=98), requests=[C], limit=2,
        ),
        [Drain(1), Start(C), Assign(C), WakeAt(108)],
    ),
    "one in use does not": (row(used(A), requests=[B], limit=1), [Refuse(B)]),
    "the limit counts this plan's starts": (
        row(requests=[A, B], limit=1),
        [Start(A), Assign(A), Refuse(B)],
    ),
    # Backoff.
    "a backoff is waited out": (row(used(state=State.BACKOFF, retry_at=105)), [WakeAt(105)]),
    "and then ends": (row(used(state=State.BACKOFF, retry_at=100)), [Retry(0)]),
    "start ends it at once": (
        row(used(state=State.BACKOFF, retry_at=105), startup=FORCED),
        [Retry(0, reset_backoff=True)],
    ),
    "an unused lazy one is not retried": (
        row(process(state=State.BACKOFF, retry_at=100), entry=LAZY),
        [Drain(0)],
    ),
    # Drains.
    "an outdated one drains": (row(used(outdated=True, has_work=True)), [Drain(0)]),
    "a quiet drain stops": (row(process(state=State.DRAINING, drained_at=99)), [Stop(0)]),
    "a busy drain waits": (
        row(process(state=State.DRAINING, has_work=True, drained_at=99)),
        [WakeAt(129)],
    ),
    "until it is overdue": (
        row(process(state=State.DRAINING, has_work=True, drained_at=70)),
        [Stop(0, overdue_after=30)],
    ),
    "a shutdown shortens it": (
        row(process(state=State.DRAINING, has_work=True, drained_at=95), stop_by=100),
        [Stop(0, overdue_after=5)],
    ),
    "the second of one key drains": (row(used(A), used(A, has_work=True)), [Drain(1)]),
    "an era that the server lacks drains": (
        row(used(Key(era="legacy"), State.STARTING), facts=Facts(speaks_legacy=False)),
        [Drain(0)],
    ),
    # Unused processes.
    "the last shared one stays": (row(process()), []),
    "one of two lingers": (row(process(A, vacated_at=95), used(B)), [WakeAt(105)]),
    "from when the other came": (row(process(A), used(B, started_at=97)), [WakeAt(107)]),
    "then all but one go": (row(process(A), process(B), process(C)), [Drain(0), Drain(1)]),
    "a private one goes with its client": (row(process(MINE, vacated_at=100)), [Drain(0)]),
    "unless it has work": (row(process(MINE, has_work=True)), []),
    "or its client is stateless": (row(process(MINE, has_stateless_clients=True)), [WakeAt(600)]),
    "one that only listed goes": (row(process(used=False), entry=LAZY), [Drain(0)]),
    "but not before": (row(process(state=State.LISTING, used=False), entry=LAZY), []),
    "a wrong guess goes": (row(process(A, used=False), used(B)), [Drain(0)]),
    "idleness counts from the last call": (row(used(last_call_at=80), entry=IDLE), [WakeAt(110)]),
    "an idle one goes despite its clients": (row(used(last_call_at=70), entry=IDLE), [Drain(0)]),
    "a subscriber keeps it": (row(used(expects_calls=True), entry=IDLE), [WakeAt(130)]),
    "and so does a long call": (row(used(has_work=True), entry=IDLE), [WakeAt(130)]),
    # Moves.
    "a client whose key differs moves": (
        row(used(A), assignments=[(A, A), (A, B), (A, None)]),
        [Unassign(1), Unassign(2)],
    ),
    "new roots move nobody from a private one": (
        row(used(MINE), assignments=[(MINE, Key(roots=Roots(("file:///x",)), client=1))]),
        [],
    ),
}  # fmt: skip


@pytest.mark.parametrize(("snapshot", "expected"), TABLE.values(), ids=TABLE)
def test_plan(snapshot, expected):
    # Named tuples of different classes are equal if their fields are.
    assert [(type(each), each) for each in plan(snapshot)] == [(type(e), e) for e in expected]
