"""Which of a server's catalogs a client sees, and whether a better one is worth waiting for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from quasard.routing.keys import scope_of
from quasard.wire.description import RESOURCES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.memory import Memory
    from quasard.routing.server import Server
    from quasard.routing.session import Session

_RESOURCES_FRESH_SECONDS = 5
_RELIST_SECONDS = 2  # A server that is busy may not list at all.


class Catalog:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._previous: Memory | None = None
        self.waits: set[Wait] = set()

    def fall_back_on(self, memory: Memory) -> None:
        """The entry changed. Its old tools stay listed until the new ones are known."""
        if memory.catalogs:
            self._previous = memory

    def offer(self, session: Session | None) -> ServerDescription | None:
        """The best that is known now, for `session` or for nobody in particular."""
        server = self._server
        instance = session.seats.get(server) if session else None
        if instance is not None and instance.offer is not None:
            return instance.offer
        key = (
            server.seating.key_for(session, without_roots=True)
            if session
            else server.seating.base_key()
        )
        assert key is not None
        instance = server.instances.get(key.seat)
        if instance is not None and instance.offer is not None:
            return instance.offer
        for memory in filter(None, (server.memory, self._previous)):
            if offer := memory.exact(key) or memory.nearest(key):
                return offer
        return None

    def every_offer(self) -> list[ServerDescription]:
        server = self._server
        if server.memory.catalogs:
            self._previous = None
        stored = (self._previous or server.memory).catalogs.values()
        live = (instance.offer for instance in server.instances.values())
        return [*(each.offer for each in stored), *filter(None, live)]

    def failure(self, session: Session) -> Fault | None:
        """Why this client has no process, if that is more than not having asked for one."""
        server = self._server
        if server.refusal is not None:
            return server.refusal.copy()
        key = server.seating.key_for(session, without_roots=True)
        instance = server.instances.get(key.seat) if key else None
        instance = instance or next((i for i in server.instances.values() if not i.used), None)
        return server.outage(instance) if instance and instance.ending else None

    def refresh_resources(self, session: Session) -> None:
        """Servers that never announce changes to their resources still have them."""
        instance = session.seats.get(self._server)
        offer = instance.offer if instance else None
        if instance is None or offer is None or RESOURCES not in offer.lists:
            return
        age = session.now() - instance.listed_at
        doubtful = instance.last_call_at > instance.listed_at or age > _RESOURCES_FRESH_SECONDS
        if doubtful and not offer.declares("resources", "listChanged"):
            instance.relist(RESOURCES)

    def settled(self, session: Session, kind: Kind | None, waited: float) -> bool:
        """Whether `offer` is as good as it will get. Starts a process where only that can tell.

        `kind` is None for the handshake, during which a client cannot be asked for its roots.
        """
        server, spec = self._server, self._server.spec
        if server.refusal is not None:
            return True
        rootless = kind is None or session.modern
        instance = session.seats.get(server)
        key = instance.key if instance else server.seating.key_for(session, without_roots=rootless)
        if key is None:
            session.roots.then(lambda _: self._check_soon(), None)
            return False
        instance = server.instances.get(key.seat)
        if instance is not None and instance.offer is not None:
            return kind not in instance.stale or waited >= _RELIST_SECONDS
        memory = server.memory
        if memory.exact(key):
            return True
        on_demand = spec.lazy or scope_of(spec) == "client"
        on_demand |= key.client is not None and key.roots is None
        guessed = key.roots is not None and (kind is None or session.roots.known is None)
        if (on_demand or guessed or session.casual) and memory.nearest(key):
            return True
        if instance is None and not memory.catalogs and not spec.needs_agent:
            # The first process is about to show how this server is shared.
            instance = next(iter(server.instances.values()), None)
        if instance is None or instance.offer is not None:
            try:
                instance = server.seating.seat(session, key)
            except Fault:
                return True
        return instance is not None and instance.ending is not None

    def patience(self, optional: bool) -> float:
        """How much longer to wait. One that is stuck must not cost every list the whole wait."""
        server = self._server
        seconds = server.router.limits.list_wait_seconds
        if not optional:
            return seconds + server.spec.start_seconds
        since = [each.unready_since for each in server.instances.values() if each.offer is None]
        return seconds - (server.router.world.now() - max(since) if since else 0)

    def check_waits(self) -> None:
        for wait in list(self.waits):
            wait.check(self._server)

    def _check_soon(self) -> None:
        self._server.router.world.later(0, self._server.advance)


class Wait:
    """Holds a call, for a bounded time, until some servers' catalogs have settled."""

    def __init__(
        self,
        call: Call,
        servers: set[Server],
        kind: Kind | None,
        seconds: float,
        then: Callable[[], None],
    ) -> None:
        router = call.session.router
        self._call, self._servers, self._kind, self._then = call, servers, kind, then
        self._since = router.world.now()
        self._timers = [
            router.world.later(seconds, self._end),
            router.world.later(_RELIST_SECONDS, self._check_all),
        ]
        call.abandon = self._leave
        for server in servers:
            server.catalog.waits.add(self)

    def check(self, server: Server, waited: float = 0) -> None:
        session = self._call.session
        waited = max(waited, session.now() - self._since)
        if server in self._servers and server.catalog.settled(session, self._kind, waited):
            self._servers.remove(server)
            server.catalog.waits.remove(self)
            if not self._servers:
                self._end()

    def _check_all(self) -> None:
        for server in list(self._servers):
            self.check(server, _RELIST_SECONDS)

    def _leave(self) -> None:
        for timer in self._timers:
            timer.cancel()
        while self._servers:
            self._servers.pop().catalog.waits.discard(self)

    def _end(self) -> None:
        self._leave()
        self._call.abandon = None
        try:
            self._call.session.router.check_running()
            self._then()
        except Fault as fault:
            self._call.fail(fault)


def when_settled(
    call: Call, servers: Iterable[Server], then: Callable[[], None], kind: Kind | None = TOOLS
) -> None:
    session = call.session
    session.router.check_running()
    unsettled = {server for server in servers if not server.catalog.settled(session, kind, 0)}
    # A merged list can do without one server. All else has nothing to answer with meanwhile.
    optional = session.view.name is None and call.method not in ("tools/call", "prompts/get")
    seconds = max((server.catalog.patience(optional) for server in unsettled), default=0)
    if seconds > 0:
        worth_it = {server for server in unsettled if server.catalog.patience(optional) > 0}
        Wait(call, worth_it, kind, seconds, then)
    else:
        then()
