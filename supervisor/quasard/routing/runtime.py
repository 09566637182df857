"""The one queue of deferred work, through which a lower layer reaches a higher one."""

from collections import OrderedDict
from collections.abc import Callable
from enum import IntEnum
from itertools import count

from quasard.config.environment import NO_VARIABLES, Environment
from quasard.config.spec import Limits
from quasard.routing.ports import Host, Timer

Action = Callable[[], None]


class Stage(IntEnum):
    """An earlier stage always runs first, so no call is sent on the basis of outdated state."""

    REPORTS = 0  # What processes and servers have reported.
    PLANS = 1  # The starts, drains and moves that follow from those reports.
    CALLS = 2  # The calls and lists that were waiting.


class Runtime:
    """Owns the deferred work, the settings in force, and the counters that ids come from."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.now = host.now
        self.limits = Limits()
        self.environment = NO_VARIABLES  # What every process inherits.
        self.client_number = count(1).__next__
        # The prefix is random because a bridge may bring the answer to an earlier daemon's request.
        self.request_id = map(f"q-{host.token()[:6]}-{{}}".format, count(1)).__next__
        self._queues: list[OrderedDict[Action, None]] = [OrderedDict() for _ in Stage]
        self._has_work = self._flushing = False

    def configure(self, limits: Limits, environment: Environment = NO_VARIABLES) -> None:
        self.limits, self.environment = limits, environment

    def defer(self, stage: Stage, action: Action) -> None:
        """Queue `action`, unless it is queued already."""
        self._queues[stage][action] = None
        self._has_work = True

    def flush(self) -> None:
        """Run all deferred work. Every entry point of routing ends with this."""
        if self._has_work and not self._flushing:
            self._flushing = True
            try:
                while queue := next(filter(None, self._queues), None):
                    queue.popitem(last=False)[0]()
                self._has_work = False
            finally:
                self._flushing = False

    def later(self, seconds: float, action: Action) -> Timer:
        def run() -> None:
            action()
            self.flush()

        return self.host.later(seconds, run)
