"""Decides every start, drain and move of one server's processes. A pure function of a snapshot."""

import math
from collections.abc import Sequence
from enum import Enum
from heapq import nsmallest
from typing import NamedTuple

from attrs import frozen

from quasard.config.spec import Limits, ServerSpec
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.lifecycle import LEAVING, State
from quasard.routing.processes.slot import Key
from quasard.routing.servers import keys

# How long a process that nobody uses, or that was started only to list, is kept for a call.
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
    evictable: bool = False  # All its clients may have left without a word.
    has_work: bool = False
    paused_or_subscribed: bool = False
    pristine: bool = False  # It has never been sent a call.
    wrong_roots: bool = False  # It was told no roots, and a new process would be told its client's.
    spent: bool = False  # No further bridge is to be given it.
    stalled: bool = False
    relaunch: bool = False  # It would now be started with another client's folder and variables.
    started_at: float = 0
    last_call_at: float = 0
    vacated_at: float = 0
    retry_at: float = math.inf


class Request(NamedTuple):
    """Some clients need a process for `key` now."""

    key: Key
    fresh: bool = False  # A bridge asks, so a spent process will not do.
    takes_over: bool = False  # A process that was started ahead in the same place will do.
    to_call: bool = True  # False if they only need its catalog.


@frozen(kw_only=True)
class Snapshot:
    """What the planner may know about one server."""

    now: float
    spec: ServerSpec
    facts: Facts
    limits: Limits
    processes: Sequence[ProcessSnapshot] = ()  # Among equal keys, the preferred one comes first.
    requests: Sequence[Request] = ()
    # For each client to check: its process's key, and its own. That is None if its roots are not
    # known, or if it would have to wait behind another client's call.
    assignments: Sequence[tuple[Key, Key | None]] = ()
    startup: Startup | None = None
    likely_key: Key = keys.EVERYONE
    has_catalog: bool = True
    outdated_at: float = 0  # When the last restart, stop or change of the entry came.
    stop_by: float = math.inf  # When the daemon's own shutdown ends every drain.


class Start(NamedTuple):
    """Spawn a process. Unless it counts as `used`, it may be stopped once it has listed."""

    key: Key
    used: bool = True
    to_call: bool = True


class Assign(NamedTuple):
    """Give the clients that made the request their process."""

    request: Request


class TakeOver(NamedTuple):
    """Make the process with this index the private one for `key`."""

    process: int
    key: Key


class Refuse(NamedTuple):
    """Tell the clients that made the request that there is no room for their process."""

    request: Request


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


Action = Start | Assign | TakeOver | Refuse | Unassign | Retry | Drain | Stop | WakeAt


class _Live:
    """Owns the processes that one plan has not drained so far, indexed for its rules."""

    def __init__(self, processes: Sequence[ProcessSnapshot]) -> None:
        self.all = {index: p for index, p in enumerate(processes) if p.state not in LEAVING}
        self.by_key: dict[Key, list[ProcessSnapshot]] = {}
        for process in self.all.values():
            self.by_key.setdefault(process.key.lookup, []).append(process)
        self.serving = any(p.used and p.state is State.READY for p in self.all.values())
        # When the server came to have more than one process.
        self.several_since = max(nsmallest(2, (p.started_at for p in self.all.values())), default=0)

    def remove(self, index: int) -> None:
        process = self.all.pop(index)
        same_key = self.by_key[process.key.lookup]
        same_key[:] = [each for each in same_key if each is not process]


def plan(server: Snapshot) -> list[Action]:
    """The caller plans again after carrying out any action other than `WakeAt`."""
    actions: list[Action] = [
        Unassign(index)
        for index, (current, wanted) in enumerate(server.assignments)
        if wanted is None or wanted.lookup != current.lookup
    ]
    live, fresh = (
        _Live(server.processes),
        dict.fromkeys((r.key.lookup for r in server.requests), False),
    )
    fresh.update((request.key.lookup, True) for request in server.requests if request.fresh)
    due: list[tuple[float, Action]] = []
    for index, process in enumerate(server.processes):
        if process.state is State.DRAINING:
            due.append(_end_of_drain(server, index, process))
        elif index in live.all:
            at = _drain_time(server, process, live, fresh.get(process.key.lookup))
            due.append((at, Drain(index)))
            if at <= server.now:
                live.remove(index)
            elif process.state is State.BACKOFF:
                forced = server.startup is Startup.FORCED
                at_once = forced or (process.relaunch and not process.was_ready)
                due.append((server.now if at_once else process.retry_at, Retry(index, forced)))
    actions += [action for at, action in due if at <= server.now]
    # An outdated process must be gone first, or two copies could fight over a port or a lock.
    if (server.requests or server.startup) and not any(p.outdated for p in server.processes):
        actions += _starts(server, live.all)
    wake_at = min((at for at, _ in due if at > server.now), default=math.inf)
    return actions if wake_at == math.inf else [*actions, WakeAt(wake_at)]


