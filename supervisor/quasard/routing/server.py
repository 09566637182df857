"""One entry of the file: its processes, the orders that it gets, and the calls that wait."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from quasard.config.spec import ServerSpec, Unusable
from quasard.routing import reaper
from quasard.routing.catalog import Catalog
from quasard.routing.instance import FATAL_BYTES, Instance
from quasard.routing.keys import Key, Roots
from quasard.routing.memory import Memory
from quasard.routing.seating import Seating
from quasard.routing.subscriptions import Watches
from quasard.routing.tally import Tally
from quasard.wire import codes
from quasard.wire.description import ServerDescription
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.router import Router
    from quasard.routing.session import Session

IMMINENT_SECONDS = 3  # Calls wait for a restart that is this near.
_MAKE_WAY_SECONDS = 2


class Server:
    def __init__(self, router: Router, spec: ServerSpec) -> None:
        self.router = router
        self.name = spec.name
        self.spec = spec
        self.memory = router.world.recall(spec)
        self.seating = Seating(self)
        self.catalog = Catalog(self)
        self.watches = Watches(self)
        self.tally = Tally()
        self.instances: dict[Key, Instance] = {}
        self.leaving: dict[Instance, bool] = {}  # True where no other process may start meanwhile.
        self.waiting: dict[Call, None] = {}
        self.refusal: Fault | None = None  # Set while it is not to run at all.
        self.problem: Unusable | None = None  # An invalid entry, whose last good spec still runs.
        self.last_exit: str | None = None
        self._waiting_bytes = 0
        self._asking_roots: set[Call] = set()
        self._returning: list[Session] | None = None  # Set until a start has been carried out.
        self._forced = False
        self._advancing = self._again = False

    @property
    def processes(self) -> list[Instance]:
        return [*self.instances.values(), *self.leaving]

    @property
    def draining(self) -> bool:
        return any(self.leaving.values())

    # Orders.

    def update(self, spec: ServerSpec) -> None:
        changed = spec.fingerprint != self.spec.fingerprint
        self.spec, self.problem = spec, None
        if changed:
            self.replace_memory(self.router.world.recall(spec))
        else:
            for instance in self.instances.values():
                instance.spec = spec
                instance.alarms.cancel("idle")
        self.catalog_changed()
        if changed and self.refusal is None:
            self.restart()
        elif self.refusal is None:
            self.start()

    def replace_memory(self, memory: Memory) -> None:
        self.catalog.fall_back_on(self.memory)
        self.memory = memory

    def start(self, *, forced: bool = False) -> None:
        """Let it run. `forced` starts a process even for a server that would start on demand."""
        self.refusal = None
        self._forced |= forced
        if self._returning is None:
            self._returning = []
        self.catalog_changed()
        self.advance()

    def restart(self, *, forced: bool = False) -> None:
        shared = [i for i in self.instances.values() if i.key.client is None]
        returning = [session for instance in shared for session in instance.users]
        self._retire_all(self.router.limits.drain_seconds)
        self._returning = [*(self._returning or ()), *returning]
        self.start(forced=forced)

    def stop(self, refusal: Fault, drain_seconds: float) -> None:
        self.refusal, self._returning, self._forced = refusal, None, False
        self._retire_all(drain_seconds)
        self.catalog_changed()
        self.advance()

    def _retire_all(self, drain_seconds: float) -> None:
        for instance in self.processes:
            self.retire(instance, drain_seconds, blocking=True)

    def retire(self, instance: Instance, drain_seconds: float, *, blocking: bool = False) -> None:
        """Let its calls finish, then stop it."""

        def overdue() -> None:
            instance.fail_calls(f"was stopped after a drain of {drain_seconds:g} s")
            instance.stop()

        if self.instances.get(instance.key.seat) is instance:
            del self.instances[instance.key.seat]
        self.leaving[instance] = blocking
        instance.retiring, instance.open = True, False
        for session in instance.users:  # They stay its users, to hear from it until it has gone.
            if session.seats.get(self) is instance:
                del session.seats[self]
        if instance.has_work:
            instance.alarms.set(f"drain {drain_seconds}", drain_seconds, overdue)
        else:
            instance.stop()
        self.catalog_changed()

    # Calls.

    def place(self, call: Call) -> None:
        session = call.session
        call.server, call.started = self, session.now()
        if self.spec.call_seconds is not None:
            call.timer = self.router.world.later(self.spec.call_seconds, partial(self._late, call))
        instance = session.seats.get(self)
        special = call.size > FATAL_BYTES or call.runner or (session.modern and _is_retry(call))
        if instance is not None and instance.open and not (special or self.waiting):
            instance.send(call)
            return
        for instance in self.processes:
            if instance.rounds.theirs and _is_retry(call) and instance.rounds.claims(call):
                instance.send(call)
                return
        limit = self.router.limits.queue_bytes
        if self._waiting_bytes > limit:
            text = f"too much is waiting for {self.name} (limits.queueBytes is {limit})"
            call.fail(Fault(codes.OVER_LIMIT, f"{text}; the call was not run"))
            return
        self._enqueue(call)
        self._try(call)
        if len(self.instances) > 1 or self.leaving:
            reaper.tidy(self)

    def requeue(self, calls: list[Call]) -> None:
        later, self.waiting, self._waiting_bytes = self.waiting, {}, 0
        for call in (*calls, *later):
            self._enqueue(call)

    def _enqueue(self, call: Call) -> None:
        self.waiting[call] = None
        self._waiting_bytes += call.size

    def dequeue(self, call: Call) -> None:
        if call in self.waiting:
            del self.waiting[call]
            self._waiting_bytes -= call.size
        self._asking_roots.discard(call)

    def _late(self, call: Call) -> None:
        fate = "the server was told to cancel it" if call.instance else "it was not run"
        text = f"{self.name} did not answer within callSeconds ({self.spec.call_seconds}); {fate}"
        call.fail(Fault(codes.TIMED_OUT, text))

    def _try(self, call: Call) -> None:
        """Send a waiting call, fail it, or leave it waiting."""
        try:
            instance = self._process_for(call)
        except Fault as fault:
            call.fail(fault)
            return
        if instance is not None:
            self.dequeue(call)
            if call.runner is None:
                instance.send(call)
            else:
                call.runner(call, instance)

    def _process_for(self, call: Call) -> Instance | None:
        session = call.session
        if self.refusal is not None:
            raise self.refusal.copy()
        if call in self._asking_roots:
            return None
        instance = session.seats.get(self)
        if instance is None:
            key = self.seating.key_for(session, without_roots=not session.roots.can_ask(call))
            if key is None:
                self._asking_roots.add(call)
                session.roots.then(partial(self._roots_came, call), call)
                return None
            instance = self.seating.seat(session, key)
        if instance is None:
            return None
        if instance.ending and instance.retry_at - session.now() > IMMINENT_SECONDS:
            raise self.outage(instance)
        if call.size > FATAL_BYTES and not self.spec.remote:
            return instance if self._clear_for_huge(instance, session) else None
        return instance if instance.open else None

    def _clear_for_huge(self, instance: Instance, session: Session) -> bool:
        if not instance.up or instance.holds - {"make way"}:
            return False
        if all(call.session is session for call in instance.calls.values()):
            instance.alarms.cancel("huge waits")
            instance.hold("make way", 0)
            return True
        # Under steady calls it would wait for ever, so the others pause for it now and then.
        if "huge waits" not in instance.alarms:
            instance.hold("make way", _MAKE_WAY_SECONDS)
            instance.alarms.set("huge waits", 5 * _MAKE_WAY_SECONDS, self.advance)
        return False

    def _roots_came(self, call: Call, _: Roots) -> None:
        self._asking_roots.discard(call)
        if call in self.waiting:
            self._try(call)

    def outage(self, instance: Instance) -> Fault:
        return Fault(
            codes.UNAVAILABLE, f"{self.name} is not running: {self.backoff_text(instance)}"
        )

    def backoff_text(self, instance: Instance) -> str:
        assert instance.ending is not None
        if instance.ending.needs_user:
            return instance.ending.reason
        wait = max(0.0, instance.retry_at - self.router.world.now())
        return f"{instance.ending.reason}; next try in {wait:.{int(wait < 10)}f} s"

    def advance(self) -> None:
        """Do all that the last event has made possible. Safe to call at any time."""
        self._again = True
        if self._advancing:
            return
        self._advancing = True
        try:
            while self._again:
                self._again = False
                if self._returning is not None and not self.draining:
                    self._begin()
                for call in list(self.waiting):
                    if call in self.waiting:
                        self._try(call)
                self.catalog.check_waits()
                reaper.tidy(self)
        finally:
            self._advancing = False
        self.router.world.changed()

    def _begin(self) -> None:
        returning, forced = self._returning or [], self._forced
        self._returning, self._forced = None, False
        for session in returning if not self.spec.lazy else ():
            key = None if session.closed else self.seating.key_for(session)
            if key is not None and key.client is None and self.seating.has_room(key):
                self.seating.seat(session, key)
        wanted = forced or reaper.keeps_warm(self) or not self.memory.catalogs
        if wanted and not self.instances and not self.spec.needs_agent:
            key = self.seating.likeliest_key()
            self.instances[key] = instance = Instance(self, key)
            instance.used = forced and self.spec.lazy
        self.watches.restore()

    def forget(self, session: Session) -> None:
        self.seating.unseat(session)
        for instance in self.processes:
            instance.users.discard(session)
            instance.forget(session)
        reaper.tidy(self)

    # What its processes report.

    def settle(self) -> None:
        """After processes or seats have changed."""
        self.watches.restore()
        self.advance()

    def instance_ready(self, instance: Instance, offer: ServerDescription) -> None:
        instance.memory.store(instance.key, offer)
        self.router.world.remember(instance.spec, instance.memory)
        self.catalog_changed()
        self.settle()

    def instance_lost(self, instance: Instance, was_ready: bool) -> None:
        assert instance.ending is not None
        self.last_exit = instance.ending.reason
        facts = instance.facts
        untried = instance.key.era == "legacy" and facts.speaks_legacy is None
        if untried and instance.ending.by_itself:
            facts.speaks_legacy = False  # Its clients are served by translation instead.
        if instance.retiring or (instance.key.era == "legacy" and facts.speaks_legacy is False):
            self.retire(instance, 0, blocking=self.leaving.get(instance, False))
        elif self.spec.lazy and was_ready and not (instance.users or self.waiting):
            self.retire(instance, 0)
        else:
            self.tally.restarts += 1
            for call in list(self.waiting) if not was_ready else ():
                if call.session.seats.get(self) is instance:
                    call.fail(self.outage(instance))
        self.router.world.remember(instance.spec, instance.memory)
        self.catalog_changed()
        self.advance()

    def instance_gone(self, instance: Instance) -> None:
        del self.leaving[instance]
        self.settle()
        self.router.server_quiet(self)

    def catalog_changed(self) -> None:
        self.router.announcer.note(self)


def _is_retry(call: Call) -> bool:
    return "requestState" in call.params or "inputResponses" in call.params
