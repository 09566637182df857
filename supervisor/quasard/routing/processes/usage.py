"""Whom one run of a process has served, and whether that may have left state in it."""

from collections.abc import Hashable

from quasard.routing.call import Call
from quasard.routing.processes import classify
from quasard.routing.processes.slot import Slot
from quasard.wire.codec import load
from quasard.wire.description import TOOLS, ServerDescription


class Usage:
    """Owns the record of which clients a process has served, and whether one has written."""

    def __init__(self, slot: Slot) -> None:
        self.first_client: Hashable = None
        self.several_clients = False
        self.written = False  # Tracked only for a private process.
        self.reading: frozenset[str] = frozenset()  # The tools that leave no state.
        self._slot = slot

    def listed(self, description: ServerDescription) -> None:
        known = self._slot.spec.known
        # A server may be known to keep state although all of its tools claim only to read.
        misleading = known is not None and known.stateful and classify.only_reads(description)
        if TOOLS in description.lists and not misleading:
            self.reading = classify.reading_tools(description.lists[TOOLS])

    def serve(self, identity: Hashable) -> None:
        if self.first_client is None:
            self.first_client = identity
        else:
            self.several_clients = True

    def may_write(self, call: Call) -> bool:
        name = load(call.params.get("name"))
        return call.method == "tools/call" and not (type(name) is str and name in self.reading)

    def note_write(self) -> None:
        self.written = True
        self.tell_bridges(at_risk=True)

    def tell_bridges(self, *, at_risk: bool) -> None:
        for client in self._slot.clients if self.written else ():
            client.note_state(self._slot.spec.name, at_risk=at_risk)
