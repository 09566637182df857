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
from quasard.routing.roots import Roots
from quasard.routing.runtime import Stage
from quasard.routing.servers.counters import Counters
from quasard.routing.servers.pool import Pool
from quasard.wire import codes
from quasard.wire.envelope import Fault

IMMINENT_SECONDS = 3  # Calls wait for a restart that is this near.
# A longer request ends a server on the TypeScript SDK, with everyone's calls in it.
FATAL_BYTES = 10 * MIB
_READY = State.READY  # Looking up an enum member is slow enough to matter here.


class Dispatcher:
    """Owns the calls that wait for one server, in their order of arrival."""

    def __init__(self, services: Services, pool: Pool, counters: Counters) -> None:
        self.waiting: dict[Call, None] = {}
        self._runtime = services.runtime
        self._asking = services.asking
        self._pool = pool
        self._count = counters.add_call
        self._waiting_bytes = 0
        self._awaiting_roots: set[Call] = set()

    def place(self, call: Call) -> None:
        pool, runtime, deadline = self._pool, self._runtime, None
        spec, process = pool.wanted.spec, pool.assigned.get(call.client)
        if spec.call_seconds is not None:
            deadline = runtime.later(spec.call_seconds, partial(self._timed_out, call))
        call.routed(spec.name, runtime.now(), self._count, deadline)
        params = call.params
        if call.client.modern and ("requestState" in params or "inputResponses" in params):
            relays = (each.relay for each in pool.processes if each.relay is not None)
            if any(relay.rounds.take_retry(call) for relay in relays):
                return
        ordinary = call.key and call.size <= FATAL_BYTES and not self.waiting
        if ordinary and process and process.state is _READY and not process.pauses.active:
            assert process.relay is not None
            process.relay.send(call)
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
            if call in self.waiting and self._try(call):
                self._dequeue(call)

    def fail_calls_for(self, process: Process) -> None:
        for call in list(self.waiting):
            if self._pool.assigned.get(call.client) is process:
                call.fail(process.outage())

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
            if pool.needs_roots(client) and (not client.modern or asking.can_carry(call)):
                self._awaiting_roots.add(call)
                self._asking.with_roots(client, call, partial(self._roots_came, call))
                return False
            process = pool.join(client, call.fail)
        if process is None:
            return False
        if process.exit and process.retry_at - self._runtime.now() > IMMINENT_SECONDS:
            call.fail(process.outage())
            return True
        relay = process.relay
        if process.state is not _READY or relay is None:
            return False
        if call.size > FATAL_BYTES and not pool.wanted.spec.remote:
            return _send_large(call, process, relay)
        if process.pauses.active:
            return False
        if call.key or call.method != "resources/subscribe":
            relay.send(call)
        else:
            relay.subscriptions.subscribe(call)
        return True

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
        self._runtime.defer(Stage.CALLS, self.retry)

    def _timed_out(self, call: Call) -> None:
        spec, waited = self._pool.wanted.spec, call in self.waiting
        fate = "it was not run" if waited else "the server was told to cancel it"
        text = f"{spec.name} did not answer within callSeconds ({spec.call_seconds}); {fate}"
        call.fail(Fault(codes.TIMED_OUT, text), Outcome.REFUSED if waited else Outcome.UNKNOWN)


def _send_large(call: Call, process: Process, relay: Relay) -> bool:
    """Send a request that may kill the process, once no other client has a call there."""
    if process.pauses.active.keys() - {Pause.LARGE_REQUEST}:
        return False
    if any(other.client is not call.client for other in relay.calls.values()):
        process.make_way()
        return False
    process.way_made()
    relay.send(call)
    return True
