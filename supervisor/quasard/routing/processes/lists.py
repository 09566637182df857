"""The live lists of one connection."""

from attrs import evolve

from quasard.routing.ports import Supervisor
from quasard.routing.processes.reports import ListChanged, Signal
from quasard.routing.processes.slot import Slot
from quasard.wire.description import Kind, Listing, ServerDescription


class Lists:
    """Owns the description that the process gave, and knows which lists are being read again."""

    def __init__(self, slot: Slot, supervisor: Supervisor, description: ServerDescription) -> None:
        self.description = description
        self.read_at: float | None = None  # None until the first lists have been read.
        self.stale: dict[Kind, bool] = {}  # True where the server itself announced a change.
        self._slot = slot
        self._supervisor = supervisor

    def fill(self, description: ServerDescription) -> None:
        self.description, self.read_at = description, self._slot.runtime.now()

    def refresh(self, kind: Kind, *, announced: bool = False) -> None:
        if self.read_at is not None:
            self.stale[kind] = announced or self.stale.get(kind, False)
        self._supervisor.relist(kind)

    def replace(self, kind: Kind, listing: Listing | None) -> None:
        announced, lists = self.stale.pop(kind, False), dict(self.description.lists)
        self.fill(evolve(self.description, lists=lists | ({kind: listing} if listing else {})))
        self._slot.report(ListChanged(kind, announced) if listing else Signal.WAIT_OVER)
