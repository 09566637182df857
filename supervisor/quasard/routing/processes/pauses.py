"""Short times during which a ready process is given no new call."""

from enum import Enum
from functools import partial

from quasard.routing.ports import Timer
from quasard.routing.processes.reports import Signal
from quasard.routing.processes.slot import Slot


class Pause(Enum):
    """Why a process is paused."""

    CHOOSING_ROOTS = "it asked for roots, and is about to belong to the client that gives them"
    APPLYING_ROOTS = "it has to request or apply its roots"
    LARGE_REQUEST = "a request that may kill it waits for the other clients' calls to end"


class Pauses:
    """Owns one process's pauses, and the timers that end them."""

    def __init__(self, slot: Slot) -> None:
        self._slot = slot
        self.active: dict[Pause, Timer] = {}

    def begin(self, pause: Pause, seconds: float) -> None:
        """Replaces an earlier pause of the same kind."""
        if pause in self.active:
            self.active[pause].cancel()
        self.active[pause] = self._slot.runtime.later(seconds, partial(self.end, pause))

    def end(self, pause: Pause) -> None:
        if pause in self.active:
            self.active.pop(pause).cancel()
            self._slot.report(Signal.WAIT_OVER)

    def clear(self) -> None:
        while self.active:
            self.active.popitem()[1].cancel()
