"""One process of a server, across its restarts."""

from __future__ import annotations

import math
from typing import Protocol

from quasard.routing.ports import Supervisor
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.lifecycle import LEAVING, TRANSITIONS, Event, State
from quasard.routing.processes.pauses import Pause, Pauses
from quasard.routing.processes.relay import Relay, Services
from quasard.routing.processes.reports import Connected, Ended, Listed, Relisted, SupervisorReport
from quasard.routing.processes.slot import Slot
from quasard.wire.description import ServerDescription
from quasard.wire.link import Exit

_LARGE_REQUEST_PAUSE_SECONDS = 2
_LARGE_REQUEST_EVERY_SECONDS = 10


class Launcher(Protocol):
    """Makes supervisors."""

    def launch(self, process: Process) -> Supervisor:
        """Start a supervisor, which calls `process.handle` later and never from here."""


class Process:
    """Owns the state of one process, its pauses, its last exit, and its current connection."""

    supervisor: Supervisor  # Set by `start`.

    def __init__(self, slot: Slot, services: Services) -> None:
        self.slot = slot
        self.state = State.STARTING
        self.pauses = Pauses(slot)
        self.relay: Relay | None = None  # From the handshake until its last output has been read.
        self.exit: Exit | None = None  # Set in BACKOFF.
        self.was_ready = False  # Whether the latest run got as far as READY.
        self.served = False  # Whether an earlier run was sent a call.
        self.retry_at = math.inf
        self.unready_since = slot.started_at
        self._services = services
        self._runtime = slot.runtime
        self._spare_detached = False
        self._paused_for_large_at = -math.inf

    @property
    def description(self) -> ServerDescription | None:
        return self.relay.lists.description if self.relay and self.was_ready else None

    @property
    def busy(self) -> bool:
        return self.relay is not None and self.relay.busy

    @property
    def pristine(self) -> bool:
        """Whether it has never been sent a call."""
        return not self.served and (self.relay is None or self.relay.usage.first_client is None)

    @property
    def stalled(self) -> bool:
        return self.relay is not None and self.relay.stalls.stalled

    @property
    def leaving(self) -> bool:
        return self.state in LEAVING

    def backoff_text(self) -> str:
        assert self.exit is not None
        if self.exit.needs_user:
            return self.exit.reason
        wait = max(0.0, self.retry_at - self._runtime.now())
        return f"{self.exit.reason}; next try in {wait:.{int(wait < 10)}f} s"

    # What the pool decides.

    def start(self, launcher: Launcher) -> None:
        self.supervisor = launcher.launch(self)

    def retry(self, *, reset_backoff: bool) -> None:
        self._apply(Event.RETRY)
        self.supervisor.retry(reset_backoff=reset_backoff)

    def drain(self, *, spare_detached: bool) -> None:
        self._spare_detached = spare_detached
        if self.relay is not None:
            self.relay.report_when_quiet()
        self._apply(Event.DRAIN)

    def stop(self, overdue_after: float | None) -> None:
        if overdue_after is not None and self.relay is not None:
            self.relay.fail_calls(f"was stopped after a drain of {overdue_after:g} s")
        self._apply(Event.QUIET if overdue_after is None else Event.OVERDUE)

    def pause_for_large_request(self) -> None:
        """A large request waits. Steady calls would starve it, so they pause now and then."""
        assert self.relay is not None
        self.relay.report_next_reply()
        if (now := self._runtime.now()) >= self._paused_for_large_at + _LARGE_REQUEST_EVERY_SECONDS:
            self._paused_for_large_at = now
            self.pauses.begin(Pause.LARGE_REQUEST, _LARGE_REQUEST_PAUSE_SECONDS)

    def large_request_sent(self) -> None:
        self._paused_for_large_at = -math.inf
        self.pauses.end(Pause.LARGE_REQUEST)

    # What the supervisor reports.

    def handle(self, report: SupervisorReport) -> None:
        slot = self.slot
        match report:
            case Connected(link, description):
                if self._apply(Event.CONNECTED) is State.LISTING:
                    self.relay = Relay(
                        slot, self._services, self.pauses, self.supervisor, link, description
                    )
                    slot.report(report)
            case Listed(description):
                if self._apply(Event.LISTED) is State.READY and self.relay is not None:
                    self.was_ready = True
                    self.relay.listed(description)
                    slot.report(report)
            case Relisted(kind, listing):
                if self.relay is not None:
                    self.relay.relisted(kind, listing)
            case Ended(exit, delay):
                self._disconnect(exit)
                if delay is not None:
                    self.exit, self.retry_at = exit, self._runtime.now() + delay
                self._apply(Event.GONE if delay is None else Event.LOST)
                slot.report(report)
            case Evidence():
                slot.report(report)
            case Event():
                self.pauses.clear()
                self._apply(report)
        self._runtime.flush()

    def _disconnect(self, exit: Exit) -> None:
        relay, self.relay = self.relay, None
        if relay is not None:
            self.served |= relay.usage.first_client is not None
            relay.close(exit, asked_for=self.leaving)
        if self.was_ready:
            self.unready_since = self._runtime.now()
        self.pauses.clear()

    def _apply(self, event: Event) -> State:
        """The only place where the state changes. A pair that the table lacks raises."""
        before, self.state = self.state, TRANSITIONS[self.state, event]
        text = f"pid {self.supervisor.pid}: {before} -> {self.state}, on {event}"
        self._runtime.host.log(self.slot.spec.name, text, verbose=True)
        if self.state is State.STARTING:
            self.exit, self.was_ready = None, False
        elif self.state is State.STOPPING and before is not State.STOPPING:
            self.exit = None
            self.supervisor.stop(spare_detached=self._spare_detached)
        return self.state
