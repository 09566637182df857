"""Sends `list_changed` to each client whose list differs, once for a burst of changes."""

from collections.abc import Collection, Hashable

from quasard.routing.client import Change, Client
from quasard.routing.runtime import Runtime
from quasard.routing.servers.registry import Registry
from quasard.routing.servers.server import Announced, Server
from quasard.routing.views.toolset import SINGLE
from quasard.wire import envelope
from quasard.wire.description import KINDS, TOOLS, Kind, ServerDescription

_BURST_SECONDS = 0.002
_Stamps = dict[tuple[str, Kind], Hashable]


class ListChanges:
    """Owns one stamp of each list for everybody, and a client's own only where it differs."""

    def __init__(self, runtime: Runtime, registry: Registry, clients: Collection[Client]) -> None:
        self._runtime = runtime
        self._registry = registry
        self._clients = clients
        self._changed: dict[Server, list[Announced]] = {}
        self._common: _Stamps = {}
        self._own: dict[Client, _Stamps] = {}

    def note(self, server: Server, announced: Announced | None) -> None:
        if not self._changed:
            self._runtime.later(_BURST_SECONDS, self._tell_clients)
        self._changed.setdefault(server, []).extend(filter(None, [announced]))

    def shown(self, client: Client, server: Server, shown: ServerDescription, kind: Kind) -> None:
        self._replace(client, (server.name, kind), _stamp(server, shown, kind))

    def _replace(self, client: Client, slot: tuple[str, Kind], stamp: Hashable) -> None:
        if stamp != self._common.get(slot):
            self._own.setdefault(client, {})[slot] = stamp
            client.observe(self._client_changed)
        elif client in self._own:
            self._own[client].pop(slot, None)

    def _client_changed(self, client: Client, change: Change) -> None:
        if change is Change.LEFT:
            self._own.pop(client, None)

    def _tell_clients(self) -> None:
        changed, self._changed = self._changed, {}
        owed: dict[Client, set[Kind]] = {}
        for server, announced in changed.items() if not self._registry.shutting_down else ():
            self._compare(server, announced, owed)
        for client, kinds in owed.items():
            for capability, method in {
                k.capability: k.changed for k in KINDS if k in kinds
            }.items():
                client.list_changed(capability, envelope.notification(method))

    def _compare(
        self, server: Server, announced: list[Announced], owed: dict[Client, set[Kind]]
    ) -> None:
        name, wanted = server.name, server.wanted
        listed = name in self._registry.servers and wanted.refusal is None
        common = server.catalog.description(None) if listed else None
        before = {kind: self._common.pop((name, kind), None) for kind in KINDS}
        after = {kind: _stamp(server, common, kind) for kind in KINDS}
        self._common.update({(name, kind): stamp for kind, stamp in after.items() if stamp})
        uniform = not listed or wanted.spec.scope == "shared"
        uniform = uniform or (not announced and server.catalog.is_same_for_all())
        for client in self._clients:
            own = self._own.get(client, {})
            unchanged = uniform and before == after and not (own or announced)
            if unchanged or client.origin.server not in (None, name):
                continue
            seen = common if uniform else server.catalog.description(client)
            for kind in KINDS:
                stamp = _stamp(server, seen, kind)
                # A change that the server announced is passed on even if the list is the same.
                echoed = any(
                    k is kind and seen and d.lists[k] is seen.lists.get(k) for k, d in announced
                )
                if echoed or own.get((name, kind), before[kind]) != stamp:
                    owed.setdefault(client, set()).add(kind)
                self._replace(client, (name, kind), stamp)


def _stamp(server: Server, description: ServerDescription | None, kind: Kind) -> Hashable:
    listing = description.lists.get(kind) if description else None
    if listing is None or not listing.entries:
        return None
    return listing.digest, SINGLE.stamp(server.wanted.spec) if kind is TOOLS else None
