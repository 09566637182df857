"""Sends each call for one server to its client's process, or keeps it waiting for that process."""

from functools import partial
from typing import Any

from quasard.config.spec import MIB
from quasard.routing import asking
from quasard.routing.call import Call, Outcome
from quasard.routing.processes.lifecycle import State
from quasard.routing.processes.pauses import Pause
from quasard.routing.processes.process import Process
from quasard.routing.processes.relay import Relay, Services
from quasard.routing.processes.stalls import STALL_SECONDS
from quasard.routing.roots import Roots
from quasard.routing.runtime import Stage
from quasard.routing.servers.counters import Counters
from quasard.routing.servers.lost_state import LostState
from quasard.routing.servers.pool import Pool
from quasard.routing.servers.snapshots import relaunch_key
from quasard.wire import codes
from quasard.wire.description import TOOLS
from quasard.wire.envelope import Fault

IMMINENT_SECONDS = 3  # Calls wait for a restart that is this near.
ROOTS_FRESH_SECONDS = 3
# A longer request ends a server on the TypeScript SDK, with everyone's calls in it.
FATAL_BYTES = 10 * MIB
_READY = State.READY  # Looking up an enum member is slow enough to matter here.


class Dispatcher:
    """Owns the calls that wait for one server, in their order of arrival."""

    def __init__(self, services: Services, pool: Pool, counters: Counters, lost: LostState) -> None:
        self.waiting: dict[Call, None] = {}
        self._runtime = services.runtime
        self._asking = services.asking
        self._pool = pool
        self._count = counters.add_call
        self._lost = lost
        self._waiting_bytes = 0
        self._awaiting_roots: set[Call] = set()

    def place(self, call: Call) -> None:
        pool, runtime, client, deadline = self._pool, self._runtime, call.client, None
        spec, process, now = pool.wanted.spec, pool.assigned.get(client), runtime.now()
        if spec.call_seconds is not None:
            deadline = runtime.later(spec.call_seconds, partial(self._timed_out, call))
        call.routed(spec.name, now, self._count, deadline)
        if client.modern and self._takes_modern(call):
            return
        if process is not None and process.state is _READY and not process.pauses.active:
            relay = process.relay
            assert relay is not None
            if process.slot.key.client is None:
                plain = now - relay.replied_at < STALL_SECONDS and not relay.lists.stale
            else:
                plain = relay.usage.written or not relay.usage.may_write(call)
            if plain and call.key and call.size <= FATAL_BYTES and not self.waiting:
                relay.send(call)
                return
        limit = runtime.limits.queue_bytes
        if self._waiting_bytes > limit:
            text = f"too much is waiting for {spec.name} (limits.queueBytes is {limit})"
            call.fail(Fault(codes.OVER_LIMIT, f"{text}; the call was not run"))
        elif not self._try(call):
            self._enqueue(call)

    def requeue(self, calls: list[Call]) -> None:
        later, self.waiting, self._waiting_bytes = self.waiting, {}, 0
        for call in (*calls, *later):
            self._enqueue(call)

    def retry(self) -> None:
        for call in list(self.waiting):
            self._retry_one(call)

    def fail_calls_for(self, process: Process) -> None:
        for call in list(self.waiting):
            if self._pool.assigned.get(call.client) is process:
                call.fail(self._pool.outage(process))

    def _retry_one(self, call: Call) -> None:
        if call in self.waiting and self._try(call):
            self._dequeue(call)

    def _takes_modern(self, call: Call) -> bool:
        """Deal with a retry, or with a call whose client has to be asked for its roots again."""
        pool, client, params = self._pool, call.client, call.params
        if "requestState" in params or "inputResponses" in params:
            relays = (each.relay for each in pool.processes if each.relay is not None)
            return any(relay.rounds.take_retry(call) for relay in relays)
        # A modern client never says that its roots have changed.
        stale = pool.wanted.uses_roots(client) and client.roots_cache.age > ROOTS_FRESH_SECONDS
        if stale and asking.can_carry(call) and pool.wanted.refusal is None:
            self._enqueue(call)
            self._ask_roots(call)
            return True
        return False

    def _try(self, call: Call) -> bool:
        """Send the call or fail it. False if it has to wait."""
        pool, client = self._pool, call.client
        process = pool.assigned.get(client)
        if pool.wanted.refusal is not None:
            call.fail(pool.wanted.refusal)
            return True
        if call in self._awaiting_roots:
            return False
        if process is None:
            if pool.wanted.needs_roots(client) and (not client.modern or asking.can_carry(call)):
                self._ask_roots(call)
                return False
            process = pool.join(client, call.fail, to_call=True)
        if process is None:
            return False
        far_off = process.exit and process.retry_at - self._runtime.now() > IMMINENT_SECONDS
        if far_off and (process.was_ready or not relaunch_key(pool.wanted, process)):
            call.fail(pool.outage(process))
            return True
        relay = process.relay
        if process.state is not _READY or relay is None:
            return False
        if not (process.slot.private or self._may_share(call, relay)):
            return False
        large = call.size > FATAL_BYTES and not pool.wanted.spec.remote
        if not (_may_send_large(call, process, relay) if large else not process.pauses.active):
            return False
        if process.slot.private and not relay.usage.written and relay.usage.may_write(call):
            if self._lost.refuse(call):
                return True
            relay.usage.note_write()
        if call.key or call.method != "resources/subscribe":
            relay.send(call)
        else:
            relay.subscriptions.subscribe(call)
        return True

    def _may_share(self, call: Call, relay: Relay) -> bool:
        """Whether `call` may go to its shared process now. Only `auto` has a choice."""
        pool, spec = self._pool, self._pool.wanted.spec
        if spec.scope != "auto":
            return True
        if TOOLS in relay.lists.stale and spec.known is None and relay.usage.may_write(call):
            return False  # The tool is new, and may be the one that makes the server private.
        if spec.remote or self._runtime.now() - relay.replied_at < STALL_SECONDS:
            return True
        delayed = relay.stalls.would_delay(call)
        if delayed and pool.may_add_copy:
            pool.move_on(call.client)
            return False
        return delayed is not None

    def _ask_roots(self, call: Call) -> None:
        self._awaiting_roots.add(call)
        self._asking.ask_roots(call.client, call, partial(self._roots_came, call))

    def _enqueue(self, call: Call) -> None:
        call.hold(self._dequeue)
        self.waiting[call] = None
        self._waiting_bytes += call.size

    def _dequeue(self, call: Call, _: Any = None) -> None:
        self._awaiting_roots.discard(call)
        if call in self.waiting:
            del self.waiting[call]
            self._waiting_bytes -= call.size

    def _roots_came(self, call: Call, _: Roots) -> None:
        self._awaiting_roots.discard(call)
        self._runtime.defer(Stage.CALLS, partial(self._retry_one, call))

    def _timed_out(self, call: Call) -> None:
        spec, waited = self._pool.wanted.spec, call in self.waiting
        fate = "it was not run" if waited else "the server was told to cancel it"
        text = f"{spec.name} did not answer within callSeconds ({spec.call_seconds}); {fate}"
        call.fail(Fault(codes.TIMED_OUT, text), Outcome.REFUSED if waited else Outcome.UNKNOWN)


def _may_send_large(call: Call, process: Process, relay: Relay) -> bool:
    """A request that may kill the process waits until no other client has a call there."""
    if process.pauses.active.keys() - {Pause.LARGE_REQUEST}:
        return False
    if any(other.client is not call.client for other in relay.calls.values()):
        process.pause_for_large_request()
        return False
    process.large_request_sent()
    return True
