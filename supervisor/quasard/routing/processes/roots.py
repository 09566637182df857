"""The roots that a legacy process is told. A shared process keeps its first roots for life."""

from quasard.routing.client import Client
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.pauses import Pause, Pauses
from quasard.routing.processes.reports import Claimed
from quasard.routing.processes.slot import Slot
from quasard.routing.roots import NO_ROOTS, Roots
from quasard.wire import envelope
from quasard.wire.link import Link

# The filesystem server takes calls before it has applied the roots that it asked for.
APPLY_SECONDS = 0.1
_QUESTION_SECONDS = 1
_AT_START_SECONDS = 0.25


class ProcessRoots:
    """Owns whether the process has been told any roots, and pauses it until it has them."""

    def __init__(self, slot: Slot, link: Link, pauses: Pauses, candidates: Candidates) -> None:
        self.told = False
        self._slot = slot
        self._link = link
        self._pauses = pauses
        self._candidates = candidates
        self._connected_at = slot.runtime.now()
        self._asked_at_start = False

    def asked(self, patience: float) -> Roots | None:
        """Take a `roots/list`. Returns the answer, or None if a client has to give it."""
        slot, clients, calls = self._slot, self._slot.clients, self._candidates.open
        if not calls and slot.runtime.now() - self._connected_at < _AT_START_SECONDS:
            self._asked_at_start = True
            slot.report(Evidence.ASKED_ROOTS_AT_START)
        if slot.spec.scope == "shared":
            return NO_ROOTS
        slot.report(Evidence.ASKED_ROOTS)
        if slot.key.client is not None:
            return None if clients or calls else slot.key.roots or NO_ROOTS
        if slot.key.roots is not None:
            return slot.key.roots
        if any(self._candidates.of()) or len(clients) == 1:
            self._pauses.begin(Pause.CHOOSING_ROOTS, patience)
            return None
        # The process stays with its clients if they all have the same roots.
        known = {client.roots for client in clients}
        agreed = known.pop() if len(known) == 1 else None
        first = min(clients, key=lambda client: client.number) if agreed else None
        self.claim(first, agreed or NO_ROOTS)
        return agreed or NO_ROOTS

    def would_disturb(self, asker: Client, roots: Roots) -> bool:
        """Whether telling the process these roots would change them for another client."""
        key, others = self._slot.key, (call.client for call in self._candidates.of())
        taken = key.client != asker.identity and (key.client is not None or key.roots is not None)
        busy = any(each is not asker and each.roots != roots for each in others)
        return key.roots != roots and (taken or busy)

    def claim(self, client: Client | None, roots: Roots) -> None:
        if self._slot.key.client is not None or self._slot.key.roots is None:
            self._slot.report(Claimed(client, roots))
            self._pauses.end(Pause.CHOOSING_ROOTS)

    def await_question(self) -> None:
        if self._slot.key.rooted and not self.told:
            self._pause(_QUESTION_SECONDS)

    def answered(self, roots: Roots) -> None:
        first, self.told = not self.told, True
        if roots.uris and (first or self._slot.key.client is not None):
            self._pause(APPLY_SECONDS)

    def changed(self) -> None:
        """A private process stays with its client when the client's roots change, so it is told."""
        if self._slot.key.client is not None and not self._link.modern:
            self._link.send(envelope.notification("notifications/roots/list_changed"))
            if self.told:
                self._pause(_QUESTION_SECONDS)

    def _pause(self, seconds: float) -> None:
        if self._asked_at_start or self._slot.facts.asks_roots_at_start:
            self._pauses.begin(Pause.APPLYING_ROOTS, seconds)
