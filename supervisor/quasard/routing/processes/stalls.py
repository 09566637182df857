"""Finds out whether one client's call is keeping a shared process from answering the others."""

import math

from quasard.routing.call import Call
from quasard.routing.ports import Timer
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.reports import Signal
from quasard.routing.processes.slot import Slot
from quasard.wire.codec import Message
from quasard.wire.link import Link

# How long a call may be open before it is suspected, and how long a ping may then take.
STALL_SECONDS = 0.25


class Stalls:
    """Owns the ping that tests a process, and what came of the last one."""

    def __init__(self, slot: Slot, link: Link, candidates: Candidates) -> None:
        self._slot = slot
        self._link = link
        self._candidates = candidates
        self._deadline: Timer | None = None
        self._overdue = False
        self._answered_at = -math.inf

    @property
    def stalled(self) -> bool:
        candidates = self._candidates
        return self._overdue and (any(candidates.of()) or candidates.cancelled.unanswered)

    def would_delay(self, call: Call) -> bool | None:
        """Whether `call` would wait behind another client's. None while a ping finds that out."""
        since, identity = self._slot.runtime.now() - STALL_SECONDS, call.client.identity
        others = (each for each in self._candidates.of() if each.client.identity != identity)
        # A cancelled call may go on blocking the process after it has been forgotten.
        forgotten = self._candidates.cancelled.unanswered and not self._candidates.cancelled.calls
        if self._answered_at > since or not (forgotten or any(o.started <= since for o in others)):
            return False
        self._overdue |= self._slot.facts.dies_on_ping
        if self._deadline is None and not self._overdue:
            self._deadline = self._slot.runtime.later(STALL_SECONDS, self._timed_out)
            self._link.request("server/discover" if self._link.modern else "ping", {}, self._pong)
        return self._overdue or None

    def close(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
        self._deadline = None

    def _timed_out(self) -> None:
        self._deadline, self._overdue = None, True
        self._slot.report(Signal.WAIT_OVER)

    def _pong(self, _: Message) -> None:
        self.close()
        self._overdue, self._answered_at = False, self._slot.runtime.now()
        self._slot.report(Signal.WAIT_OVER)
