"""One server's processes, and which client uses which. It carries out what `plan` decides."""

import math
from collections.abc import Callable
from functools import partial

from attrs import evolve, frozen

from quasard.config.spec import ServerSpec
from quasard.routing.client import Change, Client
from quasard.routing.ports import Timer
from quasard.routing.processes.process import Launcher, Process
from quasard.routing.processes.relay import Services
from quasard.routing.processes.reports import ProcessReport
from quasard.routing.processes.slot import Key, Slot
from quasard.routing.roots import NO_ROOTS
from quasard.routing.runtime import Action, Stage
from quasard.routing.servers import keys, plan
from quasard.routing.servers.learned import Learned
from quasard.wire import codes
from quasard.wire.envelope import Fault

OnRefused = Callable[[Fault], None]


@frozen
class Wanted:
    """What a server is to run. A process of an earlier generation is outdated."""

    spec: ServerSpec
    learned: Learned
    previous: Learned | None = None  # From before the entry changed, until a new process lists.
    generation: int = 0
    refusal: Fault | None = None  # Set while the server is not to run at all.
    stop_by: float = math.inf


class Pool:
    """Owns one server's processes, their slots, and the assignment of clients to them."""

    def __init__(
        self,
        services: Services,
        launcher: Launcher,
        wanted: Wanted,
        on_report: Callable[[Process, ProcessReport], None],
        on_change: Action,
    ) -> None:
        self.wanted = wanted
        self.assigned: dict[Client, Process] = {}
        self._services = services
        self._runtime = services.runtime
        self._launcher = launcher
        self._on_report = on_report
        self._on_change = on_change
        self._by_key: dict[Key, list[Process]] = {}
        self._requests: dict[Key, list[tuple[Client, OnRefused]]] = {}
        self._to_check: set[Client] = set()
        self._returning: set[Client] = set()  # Those that get a process again after a restart.
        self._startup: plan.Startup | None = None
        self._wake: Timer | None = None

    @property
    def processes(self) -> list[Process]:
        return [process for same_key in self._by_key.values() for process in same_key]

    @property
    def live(self) -> list[Process]:
        return [process for process in self.processes if not process.leaving]

    @property
    def outdated(self) -> list[Process]:
        return [p for p in self.processes if p.slot.generation != self.wanted.generation]

    def running(self, key: Key) -> Process | None:
        return next((p for p in self._by_key.get(key.lookup, ()) if not p.leaving), None)

    def needs_roots(self, client: Client) -> bool:
        """Whether the client's key depends on roots that it has not been asked for yet."""
        spec, facts = self.wanted.spec, self.wanted.learned.facts
        return (
            facts.asks_roots
            and client.roots is None
            and keys.needs_roots(spec, facts, client.modern)
        )

    def key_for(self, client: Client) -> Key:
        """Roots that are not known count as none."""
        spec, facts = self.wanted.spec, self.wanted.learned.facts
        if not keys.splits(spec, facts):
            return keys.EVERYONE
        key = keys.key_for(spec, facts, keys.traits_of(client), client.roots or NO_ROOTS)
        for other in self.live if client.origin.takes_any_process and key.client is None else ():
            if (each := other.slot.key).place == key.place and not (each.client or each.rooted):
                return each
        return key

    def neutral_key(self) -> Key:
        """The key of a process that is started for nobody in particular."""
        learned = self.wanted.learned
        traits = keys.Traits(modern=learned.likely.era == "modern")
        return keys.key_for(self.wanted.spec, learned.facts, traits)

    # What the server and the clients ask for. Each of these only leads to a new plan.

    def want(self, wanted: Wanted, startup: plan.Startup | None = None) -> None:
        if wanted.refusal is not None:
            self._startup, self._returning = None, set()
        elif wanted.generation != self.wanted.generation and not wanted.spec.lazy:
            self._returning |= {c for c, p in self.assigned.items() if p.slot.key.client is None}
        if startup is not None and self._startup is not plan.Startup.FORCED:
            self._startup = startup
        self.wanted = wanted
        for process in self.processes:
            if process.slot.generation == wanted.generation:
                process.slot.configure(wanted.spec, wanted.learned.facts)
        self.replan()

    def join(self, client: Client, on_refused: OnRefused) -> Process | None:
        """Assign the client to the process that runs for its key, or else request one."""
        key = self.key_for(client)
        process = self.running(key)
        if process is not None:
            self._assign(client, process)
        else:
            self._requests.setdefault(key, []).append((client, on_refused))
            self.replan()
        return process

    def rekey(self, process: Process, key: Key) -> None:
        self.remove(process)
        process.slot.rekey(key)
        self._by_key.setdefault(key.lookup, []).append(process)
        self._to_check.update(self.assigned)
        self.replan()

    def remove(self, process: Process) -> None:
        lookup = process.slot.key.lookup
        self._by_key[lookup].remove(process)
        if not self._by_key[lookup]:
            del self._by_key[lookup]

    def forget_identity(self, identity: str) -> None:
        for process in self.processes:
            if process.relay is not None:
                process.relay.forget_identity(identity)
            if process.slot.key.client == identity:
                process.slot.abandon()
                self.replan()

    def replan(self) -> None:
        self._runtime.defer(Stage.PLANS, self._carry_out_plan)

    def _client_changed(self, client: Client, change: Change) -> None:
        process = self.assigned.get(client)
        if change is Change.LEFT:
            self._forget(client)
        elif process is not None and change is not Change.LOG_LEVEL:
            self._to_check.add(client)
            self.replan()
        if process is not None and process.relay is not None:
            process.relay.client_changed(client, change)

    def _forget(self, client: Client) -> None:
        self.assigned.pop(client, None)
        self._returning.discard(client)
        for process in self.processes:
            if process.relay is not None:
                process.relay.forget(client)
            if client in process.slot.clients:
                process.slot.remove(client)
                if not process.slot.clients:
                    self.replan()

    # Planning.

    def _carry_out_plan(self) -> None:
        startup = None
        if self._startup is not None and not self.outdated:
            startup, self._startup = self._startup, None
            returning, self._returning = self._returning, set()
            for client in returning:
                if not self.needs_roots(client) and self.key_for(client).client is None:
                    self.join(client, lambda _: None)
        processes, checked = self.processes, [c for c in self._to_check if c in self.assigned]
        requests, self._requests, self._to_check = self._requests, {}, set()
        if self._wake is not None:
            self._wake.cancel()
        for action in plan.plan(self._snapshot(processes, checked, list(requests), startup)):
            match action:
                case plan.WakeAt(time):
                    self._wake = self._runtime.later(time - self._runtime.now(), self.replan)
                    continue
                case plan.Refuse(key):
                    self._refuse(requests[key])
                    continue
                case plan.Start(key, wanted):
                    self._start(key, wanted)
                case plan.Assign(key):
                    for client, on_refused in requests[key]:
                        self.join(client, on_refused)
                case plan.Unassign(index):
                    self.assigned.pop(checked[index]).slot.remove(checked[index])
                case plan.Retry(index, reset_backoff):
                    processes[index].retry(reset_backoff=reset_backoff)
                case plan.Drain(index):
                    self._drain(processes[index])
                case plan.Stop(index, overdue_after):
                    processes[index].stop(overdue_after)
            self.replan()
            self._runtime.defer(Stage.REPORTS, self._on_change)

    def _snapshot(
        self,
        processes: list[Process],
        checked: list[Client],
        requests: list[Key],
        startup: plan.Startup | None,
    ) -> plan.Snapshot:
        wanted, likely, key = self.wanted, self.wanted.learned.likely, self.neutral_key()
        if (
            key.roots is not None
            and likely.capabilities
            and not wanted.learned.facts.asks_questions
        ):
            key = evolve(key, roots=likely.roots, capabilities=likely.capabilities)
        return plan.Snapshot(
            now=self._runtime.now(),
            spec=wanted.spec,
            facts=wanted.learned.facts,
            limits=self._runtime.limits,
            processes=[_snapshot_of(process, wanted.generation) for process in processes],
            requests=requests,
            assignments=[self._assignment(client) for client in checked],
            startup=startup,
            likely_key=key,
            has_catalog=bool(wanted.learned.catalogs),
            stop_by=wanted.stop_by,
        )

    def _assignment(self, client: Client) -> tuple[Key, Key | None]:
        current = self.assigned[client].slot.key
        unknown = current.client is None and self.needs_roots(client)
        return current, None if unknown else self.key_for(client)

    def _start(self, key: Key, used: bool) -> None:
        def report(news: ProcessReport) -> None:
            runtime.defer(Stage.REPORTS, partial(self._on_report, process, news))

        runtime, wanted = self._runtime, self.wanted
        facts, now = wanted.learned.facts, runtime.now()
        slot = Slot(runtime, report, wanted.generation, wanted.spec, facts, key, now, used)
        process = Process(slot, self._services)
        self._by_key.setdefault(key.lookup, []).append(process)
        process.start(self._launcher)

    def _assign(self, client: Client, process: Process) -> None:
        slot = process.slot
        if not slot.used:
            self.replan()  # Other processes that were started ahead may be needless now.
        slot.add(client)
        self.wanted.learned.note_use(slot.key, by_agent=not client.origin.takes_any_process)
        if not client.closed:
            self.assigned[client] = process
            client.observe(self._client_changed)
            if process.relay is not None and not client.modern:
                process.relay.notices.raise_level(client.log_level)

    def _drain(self, process: Process) -> None:
        # The clients stay in its slot, so that they hear from it until it has gone.
        for client in process.slot.clients:
            if self.assigned.get(client) is process:
                del self.assigned[client]
        process.drain()

    def _refuse(self, requests: list[tuple[Client, OnRefused]]) -> None:
        name, limit = self.wanted.spec.name, self._runtime.limits.processes
        text = f"{name} has {limit} processes in use already (limits.processes)"
        for _, on_refused in requests:
            self._runtime.defer(Stage.CALLS, partial(on_refused, Fault(codes.OVER_LIMIT, text)))


def _snapshot_of(process: Process, generation: int) -> plan.ProcessSnapshot:
    slot, relay = process.slot, process.relay
    return plan.ProcessSnapshot(
        key=slot.key,
        state=process.state,
        outdated=slot.generation != generation,
        used=slot.used,
        was_ready=process.was_ready,
        has_clients=bool(slot.clients),
        has_stateless_clients=slot.has_stateless_clients,
        has_work=relay is not None and relay.has_work,
        expects_calls=bool(process.pauses.active or (relay and relay.subscriptions.uris)),
        started_at=slot.started_at,
        last_call_at=relay.last_call_at if relay else slot.started_at,
        vacated_at=slot.vacated_at,
        retry_at=process.retry_at,
        drained_at=process.drained_at,
    )
