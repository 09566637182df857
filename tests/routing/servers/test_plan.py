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
    Request,
    Retry,
    Snapshot,
    Start,
    Startup,
    Stop,
    TakeOver,
    Unassign,
    WakeAt,
    plan,
)

ALL, A, B, C = Key(), Key("/a"), Key("/b"), Key("/c")
MINE = Key(client=1)
SHELL = Request(MINE, takes_over=True)
BOOT, FORCED = Startup.AS_CONFIGURED, Startup.FORCED


def process(key=ALL, state=State.READY, **fields):
    return ProcessSnapshot(key=key, state=state, **fields)


def used(key=ALL, state=State.READY, **fields):
    return process(key, state, has_clients=True, **fields)


def row(*processes, entry=None, facts=None, limit=64, requests=(), **fields):
    requests = [each if isinstance(each, Request) else Request(each) for each in requests]
    spec, limits = ServerSpec("a", None, "", **entry or {}), Limits(processes=limit)
    return Snapshot(
        now=100,
        spec=spec,
        facts=facts or Facts(only_reads=True),
        limits=limits,
        requests=requests,
        processes=processes,
        **fields,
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
    "a request starts its process": (row(requests=[A]), [Start(A), Assign(Request(A))]),
    "and no other": (row(requests=[A], startup=BOOT), [Start(A), Assign(Request(A))]),
    "a request joins what runs": (row(process(MINE), requests=[MINE]), [Assign(Request(MINE))]),
    "an outdated one blocks every start": (
        row(process(A, State.STOPPING, outdated=True), requests=[B]),
        [],
    ),
    "a leaving one blocks its own key": (
        row(used(C), process(A, State.STOPPING), requests=[A, B]),
        [Start(B), Assign(Request(B))],
    ),
    "the longest unused makes room": (
        row(
            process(A, last_call_at=99), process(B, last_call_at=98), requests=[C], limit=2,
        ),
        [Drain(1), Start(C), Assign(Request(C)), WakeAt(108)],
    ),
    "one in use does not": (row(used(A), requests=[B], limit=1), [Refuse(Request(B))]),
    "the limit counts this plan's starts": (
        row(requests=[A, B], limit=1),
        [Start(A), Assign(Request(A)), Refuse(Request(B))],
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
    "a quiet drain stops": (row(process(state=State.DRAINING)), [Stop(0)]),
    "a busy drain waits": (
        row(process(state=State.DRAINING, has_work=True, outdated=True), outdated_at=99),
        [WakeAt(129)],
    ),
    "until it is overdue": (
        row(process(state=State.DRAINING, has_work=True, outdated=True), outdated_at=70),
        [Stop(0, overdue_after=30)],
    ),
    "a shutdown shortens it": (
        row(process(ALL, State.DRAINING, has_work=True, outdated=True), outdated_at=95, stop_by=99),
        [Stop(0, overdue_after=4)],
    ),
    "only an order sets it a deadline": (row(process(state=State.DRAINING, has_work=True)), []),
    # A second process for one key.
    "a stalled one gets a second": (
        row(used(has_work=True, stalled=True), requests=[ALL]),
        [Start(ALL), Assign(Request(ALL))],
    ),
    "which stays while the first is stalled": (row(used(stalled=True), used()), [WakeAt(110)]),
    "and then goes despite its clients": (row(used(), used()), [Drain(1)]),
    "or at once if it cannot start": (row(used(), used(state=State.BACKOFF)), [Drain(1)]),
    # A fresh process for the next bridge.
    "a spent one serves other clients": (
        row(process(spent=True), requests=[ALL]),
        [Assign(Request(ALL))],
    ),
    "but no bridge": (row(used(spent=True), requests=[Request(ALL, fresh=True)]), [Drain(0)]),
    "and is not kept where none is kept warm": (row(process(spent=True), entry=LAZY), [Drain(0)]),
    # A process that was started ahead may hold a port.
    "it goes before another starts": (row(process(used=False), requests=[MINE]), [Drain(0)]),
    "and is waited for": (row(process(state=State.STOPPING), requests=[MINE]), []),
    "quasarctl takes it over": (
        row(process(used=False), requests=[SHELL]),
        [TakeOver(0, MINE), Assign(SHELL)],
    ),
    "another launch is tried at once": (
        row(used(state=State.BACKOFF, was_ready=False, relaunch=True, retry_at=160)),
        [Retry(0)],
    ),
    "a private one that only listed goes": (row(used(MINE, pristine=True)), [Drain(0)]),
    "so does one with guessed roots": (row(used(MINE, wrong_roots=True)), [Drain(0)]),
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
    "a subscriber keeps it": (row(used(paused_or_subscribed=True), entry=IDLE), [WakeAt(130)]),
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
