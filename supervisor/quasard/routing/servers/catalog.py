"""Which of a server's descriptions a client sees, and whether a better one is on its way."""

from enum import Enum, auto

from attrs import frozen

from quasard.routing.client import Client
from quasard.routing.servers import keys
from quasard.routing.servers.learned import Learned, label_of
from quasard.routing.servers.pool import Pool
from quasard.wire.description import Kind, ServerDescription
from quasard.wire.envelope import Fault


class Need(Enum):
    """What is missing before a client's catalog is as good as it will get."""

    ROOTS = auto()
    PROCESS = auto()
    STARTUP = auto()
    RELIST = auto()


@frozen
class Catalog:
    """A read-only view of one server's live and stored descriptions."""

    _pool: Pool

    def description(self, client: Client | None) -> ServerDescription | None:
        """The best that is known now, for `client` or for nobody in particular."""
        pool = self._pool
        process = pool.assigned.get(client) if client else None
        if process is not None and (live := process.description):
            return live
        key = pool.key_for(client) if client else keys.EVERYONE
        if (process := pool.running(key)) and (live := process.description):
            return live
        for learned in filter(None, (pool.wanted.learned, pool.wanted.previous)):
            if stored := learned.exact(key) or learned.nearest(key):
                return stored
        return None

    def live(self) -> list[ServerDescription]:
        return list(filter(None, (process.description for process in self._pool.live)))

    def every(self) -> list[ServerDescription]:
        """All that any client may have been shown."""
        return [*(each.description for each in self._latest().catalogs.values()), *self.live()]

    def is_same_for_all(self) -> bool:
        """True only if every client sees the same lists. It costs nothing for each client."""
        versions = {frozenset((k, v.digest) for k, v in d.lists.items()) for d in self.every()}
        return len(versions) == 1 and self._latest().nearest(keys.EVERYONE) is not None

    def failure(self, client: Client) -> Fault | None:
        """Why this client has no process, if that is more than not having asked for one."""
        pool = self._pool
        if pool.wanted.refusal is not None:
            return pool.wanted.refusal.copy()
        started_ahead = (process for process in pool.live if not process.slot.used)
        process = pool.running(pool.key_for(client)) or next(started_ahead, None)
        return pool.outage(process) if process and process.exit else None

    def need(self, client: Client, kind: Kind | None) -> Need | None:
        """`kind` is None for the handshake, during which a client cannot be asked for its roots."""
        pool, spec, learned = self._pool, self._pool.wanted.spec, self._pool.wanted.learned
        if pool.wanted.refusal is not None:
            return None
        process = pool.assigned.get(client)
        if process is None and kind and not client.modern and pool.wanted.needs_roots(client):
            return Need.ROOTS
        key = process.slot.key if process else pool.key_for(client)
        process = process or pool.running(key)
        if process is not None and process.relay is not None and process.was_ready:
            return Need.RELIST if kind in process.relay.lists.stale else None
        if learned.exact(key):
            return None
        origin, private = client.origin, key.client is not None
        # A private process is told who its client is, and may choose its tools by that.
        nearest = learned.nearest(key)
        other_era = nearest is not None and nearest.modern and not client.modern
        personal = origin.trusted or spec.scope == "client" or spec.known is not None
        personal = personal or other_era or learned.varies_by_client()
        any_will_do = spec.lazy or origin.quasarctl or (private and not personal)
        guessed = not private and (key.roots is None or kind is None or client.roots is None)
        if any_will_do and nearest:
            return None
        if guessed and learned.in_place(key):
            return None
        if process is None and not learned.catalogs and (any_will_do or key.place == keys.EVERYONE):
            # A process that was started ahead is about to give a catalog that will do.
            process = next((each for each in pool.live if not each.slot.used), None)
        if process is None and private and label_of(key) in map(label_of, pool.keys_on_their_way()):
            return Need.STARTUP  # Agents that open together need one process to list for them all.
        if process is None or process.description is not None:
            return Need.PROCESS
        return None if process.exit else Need.STARTUP

    def unready_since(self) -> float | None:
        """When the newest of the processes that are not ready was started or lost."""
        return max((p.unready_since for p in self._pool.live if not p.description), default=None)

    def _latest(self) -> Learned:
        """The catalogs from before the entry changed stand in until the first new one is stored."""
        learned, previous = self._pool.wanted.learned, self._pool.wanted.previous
        return previous if previous and not learned.catalogs else learned
