"""One entry of the file: the orders that it gets, and what it makes of its processes' reports."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from attrs import evolve

from quasard.config.spec import ServerSpec, Unusable
from quasard.routing.client import Client
from quasard.routing.processes import classify, reports
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.process import Launcher, Process
from quasard.routing.processes.relay import Services
from quasard.routing.runtime import Action, Stage
from quasard.routing.servers import keys
from quasard.routing.servers.catalog import Catalog
from quasard.routing.servers.counters import Counters
from quasard.routing.servers.dispatcher import Dispatcher
from quasard.routing.servers.learned import Learned
from quasard.routing.servers.lost_state import LostState
from quasard.routing.servers.plan import Startup
from quasard.routing.servers.pool import Pool
from quasard.routing.servers.wanted import Wanted
from quasard.routing.servers.watches import Watches
from quasard.wire.description import RESOURCES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

_RESOURCES_FRESH_SECONDS = 5

# A list whose change the server itself announced, and the description that has the new list.
Announced = tuple[Kind, ServerDescription]
OnChange = Callable[["Server", Announced | None], None]


class Backend(Launcher, Protocol):
    """Runs processes, and keeps on disk what was learned about them."""

    def load(self, spec: ServerSpec) -> Learned: ...

    def save(self, spec: ServerSpec, learned: Learned) -> None: ...

    def end_jobs(self, server: str) -> None:
        """End the detached jobs that outlived this server's processes."""


