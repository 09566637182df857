"""The roots that a legacy process is told, and the pauses that keep calls behind them."""

import math

from quasard.routing.client import Client
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.pauses import Pause, Pauses
from quasard.routing.processes.reports import ToldRoots
from quasard.routing.processes.slot import Slot
from quasard.routing.roots import NO_ROOTS, Roots
from quasard.wire import envelope
from quasard.wire.link import Link

# The filesystem server takes calls before it has applied the roots that it asked for.
APPLY_SECONDS = 0.1
_QUESTION_SECONDS = 1
_AT_START_SECONDS = 0.25


class ProcessRoots:
    """Owns the roots that the process was last told, and pauses it until it has applied them."""

    def __init__(self, slot: Slot, link: Link, pauses: Pauses, candidates: Candidates) -> None:
        self.told: Roots | None = None
        self.guessed = False  # A private process asked before its client could be asked.
        self._slot = slot
        self._link = link
        self._pauses = pauses
        self._candidates = candidates
        self._listed_at = math.inf
        self._asked_at_start = False

    def asked(self, patience: float) -> Roots | None:
        """Take a `roots/list`. Returns the answer, or None if a client has to give it."""
        slot, clients = self._slot, self._slot.clients
        callers = {call.client for call in self._candidates.of()}
        if not callers and slot.runtime.now() - self._listed_at < _AT_START_SECONDS:
            self._asked_at_start = True
            slot.report(Evidence.ASKED_ROOTS_AT_START)
        if slot.spec.scope == "shared":
            return NO_ROOTS
        slot.report(Evidence.ASKED_ROOTS)
        if slot.private:
            self.guessed = not callers and any(map(_cannot_give_roots_yet, clients))
            return None if clients or callers else self.told or NO_ROOTS
        if slot.key.roots is not None:
            # A server that asks again during a call wants the roots as they are now.
            return None if callers and self.told is not None else slot.key.roots
        if callers or len(clients) == 1:
            self._pauses.begin(Pause.CHOOSING_ROOTS, patience)
            return None
        # The process stays with its clients if they all have the same roots.
        known = {client.roots for client in clients}
        agreed = known.pop() if len(known) == 1 else None
        first = min(clients, key=lambda client: client.number) if agreed else None
        self.claim(first, agreed or NO_ROOTS)
        return agreed or NO_ROOTS

    def would_disturb(self, asker: Client, roots: Roots) -> bool:
        """Whether telling the process these roots would change them under another client."""
        slot = self._slot
        others = {call.client for call in self._candidates.of()}
        if slot.key.roots is not None and slot.spec.scope != "auto":
            others |= slot.clients  # They could move, but would lose the state that they share.
        differs = not slot.private and slot.key.roots != roots
        return differs and any(each.roots != roots for each in others - {asker})

    def claim(self, client: Client | None, roots: Roots) -> None:
        if not self._slot.private and self._slot.key.roots != roots:
            self._slot.report(ToldRoots(client, roots))
        self._pauses.end(Pause.CHOOSING_ROOTS)

    def await_question(self) -> None:
        slot, self._listed_at = self._slot, self._slot.runtime.now()
        will_ask = slot.key.rooted or (slot.private and "roots" in self._link.capabilities)
        if will_ask and self.told is None and not self._link.modern:
            self._pause(_QUESTION_SECONDS)

    def answered(self, roots: Roots) -> None:
        before, self.told = self.told, roots
        if roots.uris and roots != before:
            self._pause(APPLY_SECONDS)
        else:
            self._pauses.end(Pause.APPLYING_ROOTS)

    def changed(self) -> None:
        """A private process stays with its client when the client's roots change, so it is told."""
        if self._slot.private and not self._link.modern:
            self._link.send(envelope.notification("notifications/roots/list_changed"))
            if self.told is not None:
                self._pause(_QUESTION_SECONDS)

    def _pause(self, seconds: float) -> None:
        if self._asked_at_start or self._slot.facts.asks_roots_at_start:
            self._pauses.begin(Pause.APPLYING_ROOTS, seconds)


def _cannot_give_roots_yet(client: Client) -> bool:
    waits = client.roots is None if client.modern else not client.initialized
    return waits and "roots" in client.capabilities
