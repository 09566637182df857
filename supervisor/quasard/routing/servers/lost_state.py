"""Tells a client once that its private process has forgotten what it was told."""

from collections.abc import Hashable

from quasard.routing.call import Call
from quasard.wire import codes
from quasard.wire.envelope import Fault

_MOST = 4096  # A client that has left is never told, so the oldest entry is dropped.


class LostState:
    """Owns the clients of one server that have lost state and have not been told, with why."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._untold: dict[Hashable, str] = {}

    def add(self, identity: Hashable, why: str) -> None:
        self._untold[identity] = why
        if len(self._untold) > _MOST:
            del self._untold[next(iter(self._untold))]

    def refuse(self, call: Call) -> bool:
        """Fail a call that may write, if that is how its client has to learn of a loss."""
        why = self._untold.pop(call.client.identity, None)
        if why is not None:
            call.client.note_state(self._server, at_risk=False)
            text = f"{self._server} {codes.STATE_LOST_TEXT} ({why}); this call was not run"
            call.fail(Fault(codes.UNAVAILABLE, text))
        return why is not None
