"""One request of a client, from its arrival to its one outcome."""

from __future__ import annotations

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

from msgspec import Raw

from quasard.routing.client import Client
from quasard.routing.ports import Timer
from quasard.wire import codes, envelope, revisions, translate
from quasard.wire.codec import NULL, Message, members_at, text_at
from quasard.wire.envelope import Fault
from quasard.wire.link import Link


class Outcome(StrEnum):
    """How a call ended."""

    OK = auto()
    ERROR = auto()  # The server answered with an error.
    CANCELLED = auto()
    REFUSED = auto()  # The call was not run.
    UNKNOWN = auto()  # The call may have run.


# A link makes up error replies with these codes when it cannot carry a call or its reply.
_LINK_OUTCOMES = {codes.UNAVAILABLE: Outcome.REFUSED, codes.OUTCOME_UNKNOWN: Outcome.UNKNOWN}
_OK = Outcome.OK  # Looking up an enum member is slow enough to matter here.

# Takes a call's reply, or None if the call was cancelled.
Deliver = Callable[["Call", Message | None], None]
# Makes a call's holder let go of it. The second argument is the client's reason for a cancel.
Release = Callable[["Call", Any], object]


class Call:
    """Owns the request and its outcome. Whoever has the call registers itself with `hold`."""

    # The defaults are class attributes, because most calls never change them.
    meta: Message | None = None
    token: Any = None  # The client's progress token.
    log_level: str | None = None
    outcome: Outcome | None = None
    server: str | None = None
    started = 0.0
    upstream_id = 0
    rounds = 0
    parked = False
    _edited = False  # Whether `params` differs from what `message` holds.
    _release: Release | None = None
    _deadline: Timer | None = None
    _on_outcome: Callable[[Call], None] | None = None
    _edit_reply: Callable[[Message], Message] | None = None

    def __init__(
        self,
        client: Client,
        method: str,
        message: Message,
        params: Message,
        deliver: Deliver,
        size: int = 0,
    ) -> None:
        self.client = client
        self.method = method
        self.message = message
        self.params = params
        self.size = size
        self.id = message["id"]
        self.key = bytes(self.id)  # Empty for an internal call.
        self._deliver = deliver
        if "_meta" in params:
            self.meta = meta = members_at(params["_meta"])
            if meta.get("progressToken", NULL) != NULL:
                self.token = meta["progressToken"]

    @classmethod
    def internal(cls, client: Client, method: str, params: Message, deliver: Deliver) -> Call:
        """A request that the daemon makes on a client's behalf."""
        return cls(client, method, envelope.request(b"", method, params), params, deliver)

    def read_log_level(self, meta: Message) -> None:
        level = text_at(meta, revisions.LOG_LEVEL_KEY)
        if level not in revisions.LOG_LEVELS:
            raise Fault(codes.INVALID_PARAMS, f"{revisions.LOG_LEVEL_KEY} is not a log level")
        self.log_level = level

    def set_param(self, name: str, value: Any) -> None:
        self.params[name] = value
        self._edited = True

    def edit_reply(self, edit: Callable[[Message], Message]) -> None:
        self._edit_reply = edit

    def routed(
        self, server: str, now: float, on_outcome: Callable[[Call], None], deadline: Timer | None
    ) -> None:
        self.server, self.started = server, now
        self._on_outcome, self._deadline = on_outcome, deadline

    def hold(self, release: Release) -> None:
        """Replace the holder. `release` runs when the call ends, whatever ends it."""
        self._release = release

    def send(self, link: Link, identifier: int, release: Release) -> None:
        """Write the request in the era of `link`, under an id that is also its progress token."""
        message, meta, client = self.message, self.meta, self.client
        self.upstream_id = message["id"] = identifier
        self._release = release
        if meta is not None and self.token is not None:
            meta["progressToken"] = identifier
            self.set_param("_meta", meta)
        if link.modern and not client.modern:
            self.params.pop("task", None)
            # A legacy client that has set no level expects every log message.
            level = {revisions.LOG_LEVEL_KEY: client.log_level or "debug"}
            self.set_param("_meta", (meta or {}) | client.envelope() | level)
        elif link.modern and "_meta" not in self.params:
            self.set_param("_meta", meta or client.envelope())
        elif client.modern and not link.modern:
            self.params, self._edited = translate.legacy_params(self.params, meta), True
        if self._edited:
            message["params"] = self.params
        link.send(message)

    def next_round(self, responses: Message, state: Any) -> None:
        """Turn the request into the retry that a modern server's `input_required` asked for."""
        self.rounds += 1
        for name, value in ("inputResponses", responses), ("requestState", state):
            self.params.pop(name, None)
            if value:
                self.set_param(name, value)

    def park(self, reply: Message, deliver: Deliver) -> None:
        """Answer the client with `reply`, but stay open. The real reply will go to `deliver`."""
        self._deliver(self, reply)
        self._deliver, self.parked = deliver, True

    def resume(self, retry: Call, reply: Message | None) -> None:
        """Take the place of the client's `retry`. `reply` is one that came while parked."""
        self.client, self.id, self.key = retry.client, retry.id, retry.key
        self.token, self.log_level = retry.token, retry.log_level
        self._deliver, self.parked = retry._deliver, False
        if reply is not None:
            self._deliver(self, reply)

    def drop_payload(self) -> None:
        """Free the request's line, which every `Raw` taken from it keeps in memory."""
        self.message, self.params, self.meta = {}, {}, None
        self.id, self.token = Raw(self.key), self.token and self.token.copy()

    def finish(self, reply: Message) -> None:
        """End with a server's reply."""
        if "error" not in reply:
            self._end(_OK, reply, None)
        else:
            code = envelope.error_code(reply)
            made_up = _LINK_OUTCOMES.get(code) if type(code) is int else None
            self._end(made_up or Outcome.ERROR, reply, None)

    def succeed(self, result: Message) -> None:
        """End with a result that the daemon composed."""
        if self.client.modern:
            result = translate.modern_result(self.method, result, self.client.server_info())
        self._end(_OK, envelope.result(None, result), None)

    def fail(self, fault: Fault, outcome: Outcome = Outcome.REFUSED) -> None:
        self._end(outcome, fault.reply(), None)

    def cancel(self, reason: Any = None) -> None:
        self._end(Outcome.CANCELLED, None, reason)

    def _end(self, outcome: Outcome, reply: Message | None, reason: Any) -> None:
        if self.outcome is not None:
            return
        self.outcome = outcome
        if self._release is not None:
            self._release(self, reason)
        if self._deadline is not None:
            self._deadline.cancel()
        if self._on_outcome is not None:
            self._on_outcome(self)
        if self._edit_reply is not None and reply is not None:
            reply = self._edit_reply(reply)
        self._deliver(self, reply)
