"""Calls that were cancelled while a process had them, and what the cancel did to the process."""

from functools import partial
from typing import Any

from quasard.routing.call import Call
from quasard.routing.ports import Timer
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.slot import Slot
from quasard.wire.codec import Message
from quasard.wire.link import Exit, Link

# How long a cancelled call may still be the cause of a question, if the server never answers it.
CANCELLED_SECONDS = 30
_PING_AFTER_SECONDS = 0.1
_BLAME_SECONDS = 5


class CancelledCalls:
    """Owns the cancelled calls that the server may still be running, by their upstream id."""

    def __init__(self, slot: Slot, link: Link) -> None:
        self.calls: dict[int, tuple[Call, Timer]] = {}
        self._slot = slot
        self._link = link
        self._last_cancel: tuple[float, int] | None = None  # Its time, and the newest id then.
        self._ping: Timer | None = None

    @property
    def unanswered(self) -> bool:
        """Whether the server has replied to nothing that was sent after the last cancel."""
        return self._last_cancel is not None and self._link.last_answered <= self._last_cancel[1]

    def add(self, call: Call, reason: Any) -> None:
        slot, link, identifier = self._slot, self._link, call.upstream_id
        call.drop_payload()
        link.redirect(identifier, partial(self._replied, identifier))
        expiry = slot.runtime.later(CANCELLED_SECONDS, partial(self._forget, identifier))
        self.calls[identifier] = call, expiry
        if not slot.facts.dies_on_cancel:
            self._last_cancel = slot.runtime.now(), link.last_id
            link.cancel(identifier, reason)
            if not (self._ping or link.modern or slot.spec.remote or slot.facts.dies_on_ping):
                self._ping = slot.runtime.later(_PING_AFTER_SECONDS, self._send_ping)

    def close(self, exit: Exit) -> None:
        for timer in filter(None, (self._ping, *(timer for _, timer in self.calls.values()))):
            timer.cancel()
        recent = (
            self._last_cancel and self._slot.runtime.now() - self._last_cancel[0] < _BLAME_SECONDS
        )
        if recent and exit.by_itself and self.unanswered:
            self._slot.report(Evidence.DIED_ON_CANCEL)

    def _send_ping(self) -> None:
        """A server that a cancel has broken may stay alive until it reads one more line."""
        self._ping = None
        self._link.request("ping", {})

    def _replied(self, identifier: int, reply: Message) -> None:
        # Some servers answer a cancel with an error at once, while the tool's thread runs on.
        if "result" in reply:
            self._forget(identifier)

    def _forget(self, identifier: int) -> None:
        self.calls.pop(identifier)[1].cancel()
        self._link.forget(identifier)
