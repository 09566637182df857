"""Decides which server in our file stands for each client's entry."""

from __future__ import annotations

import json
from collections import Counter
from contextlib import suppress

from quasard.config import fields, layout
from quasard.config.fields import Entry
from quasard.config.spec import EntryError
from quasard.ctl.adopt.convert import ConvertedEntry

# Entries that differ only in these run the same server, with the same tools.
_NOT_IDENTIFYING = ("scope", "type", "lazy", "idleSeconds", "startSeconds", "watch", "protocol")


def _identity(entry: Entry) -> str:
    facts = {name: entry[name] for name in entry if name not in _NOT_IDENTIFYING}
    # An empty allow list allows no tool. Any other empty field is the same as an absent one.
    return json.dumps({n: v for n, v in facts.items() if v or n == "allowTools"}, sort_keys=True)


class ServerMatcher:
    """Owns the servers of our file, existing and planned, and which client entries use each."""

    def __init__(self, existing: dict[str, layout.Found]) -> None:
        self.added: dict[str, Entry] = {}
        self.rescoped: list[str] = []  # Existing servers that now need `scope: client`.
        self.entries: dict[str, Entry] = {}
        self._taken = set(existing)
        self._equal: dict[str, dict[str, None]] = {}
        self._suffixes: Counter[str] = Counter()
        self._claimed: set[tuple[object, str]] = set()
        for name, found in existing.items():
            with suppress(EntryError):
                if not found.problem:
                    self._note(name, fields.normalize(found.raw, lambda _: None))

    def server_for(
        self,
        name: str,
        client: str,
        source: object,
        converted: ConvertedEntry,
        *,
        with_policy: bool,
        per_agent: bool,
    ) -> str:
        """The name of an equal or a new server. Entries of one `source` list never share one."""
        filtered = converted.entry | converted.policy
        entry = filtered if with_policy else dict(converted.entry)
        equal = self._equal.get(_identity(entry)) or self._equal.get(_identity(filtered), {})
        free = (server for server in equal if (source, server) not in self._claimed)
        own = name in equal and (source, name) not in self._claimed
        server = name if own else next(free, None)
        if server is None:
            server = self._free_name(name, client)
            self.added[server] = entry
            self._note(server, entry)
        self._claimed.add((source, server))
        if per_agent and self.entries[server].get("scope", "auto") == "auto":
            self.entries[server]["scope"] = "client"
            if server not in self.added:
                self.rescoped.append(server)
        return server

    def _note(self, name: str, entry: Entry) -> None:
        self.entries[name] = entry
        self._taken.add(name)
        self._equal.setdefault(_identity(entry), {})[name] = None

    def _free_name(self, name: str, client: str) -> str:
        # `connect` would take a leading dash for an option.
        name = name.lstrip("-") or "server"
        stem = f"{name[:100]}-{client}"
        while name in self._taken:
            self._suffixes[stem] += 1
            name = stem if self._suffixes[stem] == 1 else f"{stem}-{self._suffixes[stem]}"
        return name
