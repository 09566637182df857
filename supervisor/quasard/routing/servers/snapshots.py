"""Reads a pool into the frozen snapshot that the planner decides from."""

from quasard.routing.processes.process import Process
from quasard.routing.processes.slot import Key
from quasard.routing.runtime import Runtime
from quasard.routing.servers.plan import ProcessSnapshot, Request, Snapshot, Startup
from quasard.routing.servers.wanted import Wanted


def of_pool(
    runtime: Runtime,
    wanted: Wanted,
    processes: list[Process],
    requests: list[Request],
    assignments: list[tuple[Key, Key | None]],
    startup: Startup | None,
) -> Snapshot:
    return Snapshot(
        now=runtime.now(),
        spec=wanted.spec,
        facts=wanted.learned.facts,
        limits=runtime.limits,
        processes=[_of_process(wanted, process) for process in processes],
        requests=requests,
        assignments=assignments,
        startup=startup,
        likely_key=wanted.likely_key(),
        has_catalog=bool(wanted.learned.catalogs),
        outdated_at=wanted.since,
        stop_by=wanted.stop_by,
    )


def relaunch_key(wanted: Wanted, process: Process) -> Key | None:
    """The key to start a lost process with, if no present client would start it as it was.

    It may have been started ahead, or for a client whose folder has gone since.
    """
    slot = process.slot
    if process.exit is None or slot.private:
        return None
    own = (wanted.shared_key(client) for client in slot.clients)
    equal = [key for key in own if key == slot.key]
    return None if any(key.launch == slot.key.launch for key in equal) else next(iter(equal), None)


def _of_process(wanted: Wanted, process: Process) -> ProcessSnapshot:
    slot, relay, pristine = process.slot, process.relay, process.pristine
    guessed = relay is not None and relay.roots.guessed and slot.facts.asks_roots_at_start
    return ProcessSnapshot(
        key=slot.key,
        state=process.state,
        outdated=slot.generation != wanted.generation,
        used=slot.used,
        was_ready=process.was_ready,
        has_clients=bool(slot.clients) or slot.watched,
        has_stateless_clients=slot.has_stateless_clients,
        evictable=slot.private and all(client.origin.may_vanish for client in slot.clients),
        has_work=relay is not None and relay.has_work,
        paused_or_subscribed=bool(process.pauses.active or (relay and relay.subscriptions.uris)),
        pristine=pristine,
        wrong_roots=pristine and guessed and not slot.for_roots,
        spent=slot.spent,
        stalled=process.stalled,
        relaunch=relaunch_key(wanted, process) is not None,
        started_at=slot.started_at,
        last_call_at=relay.last_call_at if relay else slot.started_at,
        vacated_at=slot.vacated_at,
        retry_at=process.retry_at,
    )