def _end_of_drain(server: Snapshot, index: int, process: ProcessSnapshot) -> tuple[float, Action]:
    if not process.has_work:
        return server.now, Stop(index)
    if not process.outdated:  # Nobody waits for it to go, so its calls take the time they need.
        return math.inf, Stop(index)
    deadline = min(server.outdated_at + server.limits.drain_seconds, server.stop_by)
    return deadline, Stop(index, round(deadline - server.outdated_at, 2))


def _drain_time(
    server: Snapshot, process: ProcessSnapshot, live: _Live, fresh: bool | None
) -> float:
    """When the process is no longer worth its memory, if nothing changes until then.

    `fresh` is None unless its key is requested, and True if a bridge requests it.
    """
    ready, first = process.state is State.READY, live.by_key[process.key.lookup][0]
    if process.outdated or (process.spent and fresh) or (process.wrong_roots and ready):
        return server.now
    if first is not process and process.state is State.BACKOFF:
        return server.now
    # The end of an ordinary call causes no plan, so a busy process is looked at again later.
    busy = process.has_work or fresh is not None
    idle_since = server.now if busy or process.paused_or_subscribed else process.last_call_at
    at = math.inf
    if ready and server.spec.idle_seconds is not None:
        at = idle_since + server.spec.idle_seconds
    only_listed = process.pristine and process.key.client is not None
    if ready and (only_listed or first is not process):
        at = min(at, (server.now if first.stalled else idle_since) + LINGER_SECONDS)
    return at if busy or process.has_clients else min(at, _unused_until(server, process, live))


def _unused_until(server: Snapshot, process: ProcessSnapshot, live: _Live) -> float:
    private, warm = process.key.client is not None, _keeps_warm(server)
    if process.state is State.BACKOFF and process.was_ready and not warm:
        return server.now
    if not process.used:
        # It was started for its catalog, or before anyone knew how the clients would split.
        needless = live.serving or (process.state is State.READY and not warm)
        return server.now if needless else math.inf
    if private and not process.has_stateless_clients:
        return server.now
    since = max(process.vacated_at, process.last_call_at)
    shared = not private and keys.effective_scope(server.spec, server.facts) == "shared"
    if shared and (warm or not process.spent):
        if len(live.all) == 1:
            return math.inf
        since = max(since, live.several_since)
    elif not private and server.spec.scope == "auto":
        return server.now  # No bridge will be given it again.
    return since + (STATELESS_LINGER_SECONDS if process.has_stateless_clients else LINGER_SECONDS)


def _starts(server: Snapshot, live: dict[int, ProcessSnapshot]) -> list[Action]:
    actions: list[Action] = []
    running = {process.key.lookup for process in live.values() if not process.stalled}
    requested = {request.key.lookup for request in server.requests}
    idle = [
        index
        for index, p in sorted(live.items(), key=lambda item: -item[1].last_call_at)
        if not (p.has_work or p.key.lookup in requested) and (p.evictable or not p.has_clients)
    ]
    idle.sort(key=lambda index: not live[index].has_clients)
    room = server.limits.processes - len(live)
    for request in server.requests:
        key = request.key
        ahead = [index for index in idle if not live[index].used]
        if key.lookup in running:
            actions.append(Assign(request))
        elif ahead and request.takes_over and live[ahead[0]].key.place == key.place:
            return [*actions, TakeOver(ahead[0], key), Assign(request)]
        elif ahead:
            return [*actions, *map(Drain, ahead)]
        elif _must_wait(server, key, live):
            continue  # The client requests its process again when the other has gone.
        elif room > 0 or idle:
            actions += [
                *([] if room > 0 else [Drain(idle.pop())]),
                Start(key, True, request.to_call),
                Assign(request),
            ]
            running.add(key.lookup)
            room -= 1
        else:
            actions.append(Refuse(request))
    forced = server.startup is Startup.FORCED
    lists_ahead = server.spec.starts_ahead and not server.has_catalog
    wanted = server.startup is not None and (forced or _keeps_warm(server) or lists_ahead)
    if wanted and not (live or server.requests or server.spec.needs_agent):
        actions.append(Start(server.likely_key, used=forced and server.spec.lazy))
    return actions


def _must_wait(server: Snapshot, key: Key, live: dict[int, ProcessSnapshot]) -> bool:
    """A process on its way out may hold a port or a lock, unless another runs beside it already."""
    alone = not any(process.state is State.READY for process in live.values())
    return any(
        not process.has_work and (alone or process.key.lookup == key.lookup)
        for index, process in enumerate(server.processes)
        if index not in live
    )


def _keeps_warm(server: Snapshot) -> bool:
    """Whether one process runs even while no client is there."""
    spec = server.spec
    always_private = server.facts.asks_questions or (spec.known is not None and spec.known.stateful)
    common = spec.scope == "shared" or (spec.scope == "auto" and not always_private)
    return common and spec.starts_ahead and not spec.lazy
