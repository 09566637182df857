"""What was learned about each server, on disk. It is a cache: it can always be learned again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from functools import partial

from msgspec import Raw

from quasard.config.spec import ServerSpec
from quasard.daemon import sources
from quasard.daemon.timers import Timers
from quasard.host.paths import Places, file_name, write_private
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.slot import Key
from quasard.routing.roots import Roots
from quasard.routing.servers.learned import Learned, Sightings, Stored
from quasard.upstream.masking import Masker
from quasard.wire.codec import Message, elements, encode, load, members
from quasard.wire.description import KINDS, Listing, ServerDescription

_FORMAT = 2
_SAVE_SECONDS = 0.05


class Store:
    """Owns the cache files, and the saves that are still to be written."""

    def __init__(self, places: Places, timers: Timers, masker: Callable[[str], Masker]) -> None:
        self._places = places
        self._timers = timers
        self._masker = masker
        self._sources: dict[str, str] = {}  # The state of each server's `watch` files, as loaded.
        self._unsaved: dict[str, tuple[ServerSpec, Learned]] = {}

    def load(self, spec: ServerSpec) -> Learned:
        self._write(spec.name)
        self._sources[spec.name] = sources.state(spec)
        try:
            with open(self._path(spec.name), "rb") as file:
                record = members(file.read())
            return _learned(record) if load(record["for"]) == self._stamp(spec) else Learned()
        except (OSError, ValueError, KeyError, TypeError):
            return Learned()

    def save(self, spec: ServerSpec, learned: Learned) -> None:
        if spec.name not in self._unsaved:
            self._timers.later(_SAVE_SECONDS, partial(self._write, spec.name))
        self._unsaved[spec.name] = spec, learned

    def flush(self) -> None:
        for name in list(self._unsaved):
            self._write(name)

    def _write(self, name: str) -> None:
        if name not in self._unsaved:
            return
        (spec, learned), masker = self._unsaved.pop(name), self._masker(name)
        encoded = {label: encode(_record(stored)) for label, stored in learned.catalogs.items()}
        likely = learned.likely
        record = {
            "for": self._stamp(spec),
            "evidence": {each.name: list(seen) for each, seen in learned.evidence.items()},
            "versions": {era: masker.text(text) for era, text in learned.versions.items()},
            "likely": [likely.roots and likely.roots.listed, likely.capabilities],
            # A masked catalog would be a wrong one, so one that holds a secret is left out.
            "catalogs": {
                label: Raw(data) for label, data in encoded.items() if masker.data(data) == data
            },
        }
        with contextlib.suppress(OSError):
            self._places.prepare()
            write_private(self._path(name), encode(record))

    def _stamp(self, spec: ServerSpec) -> list[object]:
        return [_FORMAT, spec.fingerprint, self._sources[spec.name]]

    def _path(self, name: str) -> str:
        return os.path.join(self._places.catalogs, file_name(name) + ".json")


def _learned(record: Message) -> Learned:
    roots, capabilities = load(record["likely"])
    return Learned(
        {Evidence[name]: Sightings(*seen) for name, seen in load(record["evidence"]).items()},
        load(record["versions"]),
        {label: _stored(members(raw)) for label, raw in members(record["catalogs"]).items()},
        Key(roots=None if roots is None else Roots.of(roots), capabilities=capabilities),
    )


def _record(stored: Stored) -> Message:
    description = stored.description
    return {
        "place": stored.place,
        "revision": description.revision,
        "handshake": description.handshake,
        "capabilities": description.capabilities,
        "lists": {
            kind.member: [list(listing.entries.values()), listing.extra]
            for kind, listing in description.lists.items()
        },
    }


def _stored(record: Message) -> Stored:
    saved, lists = members(record["lists"]), {}
    for kind in KINDS:
        if kind.member in saved:
            items, extra = elements(saved[kind.member])
            lists[kind] = Listing.of(kind, elements(items), members(extra.copy()))
    handshake = members(record["handshake"].copy())
    description = ServerDescription(
        load(record["revision"]), handshake, load(record["capabilities"]), lists
    )
    return Stored(description, load(record["place"]))
