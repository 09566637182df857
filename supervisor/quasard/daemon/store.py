"""Each server's memory on disk. It is a cache: whatever cannot be read is learned again."""

from __future__ import annotations

import contextlib
import os

import attrs
from msgspec import Raw

from quasard.config.spec import ServerSpec
from quasard.host.paths import Places, file_name, write_private
from quasard.routing.memory import Memory, Stored
from quasard.upstream.masking import Masker
from quasard.wire.codec import Message, elements, encode, load, members
from quasard.wire.description import KINDS, Facts, Listing, ServerDescription

_FORMAT = 1


class Store:
    def __init__(self, places: Places) -> None:
        self._places = places

    def read(self, spec: ServerSpec, sources: str) -> Memory:
        """`sources` stands for the state of the server's `watch` files."""
        try:
            with open(self._path(spec.name), "rb") as file:
                record = members(file.read())
            if load(record["for"]) != [_FORMAT, spec.fingerprint, sources]:
                return Memory()
            catalogs = members(record["catalogs"])
            return Memory(
                Facts(**load(record["facts"])),
                {label: _stored(members(raw)) for label, raw in catalogs.items()},
            )
        except (OSError, ValueError, KeyError, TypeError):
            return Memory()

    def write(self, spec: ServerSpec, sources: str, memory: Memory, masker: Masker) -> None:
        encoded = {label: encode(_record(stored)) for label, stored in memory.catalogs.items()}
        facts = attrs.asdict(memory.facts)
        facts["versions"] = {era: masker.text(text) for era, text in memory.facts.versions.items()}
        record = {
            "for": [_FORMAT, spec.fingerprint, sources],
            "facts": facts,
            # A masked catalog would be a wrong one, so one that holds a secret is left out.
            "catalogs": {
                label: Raw(data) for label, data in encoded.items() if masker.data(data) == data
            },
        }
        with contextlib.suppress(OSError):
            self._places.prepare()
            write_private(self._path(spec.name), encode(record))

    def _path(self, name: str) -> str:
        return os.path.join(self._places.catalogs, file_name(name) + ".json")


def _record(stored: Stored) -> Message:
    offer = stored.offer
    return {
        "stands_in_for": stored.stands_in_for,
        "revision": offer.revision,
        "opening": offer.opening,
        "capabilities": offer.capabilities,
        "lists": {
            kind.member: [list(listing.entries.values()), listing.extra]
            for kind, listing in offer.lists.items()
        },
    }


def _stored(record: Message) -> Stored:
    saved, lists = members(record["lists"]), {}
    for kind in KINDS:
        if kind.member in saved:
            items, extra = elements(saved[kind.member])
            lists[kind] = Listing.of(kind, elements(items), members(extra.copy()))
    opening = members(record["opening"].copy())
    offer = ServerDescription(
        load(record["revision"]), opening, load(record["capabilities"]), lists
    )
    return Stored(offer, load(record["stands_in_for"]))
