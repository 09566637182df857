"""What outlives a server's processes: the facts learned, and each kind of process's catalog."""

from __future__ import annotations

from functools import lru_cache
from hashlib import sha256

from attrs import define, field, frozen

from quasard.routing.keys import Key
from quasard.wire.codec import canonical
from quasard.wire.description import Facts, ServerDescription

_MOST_CATALOGS = 32


@frozen
class Stored:
    """A catalog as it was at start-up, before any client could leave a mark on it."""

    offer: ServerDescription
    # The folder and variables that it may stand in for; None if it was shaped by some roots.
    stands_in_for: str | None


@define
class Memory:
    facts: Facts = field(factory=Facts)
    catalogs: dict[str, Stored] = field(factory=dict)

    def store(self, key: Key, offer: ServerDescription) -> None:
        self.catalogs.pop(_label(key), None)
        self.catalogs[_label(key)] = Stored(offer, None if key.rooted else _label(key.place))
        if len(self.catalogs) > _MOST_CATALOGS:
            neutral = _label(Key())
            del self.catalogs[next(label for label in self.catalogs if label != neutral)]

    def exact(self, key: Key) -> ServerDescription | None:
        stored = self.catalogs.get(_label(key))
        return stored.offer if stored else None

    def nearest(self, key: Key) -> ServerDescription | None:
        """A catalog that owes nothing to another client's folder, variables or roots."""
        for place in (_label(key.place), _label(Key())):
            offers = [s.offer for s in self.catalogs.values() if s.stands_in_for == place]
            if offers:
                same_era = [offer for offer in offers if offer.modern == (key.era == "modern")]
                return (same_era or offers)[0]
        return None


@lru_cache(1024)
def _label(key: Key) -> str:
    """A digest, because labels are stored and variables may be secret."""
    parts = (key.folder, key.variables, key.era, key.roots and key.roots.uris, key.capabilities)
    return sha256(canonical(parts).encode()).hexdigest()[:32]
