"""One server's processes, and which client uses which. It carries out what `plan` decides."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from quasard.routing.client import Change, Client
from quasard.routing.ports import Timer
from quasard.routing.processes.process import Launcher, Process
from quasard.routing.processes.relay import Services
from quasard.routing.processes.reports import ProcessReport, StateLost
from quasard.routing.processes.slot import Key, Slot
from quasard.routing.runtime import Action, Stage
from quasard.routing.servers import keys, plan, snapshots
from quasard.routing.servers.wanted import Wanted
from quasard.wire import codes
from quasard.wire.envelope import Fault

OnRefused = Callable[[Fault], None]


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
        self._requests: dict[plan.Request, list[tuple[Client, OnRefused]]] = {}
        self._to_check: set[Client] = set()
        self._delayed: set[Client] = set()  # Those whose process is stalled by another client.
        self._returning: set[Client] = set()  # Those that get a process again after a restart.
        self._startup: plan.Startup | None = None
        self._wake: Timer | None = None
        self._wake_at = math.inf

    @property
    def processes(self) -> list[Process]:
        return [process for same_key in self._by_key.values() for process in same_key]

    @property
    def live(self) -> list[Process]:
        return [process for process in self.processes if not process.leaving]

    @property
    def outdated(self) -> list[Process]:
        return [p for p in self.processes if p.slot.generation != self.wanted.generation]

    @property
    def may_add_copy(self) -> bool:
        """Whether a second process for one key may be started beside a stalled one."""
        roomy = len(self.live) < self._runtime.limits.processes
        return roomy and self.wanted.learned.facts.runs_twice is not False

    def running(self, key: Key) -> Process | None:
        live = (process for process in self._by_key.get(key.lookup, ()) if not process.leaving)
        return min(live, key=lambda process: process.stalled, default=None)

    def keys_on_their_way(self) -> list[Key]:
        """Those of the processes that have been requested or are starting."""
        starting = (p.slot.key for p in self.live if p.description is None and p.exit is None)
        return [*starting, *(request.key for request in self._requests)]

    def key_for(self, client: Client) -> Key:
        wanted = self.wanted
        if keys.is_undecided(wanted.spec, wanted.learned.facts):
            # A process that is starting in this client's place is about to show the tools.
            # After a change of the entry, its clients wait for one rather than start one each.
            shared = wanted.shared_key(client)
            was_shared = wanted.previous is not None and wanted.previous.facts.only_reads
            if first.description is None if (first := self.running(shared)) else was_shared:
                return shared
        key = wanted.key_for(client)
        for other in self.live if client.origin.quasarctl and key.roots is not None else ():
            if (each := other.slot.key).place == key.place and not (each.client or each.rooted):
                return each
        return key

    def outage(self, process: Process) -> Fault:
        text = f"{self.wanted.spec.name} is not running: {process.backoff_text()}"
        if not process.was_ready and any(other.description for other in self.live):
            text += (
                ". Another copy of it is running; if it can run only once, as with a port or a"
                ' lock, give it "scope": "shared"'
            )
        return Fault(codes.UNAVAILABLE, text)

    # What the server and the clients ask for. Each of these only leads to a new plan.

    def want(self, wanted: Wanted, startup: plan.Startup | None = None) -> None:
        if wanted.refusal is not None:
            self._startup, self._returning = None, set()
        elif wanted.generation != self.wanted.generation and not wanted.spec.lazy:
            self._returning.update(self.assigned)
        if startup is not None and self._startup is not plan.Startup.FORCED:
            self._startup = startup
        self.wanted = wanted
        for process in self.processes:
            if process.slot.generation == wanted.generation:
                process.slot.configure(wanted.spec, wanted.learned.facts)
        self.replan()

    def join(self, client: Client, on_refused: OnRefused, *, to_call: bool) -> Process | None:
        """Assign the client to the process that runs for its key, or else request one."""
        key, origin = self.key_for(client), client.origin
        process = self.running(key)
        stalled = process is not None and process.stalled and self.may_add_copy
        if process is None or stalled or (origin.bridge and process.slot.spent):
            request = plan.Request(key, origin.bridge, origin.quasarctl, to_call)
            self._requests.setdefault(request, []).append((client, on_refused))
            self.replan()
            return None
        self._assign(client, process)
        return process

    def move_on(self, client: Client) -> None:
        self._delayed.add(client)
        self.recheck([client])

    def recheck(self, clients: Iterable[Client]) -> None:
        self._to_check.update(clients)
        self.replan()

    def rekey(self, process: Process, key: Key) -> None:
        self.remove(process)
        process.slot.rekey(key)
        self._by_key.setdefault(key.lookup, []).append(process)
        self.recheck(self.assigned)

    def environment_changed(self) -> None:
        for process in self.processes:
            process.slot.mark_spent()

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
            self.recheck([client])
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
                if process.slot.clients:
                    continue
                if not client.stateless:
                    self.replan()
                elif self._wake_at > self._runtime.now() + plan.LINGER_SECONDS:
                    # Its process lingers in any case, and a plan for each request would be dear.
                    self._plan_at(self._runtime.now() + plan.LINGER_SECONDS)

    # Planning.

    def _carry_out_plan(self) -> None:
        startup = None
        if self._startup is not None and not self.outdated:
            startup, self._startup = self._startup, None
            returning, self._returning = self._returning, set()
            for client in sorted(returning, key=lambda client: client.number):
                if not self.wanted.needs_roots(client):
                    self.join(client, lambda _: None, to_call=False)
        processes, requests = self.processes, self._requests
        checked = [client for client in self._to_check if client in self.assigned]
        assignments = [self._assignment(client) for client in checked]
        self._requests, self._to_check, self._delayed = {}, set(), set()
        self._plan_at(math.inf)
        snapshot = snapshots.of_pool(
            self._runtime, self.wanted, processes, list(requests), assignments, startup
        )
        for action in plan.plan(snapshot):
            match action:
                case plan.WakeAt(time):
                    self._plan_at(time)
                    continue
                case plan.Refuse(request):
                    self._refuse(requests[request])
                    continue
                case plan.Start(key, used, to_call):
                    self._start(key, used, to_call)
                case plan.Assign(request):
                    for client, on_refused in requests[request]:
                        self.join(client, on_refused, to_call=request.to_call)
                case plan.TakeOver(index, key):
                    self.rekey(processes[index], key)
                case plan.Unassign(index):
                    self.assigned.pop(checked[index]).slot.remove(checked[index])
                case plan.Retry(index, reset_backoff):
                    self._retry(processes[index], reset_backoff)
                case plan.Drain(index):
                    self._drain(processes[index])
                case plan.Stop(index, overdue_after):
                    processes[index].stop(overdue_after)
            self.replan()
            self._runtime.defer(Stage.REPORTS, self._on_change)

    def _plan_at(self, time: float) -> None:
        if self._wake is not None:
            self._wake.cancel()
        seconds, self._wake_at = time - self._runtime.now(), time
        self._wake = None if time == math.inf else self._runtime.later(seconds, self.replan)

    def _assignment(self, client: Client) -> tuple[Key, Key | None]:
        process = self.assigned[client]
        current = process.slot.key
        if current.client == client.identity and (self.wanted.private or not process.pristine):
            return current, current  # The process may hold the client's state.
        if client in self._delayed or self.wanted.needs_roots(client):
            return current, None
        return current, self.key_for(client)

    def _start(self, key: Key, used: bool, to_call: bool) -> None:
        def report(news: ProcessReport) -> None:
            runtime.defer(Stage.REPORTS, partial(self._on_report, process, news))

        runtime, wanted = self._runtime, self.wanted
        facts, now = wanted.learned.facts, runtime.now()
        for_roots = to_call and facts.asks_roots_at_start
        slot = Slot(
            runtime, report, wanted.generation, wanted.spec, facts, key, now, used, for_roots
        )
        process = Process(slot, self._services)
        self._by_key.setdefault(key.lookup, []).append(process)
        process.start(self._launcher)

    def _assign(self, client: Client, process: Process) -> None:
        slot = process.slot
        if not slot.used or process.exit:
            self.replan()
        slot.add(client)
        if not client.origin.quasarctl:
            self.wanted.learned.note_use(slot.key)
        if not client.closed:
            self.assigned[client] = process
            client.observe(self._client_changed)
            if process.relay is not None and not client.modern:
                process.relay.notices.raise_level(client.log_level)

    def _retry(self, process: Process, reset_backoff: bool) -> None:
        if key := snapshots.relaunch_key(self.wanted, process):
            process.slot.rekey(key)
        process.retry(reset_backoff=reset_backoff)

    def _drain(self, process: Process) -> None:
        slot = process.slot
        # The clients stay in its slot, so that they hear from it until it has gone.
        for client in slot.clients:
            if self.assigned.get(client) is process:
                del self.assigned[client]
        ordered = slot.generation != self.wanted.generation
        if process.relay and process.relay.usage.written and not ordered:
            # `idleSeconds` was asked for, and shell commands keep their state only for a while.
            limit = slot.spec.idle_seconds or math.inf
            limit = min(limit, plan.STATELESS_LINGER_SECONDS) if slot.for_shell else limit
            if self._runtime.now() < process.relay.last_call_at + limit:
                slot.report(StateLost("it was stopped, since its client seemed to have gone"))
        process.drain(spare_detached=not ordered)

    def _refuse(self, requests: list[tuple[Client, OnRefused]]) -> None:
        name, limit = self.wanted.spec.name, self._runtime.limits.processes
        text = f"{name} has {limit} processes in use already (limits.processes)"
        for _, on_refused in requests:
            self._runtime.defer(Stage.CALLS, partial(on_refused, Fault(codes.OVER_LIMIT, text)))
