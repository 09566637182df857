"""Which calls may have caused a message that names no call."""

from collections.abc import Iterator, Mapping

from attrs import frozen

from quasard.routing.call import Call
from quasard.routing.processes.cancelled import CancelledCalls
from quasard.routing.processes.tasks import Tasks


@frozen
class Candidates:
    """A read-only view of one connection's open calls, cancelled calls and running tasks."""

    open: Mapping[int, Call]
    cancelled: CancelledCalls
    tasks: Tasks

    def of(self, during: int | None = None) -> Iterator[Call]:
        """`during` is the request on whose stream the message came, where a transport can tell."""
        if during is not None and during in self.open:
            yield self.open[during]
        elif during in self.cancelled.calls:
            yield self.cancelled.calls[during][0]
        else:
            yield from self.open.values()
            yield from (call for call, _ in self.cancelled.calls.values())
            yield from (task.call for task in self.tasks.running.values() if not task.completed)
