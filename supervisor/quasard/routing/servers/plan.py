"""Decides every start, drain and move of one server's processes. A pure function of a snapshot."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from attrs import frozen

from quasard.config.spec import Limits, ServerSpec
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.lifecycle import LEAVING, State
from quasard.routing.processes.slot import Key
from quasard.routing.servers import keys

# Long enough for an agent that reconnects at each prompt.
LINGER_SECONDS = 10
# A client without a connection never says that it has left.
STATELESS_LINGER_SECONDS = 600


class Startup(Enum):
    """An order to bring the server up, which has not been carried out yet."""

    AS_CONFIGURED = 1
    FORCED = 2  # Start a process even if it would start on demand, and skip any backoff.


@frozen(kw_only=True)
class ProcessSnapshot:
    """What the planner may know about one process."""

    key: Key = keys.EVERYONE
    state: State = State.READY
    outdated: bool = False  # It was started before the last restart, stop or change of the entry.
    used: bool = True
    was_ready: bool = True
    has_clients: bool = False
    has_stateless_clients: bool = False
    has_work: bool = False
    expects_calls: bool = False  # It is paused, or has subscribers.
    started_at: float = 0
    last_call_at: float = 0
    vacated_at: float = 0
    retry_at: float = math.inf
    drained_at: float = math.inf


@frozen(kw_only=True)
class Snapshot:
    """What the planner may know about one server."""

    now: float
    spec: ServerSpec
    facts: Facts
    limits: Limits
    processes: Sequence[ProcessSnapshot] = ()  # Among equal keys, the preferred one comes first.
    requests: Sequence[Key] = ()  # The keys of the clients that need a process now.
    # For each client to check: its process's key and its own. None while its roots are unknown.
    assignments: Sequence[tuple[Key, Key | None]] = ()
    startup: Startup | None = None
    likely_key: Key = keys.EVERYONE
    has_catalog: bool = True
    stop_by: float = math.inf  # When the daemon's own shutdown ends every drain.


class Start(NamedTuple):
    """Spawn a process. Unless it is `wanted`, it is stopped again once it has listed."""

    key: Key
    wanted: bool = True


class Assign(NamedTuple):
    """Give the clients that requested `key` its process."""

    key: Key


class Refuse(NamedTuple):
    """Tell the clients that requested `key` that there is no room for its process."""

    key: Key


class Unassign(NamedTuple):
    """Take the client of the assignment with this index off its process."""

    assignment: int


class Retry(NamedTuple):
    """End the backoff of the process with this index."""

    process: int
    reset_backoff: bool = False


class Drain(NamedTuple):
    """Give the process no more calls."""

    process: int


class Stop(NamedTuple):
    """End a drain. `overdue_after` is its length, if it has run out with work still open."""

    process: int
    overdue_after: float | None = None


class WakeAt(NamedTuple):
    """Plan again at this time."""

    time: float


Action = Start | Assign | Refuse | Unassign | Retry | Drain | Stop | WakeAt


def plan(pool: Snapshot) -> list[Action]:
    """The caller plans again after carrying out any action other than `WakeAt`."""
    actions: list[Action] = [
        Unassign(index)
        for index, (current, wanted) in enumerate(pool.assignments)
        if wanted is None or wanted.lookup != current.lookup
    ]
    live = {index: p for index, p in enumerate(pool.processes) if p.state not in LEAVING}
    due: list[tuple[float, Action]] = []
    for index, process in enumerate(pool.processes):
        if process.state is State.DRAINING:
            due.append(_end_of_drain(pool, index, process))
        elif index in live and (at := _drain_time(pool, process, list(live.values()))) <= pool.now:
            actions.append(Drain(index))
            del live[index]
        elif index in live:
            due.append((at, Drain(index)))
            forced = pool.startup is Startup.FORCED
            if process.state is State.BACKOFF:
                due.append((pool.now if forced else process.retry_at, Retry(index, forced)))
    actions += [action for at, action in due if at <= pool.now]
    # An outdated process must be gone first, or two copies could fight over a port or a lock.
    if not any(process.outdated for process in pool.processes):
        actions += _starts(pool, live)
    wake_at = min((at for at, _ in due if at > pool.now), default=math.inf)
    return actions if wake_at == math.inf else [*actions, WakeAt(wake_at)]


def _end_of_drain(pool: Snapshot, index: int, process: ProcessSnapshot) -> tuple[float, Action]:
    if not process.has_work:
        return pool.now, Stop(index)
    deadline = min(process.drained_at + pool.limits.drain_seconds, pool.stop_by)
    return deadline, Stop(index, round(deadline - process.drained_at, 2))


def _drain_time(pool: Snapshot, process: ProcessSnapshot, live: list[ProcessSnapshot]) -> float:
    """When the process is no longer worth its memory, if nothing changes until then."""
    spec, key = pool.spec, process.key
    surplus = next(other for other in live if other.key.lookup == key.lookup) is not process
    if process.outdated or surplus or _has_wrong_era(process, pool.facts):
        return pool.now
    busy = process.has_work or any(wanted.lookup == key.lookup for wanted in pool.requests)
    idle_at = math.inf
    if spec.idle_seconds is not None and process.state is State.READY:
        # The end of an ordinary call causes no plan, so a busy process is looked at again later.
        idle_since = pool.now if busy or process.expects_calls else process.last_call_at
        idle_at = idle_since + spec.idle_seconds
    if busy or process.has_clients:
        return idle_at
    return min(idle_at, _unused_until(pool, process, live))


def _unused_until(pool: Snapshot, process: ProcessSnapshot, live: list[ProcessSnapshot]) -> float:
    private = process.key.client is not None
    if pool.spec.lazy and process.state is State.BACKOFF and process.was_ready:
        return pool.now
    if not process.used:
        # It was started for its catalog, or before anyone knew how the clients would split.
        replaced = any(other.used and other.state is State.READY for other in live)
        listed = process.state is State.READY and not _keeps_warm(pool)
        return pool.now if replaced or listed else math.inf
    if private and not process.has_stateless_clients:
        return pool.now
    since = max(process.vacated_at, process.last_call_at)
    if not private and _is_common(pool):
        if len(live) == 1:
            return math.inf
        since = max(since, sorted(other.started_at for other in live)[1])
    return since + (STATELESS_LINGER_SECONDS if process.has_stateless_clients else LINGER_SECONDS)


def _starts(pool: Snapshot, live: dict[int, ProcessSnapshot]) -> list[Action]:
    actions: list[Action] = []
    running = {process.key.lookup for process in live.values()}
    present = {process.key.lookup for process in pool.processes}
    requested = {key.lookup for key in pool.requests}
    unused = [
        index
        for index, process in sorted(live.items(), key=lambda item: -item[1].last_call_at)
        if not (process.has_clients or process.has_work or process.key.lookup in requested)
    ]
    room = pool.limits.processes - len(live)
    for key in pool.requests:
        if key.lookup in running:
            actions.append(Assign(key))
        elif key.lookup in present:
            continue  # Its last process is still leaving. The client requests it again afterwards.
        elif room > 0 or unused:
            actions += [*([] if room > 0 else [Drain(unused.pop())]), Start(key), Assign(key)]
            running.add(key.lookup)
            room -= 1
        else:
            actions.append(Refuse(key))
    forced = pool.startup is Startup.FORCED
    wanted = pool.startup is not None and (forced or _keeps_warm(pool) or not pool.has_catalog)
    if wanted and not running and not pool.spec.needs_agent:
        actions.append(Start(pool.likely_key, wanted=forced and pool.spec.lazy))
    return actions


def _has_wrong_era(process: ProcessSnapshot, facts: Facts) -> bool:
    if process.key.era == "legacy":
        return facts.speaks_legacy is False
    return process.key.era == "modern" and not facts.speaks_modern


def _keeps_warm(pool: Snapshot) -> bool:
    """Whether one process runs even while no client is there."""
    return not pool.spec.lazy and _is_common(pool)


def _is_common(pool: Snapshot) -> bool:
    # A modern process is shared even if a legacy one has asked a question: its own name their call.
    modern = keys.scope_of(pool.spec) == "auto" and pool.likely_key.era == "modern"
    return modern or keys.effective_scope(pool.spec, pool.facts) == "shared"
