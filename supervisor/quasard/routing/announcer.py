"""Tells each client when a list that it sees has changed, once for a burst of changes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

from quasard.routing.keys import splits
from quasard.wire import envelope
from quasard.wire.description import KINDS, TOOLS, Kind, ServerDescription

if TYPE_CHECKING:
    from quasard.routing.instance import Instance
    from quasard.routing.router import Router
    from quasard.routing.server import Server
    from quasard.routing.session import Session

_BURST_SECONDS = 0.002


class Announcer:
    """Remembers one state of each list for everybody, and a client's own only where it differs."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._changed: dict[str, Server] = {}
        self._announced: set[tuple[Instance, Kind]] = set()
        self._common: dict[tuple[str, Kind], Hashable] = {}

    def note(self, server: Server) -> None:
        if self._router.servers.get(server.name) is server:
            self._router.index.invalidate(server)
        if not self._changed:
            self._router.world.later(_BURST_SECONDS, self._announce)
        self._changed[server.name] = server

    def pass_on(self, instance: Instance, kind: Kind) -> None:
        """A change that the server announced is heard even if nothing differs, as directly."""
        self._announced.add((instance, kind))

    def shown(self, session: Session, server: Server, offer: ServerDescription, kind: Kind) -> None:
        slot, state = (server.name, kind), _state(server, offer, kind)
        if state == self._common.get(slot):
            session.shown.pop(slot, None)
        else:
            session.shown[slot] = state

    def _announce(self) -> None:
        router = self._router
        changed, self._changed = self._changed, {}
        if router.shutting_down:
            return
        owed: dict[Session, set[Kind]] = {}
        while self._announced:
            instance, kind = self._announced.pop()
            server = instance.server
            for session in router.sessions if instance.offer else ():
                viewed = session.view.name in (None, server.name)
                if viewed and server.catalog.offer(session) is instance.offer:
                    owed.setdefault(session, set()).add(kind)
        for name, server in changed.items():
            listed = name in router.servers and server.refusal is None
            offer = server.catalog.offer(None) if listed else None
            before = {kind: self._common.pop((name, kind), None) for kind in KINDS}
            after = {kind: _state(server, offer, kind) for kind in KINDS}
            self._common.update({(name, k): state for k, state in after.items() if state})
            uniform = not (listed and splits(server.spec, server.memory.facts))
            for session in router.sessions:
                if session.view.name not in (None, name):
                    continue
                if uniform and not session.shown and before == after:
                    continue
                own = offer if uniform else server.catalog.offer(session)
                for kind in KINDS:
                    now = after[kind] if uniform else _state(server, own, kind)
                    if session.shown.pop((name, kind), before[kind]) != now:
                        owed.setdefault(session, set()).add(kind)
                    if now != after[kind]:
                        session.shown[name, kind] = now
        for session, kinds in owed.items():
            _tell(session, kinds)


def _state(server: Server, offer: ServerDescription | None, kind: Kind) -> Hashable:
    listing = offer.lists.get(kind) if offer else None
    if listing is None or not listing.entries:
        return None
    filters = (server.spec.allow_tools, server.spec.deny_tools) if kind is TOOLS else None
    return listing.digest, filters


def _tell(session: Session, kinds: set[Kind]) -> None:
    for capability, method in {k.capability: k.changed for k in KINDS if k in kinds}.items():
        message = envelope.notification(method)
        session.notify(message)
        for listen in session.listens:
            if capability in listen.lists:
                listen.send(message)