class Server:
    """Owns one entry's wanted state, its last exit, and the list of who waits for its catalog."""

    def __init__(
        self, services: Services, backend: Backend, spec: ServerSpec, on_change: OnChange
    ) -> None:
        self.name = spec.name
        self.wanted = Wanted(spec, backend.load(spec))
        self.problem: Unusable | None = None  # An invalid entry, whose last good spec still runs.
        self.last_exit: str | None = None
        self.counters = Counters()
        self.pool = Pool(services, backend, self.wanted, self._take_report, self._pool_changed)
        self.catalog = Catalog(self.pool)
        self.lost_state = LostState(spec.name)
        self.dispatcher = Dispatcher(services, self.pool, self.counters, self.lost_state)
        self.watches = Watches(self.pool, self.dispatcher)
        self.waiters: dict[Action, None] = {}
        self._program_generation = 0  # The first generation that ran the present program.
        self._runtime = services.runtime
        self._backend = backend
        self._on_change = on_change

    # Orders.

    def update(self, entry: ServerSpec | Unusable) -> None:
        self.problem = entry if isinstance(entry, Unusable) else None
        if isinstance(entry, ServerSpec):
            if entry.fingerprint != self.wanted.spec.fingerprint:
                self._relearn(entry, Startup.AS_CONFIGURED)
            else:
                self._want(Startup.AS_CONFIGURED, spec=entry)

    def sources_changed(self) -> None:
        self._relearn(self.wanted.spec, Startup.FORCED if self.pool.live else Startup.AS_CONFIGURED)

    def start(self, startup: Startup) -> None:
        self._want(startup, refusal=None)

    def restart(self) -> None:
        self.wanted.learned.forget_workarounds()
        self._want(Startup.FORCED, refusal=None, **self._next_generation())
        self._save()

    def stop(self, refusal: Fault, stop_by: float = math.inf) -> None:
        self._want(None, refusal=refusal, stop_by=stop_by, **self._next_generation())

    def refresh_resources(self, client: Client) -> None:
        """Servers that never announce changes to their resources still have such changes."""
        process = self.pool.assigned.get(client)
        if process is None or (relay := process.relay) is None or relay.lists.read_at is None:
            return
        description, read_at = relay.lists.description, relay.lists.read_at
        doubtful = max(relay.last_call_at, self._runtime.now() - _RESOURCES_FRESH_SECONDS) > read_at
        silent = not description.declares("resources", "listChanged")
        if doubtful and silent and RESOURCES in description.lists:
            relay.lists.refresh(RESOURCES)

    def add_waiter(self, check: Action) -> None:
        """Run `check` whenever a client's catalog may have become better."""
        self.waiters[check] = None

    def remove_waiter(self, check: Action) -> None:
        self.waiters.pop(check, None)

    def _relearn(self, spec: ServerSpec, startup: Startup) -> None:
        """The server is another program now. Its old tools stay listed until the new are known."""
        old, learned = self.wanted, self._backend.load(spec)
        previous = old.learned if old.learned.catalogs else old.previous
        self.wanted = evolve(old, learned=learned, previous=previous)
        self._program_generation = old.generation + 1
        self._want(startup, spec=spec, **self._next_generation())

    def _next_generation(self) -> dict[str, Any]:
        return {"generation": self.wanted.generation + 1, "since": self._runtime.now()}

    def _want(self, startup: Startup | None, **changes: Any) -> None:
        self.wanted = evolve(self.wanted, **changes)
        self.pool.want(self.wanted, startup if self.wanted.refusal is None else None)
        self._pool_changed()

    # Reports.

    def _take_report(self, process: Process, report: reports.ProcessReport) -> None:
        slot, learned = process.slot, self.wanted.learned
        # A process from before the entry changed says nothing about the present program.
        current = slot.generation >= self._program_generation
        match report:
            case reports.ResourceUpdated(message):
                self.watches.updated(process, message)
                return
            case Evidence() if current:
                self._observe(report)
            case reports.Connected(_, description) if current:
                learned.note_version(description)
                self._save()
            case reports.AskedQuestion(client) if current:
                self._asked_question(process, client)
            case reports.ToldRoots(client, roots):
                self.pool.rekey(process, keys.with_roots(slot.key, client, roots))
                self._pool_changed()
            case reports.Listed(description) if current:
                told = process.relay.roots.told if process.relay and slot.private else None
                learned.store(evolve(slot.key, roots=told) if told else slot.key, description)
                self._classify(process, description)
                self._want(None)
                self._save()
            case reports.ListChanged(kind, announced) if live := process.description:
                if kind is TOOLS and current:
                    self._classify(process, live)
                self._on_change(self, (kind, live) if announced else None)
            case reports.StateLost(why):
                self.lost_state.add(slot.key.client, why)
            case reports.Unread(calls):
                self.dispatcher.requeue(calls)
            case reports.Signal.UNSUBSCRIBED:
                self._runtime.defer(Stage.CALLS, self.watches.restore)
            case reports.Ended(exit, None):
                self.pool.remove(process)
                self.last_exit = exit.reason if exit.by_itself else self.last_exit
                self._pool_changed()
            case reports.Ended(exit, _):
                self.last_exit = exit.reason
                twins = (each for each in self.pool.live if each.slot.key == slot.key)
                if not process.was_ready and any(each.description for each in twins):
                    self._observe(Evidence.SECOND_COPY_FAILED)
                self._runtime.defer(Stage.CALLS, partial(self._after_crash, process))
                self._on_change(self, None)
        self.pool.replan()
        self._runtime.defer(Stage.CALLS, self._retry_waiting)

    def _observe(self, evidence: Evidence) -> None:
        learned = self.wanted.learned
        if learned.observe(evidence, self._runtime.host.date()):
            if text := learned.describe(evidence):
                self._runtime.host.log(self.name, f"learned: {text}")
            self._save()

    def _save(self) -> None:
        self.pool.want(self.wanted)  # The slots get the new facts.
        self._backend.save(self.wanted.spec, self.wanted.learned)

    def _after_crash(self, process: Process) -> None:
        """The plan has had its say. It may have given the process up, or started it again."""
        if not process.leaving:
            self.counters.add_restart()
        if process.exit and not process.was_ready:
            self.dispatcher.fail_calls_for(process)

    def _classify(self, process: Process, description: ServerDescription) -> None:
        was_private, reads = self.wanted.private, classify.only_reads(description)
        self._observe(Evidence.LISTED_READERS if reads else Evidence.LISTED_WRITER)
        if self.wanted.private and not process.slot.private:
            usage = process.relay.usage if process.relay else None
            clients = process.slot.clients if usage and not usage.several_clients else ()
            sole = (c for c in clients if usage and c.identity == usage.first_client)
            self._make_private(process, next(sole, None))
        elif was_private != self.wanted.private:
            self.pool.recheck(self.pool.assigned)

    def _asked_question(self, process: Process, client: Client | None) -> None:
        if process.slot.spec.scope == "auto":
            self._observe(Evidence.ASKED_QUESTION)
            if not process.slot.private:
                self._make_private(process, client)

    def _make_private(self, process: Process, client: Client | None) -> None:
        """`client` may have state in the process by now, so it keeps it. The others move."""
        if client is not None and not client.closed and not process.leaving:
            self.pool.rekey(process, self.wanted.key_for(client))
        self.pool.recheck(self.pool.assigned)
        self._pool_changed()

    def _pool_changed(self) -> None:
        self._runtime.defer(Stage.REPORTS, partial(self._on_change, self, None))
        self._runtime.defer(Stage.CALLS, self.watches.restore)
        self._runtime.defer(Stage.CALLS, self._retry_waiting)

    def _retry_waiting(self) -> None:
        self.dispatcher.retry()
        for check in list(self.waiters):
            if check in self.waiters:
                check()
        self._runtime.host.changed()
