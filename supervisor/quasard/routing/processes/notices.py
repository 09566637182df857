"""Progress, log messages and unknown notifications: each goes to one client, or to none."""

from itertools import islice

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.lists import Lists
from quasard.routing.processes.slot import Slot
from quasard.routing.processes.usage import Usage
from quasard.wire.codec import Message, encode, text_at
from quasard.wire.link import Link, upstream_id
from quasard.wire.revisions import LOG_LEVELS

_MOST_CARRIERS = 64  # So that a log message costs the same with thousands of calls open.
_RANK = {level: rank for rank, level in enumerate(LOG_LEVELS)}


class Notices:
    """Owns the log level of a legacy process. Each client's own level is applied here."""

    def __init__(
        self, slot: Slot, link: Link, lists: Lists, candidates: Candidates, usage: Usage
    ) -> None:
        self._slot = slot
        self._link = link
        self._lists = lists
        self._candidates = candidates
        self._usage = usage
        self._level: str | None = None

    def raise_level(self, wanted: str | None) -> None:
        """Make the process verbose enough. A legacy client with no level expects everything."""
        lists, current = self._lists, self._level
        if self._link.modern or current == "debug" or (wanted is None and current is None):
            return
        if lists.read_at is None or not lists.description.declares("logging"):
            return
        if wanted is None or any(c.log_level is None and not c.modern for c in self._slot.clients):
            wanted = "debug"
        if current is None or _RANK[wanted] < _RANK[current]:
            self._level = wanted
            self._link.request("logging/setLevel", {"level": wanted})

    def progress(self, message: Message, params: Message) -> None:
        token, tasks = upstream_id(params.get("progressToken")) or 0, self._candidates.tasks.running
        call = tasks[token].call if token in tasks else self._candidates.open.get(token)
        if call is not None and call.token is not None:
            message["params"] = params | {"progressToken": call.token}
            _send(call.client, None if call.outcome else call, message)

    def log(self, message: Message, params: Message, during: int | None) -> None:
        level = text_at(params, "level") or "info"
        client, call = self._recipient(params, during)
        wanted = call.log_level if call else None
        if client is not None and not client.modern:
            wanted = (client.log_level or "debug") if client.initialized else None
        if client is None or wanted is None:
            text = text_at(params, "data") or encode(params.get("data")).decode(errors="replace")
            self._slot.runtime.host.log(self._slot.spec.name, f"[{level}] {text}")
        elif _RANK.get(level, 0) >= _RANK[wanted]:
            _send(client, call, message)

    def other(self, message: Message, params: Message, during: int | None) -> None:
        client, call = self._recipient(params, during)
        if client is not None and client.origin.server is not None:
            _send(client, call, message)

    def _recipient(self, params: Message, during: int | None) -> tuple[Client | None, Call | None]:
        """The client that the message must be for, and an open call to send it on.

        A message may come after the reply to the call that caused it, so an open call proves
        nothing once the process has served several clients.
        """
        candidates, usage = self._candidates, self._usage
        if owner := candidates.tasks.related_owner(params):
            return owner, None
        tied = during in candidates.open or during in candidates.cancelled.calls
        if usage.several_clients and not tied:
            return None, None
        calls = [call for call in islice(candidates.of(during), _MOST_CARRIERS) if call.key]
        carriers = [call for call in calls if not call.outcome]
        if carrier := max(carriers, key=lambda call: call.log_level is not None, default=None):
            return carrier.client, carrier
        served = (each for each in self._slot.clients if each.identity == usage.first_client)
        return calls[0].client if calls else self._slot.owner or next(served, None), None


def _send(client: Client, call: Call | None, message: Message) -> None:
    if not client.modern:
        client.notify(message, call.key if call else None)
    elif call is not None and not call.parked:
        client.peer.send(message, call.key)
