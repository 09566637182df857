"""The record of what the user has approved, and of what waits. It holds only digests."""

from __future__ import annotations

import json
import os

from loguru import logger

from quasard.config.claims import Claims
from quasard.host.paths import Places, write_private

_FORMAT = 1
_MOST_PAST_CLAIMS = 4096


class Approvals:
    """Owns the approved and the held claims of one file, and their record in the state folder."""

    def __init__(self, places: Places) -> None:
        self.approved: Claims = frozenset()
        self.held: Claims = frozenset()
        #: False until the file's first start, and in the state folder of an earlier release.
        self.exists = True
        self._places = places
        self._path = os.path.join(places.state, "approved.json")
        self._by_age: list[str] = []
        self._written = b""
        try:
            with open(self._path, "rb") as file:
                record = json.load(file)
            if record["format"] == _FORMAT:
                self.approved, self.held = frozenset(record["approved"]), frozenset(record["held"])
                self._by_age = list(record["approved"])
        except FileNotFoundError:
            self.exists = False
        except (OSError, ValueError, KeyError, TypeError):
            return  # A damaged record approves nothing, so git is asked about every entry.

    def update(self, approved: Claims, held: Claims) -> None:
        """Takes the claims that are in the file now. Those approved earlier stay approved."""
        past = [claim for claim in self._by_age if claim not in approved]
        self._by_age = past[-_MOST_PAST_CLAIMS:] + sorted(approved)
        self.approved, self.held, self.exists = frozenset(self._by_age), held, True
        record = {"format": _FORMAT, "approved": self._by_age, "held": sorted(held)}
        data = json.dumps(record).encode()
        if data != self._written or not os.path.exists(self._path):
            try:
                self._places.prepare()
                write_private(self._path, data)
                self._written = data
            except OSError as error:  # A full disk must not keep servers from running.
                logger.warning("cannot write {}: {}", self._path, error.strerror or error)
