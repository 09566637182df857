"""The view of one server as it is: its names, its handshake and its own methods."""

from typing import Any

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.servers.server import Server
from quasard.routing.views import listing
from quasard.routing.views.toolset import SINGLE
from quasard.routing.views.view import EVERYTHING, Directory, View
from quasard.wire import codes, revisions, translate
from quasard.wire.codec import Message
from quasard.wire.description import KINDS, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import QUASAR_INFO


class SingleView(View):
    """A client's view of the server with one name. It has no state of its own."""

    toolset = SINGLE

    def __init__(self, client: Client, directory: Directory, name: str) -> None:
        super().__init__(client, directory)
        self._name = name

    def servers(self) -> list[Server]:
        return [self._registry.server(self._name)]

    def server_info(self) -> Any:
        description = self._description()
        return (description and description.server_info) or QUASAR_INFO | {"name": self._name}

    def capabilities(self) -> Message:
        description = self._description()
        if description is None:
            return EVERYTHING
        declared = dict(description.capabilities)
        for kind in KINDS:
            # A reload can change any list.
            if isinstance(given := declared.get(kind.capability), dict):
                declared[kind.capability] = given | {"listChanged": True}
        if description.modern != self._client.modern:
            declared.pop("tasks", None)
            if isinstance(extensions := declared.get("extensions"), dict):
                kept = {k: v for k, v in extensions.items() if k != revisions.TASKS_EXTENSION}
                declared["extensions"] = kept
        return declared

    def handshake(self) -> Message:
        server, description = self._registry.server(self._name), self._description()
        if description is None and (failure := server.catalog.failure(self._client)):
            raise failure
        fields = dict(description.handshake) if description else {}
        if description and description.modern and not self._client.modern:
            fields = translate.legacy_result(fields)
        for key in ("protocolVersion", "serverInfo", "supportedVersions"):
            fields.pop(key, None)
        return fields | {"capabilities": self.capabilities()}

    def call_tool(self, call: Call) -> None:
        server = self._registry.server(self._name)
        self.toolset.check(server.wanted.spec, call)
        server.dispatcher.place(call)

    def forward(self, call: Call) -> None:
        self._registry.server(self._name).dispatcher.place(call)

    def resource_owner(self, uri: str) -> tuple[Server, str]:
        return self._registry.server(self._name), uri

    def tool_owner(self, name: str) -> tuple[Server, str] | None:
        return next(((server, name) for server in self.awaited_for_name(name)), None)

    def awaited_for_name(self, name: str) -> list[Server]:
        return list(filter(None, [self._registry.servers.get(self._name)]))

    def _description(self) -> ServerDescription | None:
        server = self._registry.servers.get(self._name)
        return server.catalog.description(self._client) if server else None

    def _answer_list(self, call: Call, kind: Kind) -> None:
        client, server, description = self._client, self.servers()[0], self._description()
        if description is None:
            starting = Fault(codes.UNAVAILABLE, f"{self._name} is still starting")
            raise server.catalog.failure(client) or starting
        if kind not in description.lists:
            if kind is TOOLS or not description.declares(kind.capability):
                raise Fault(codes.METHOD_NOT_FOUND, "Method not found")
            server.dispatcher.place(call)  # The server refused us this list, and may say why.
            return
        extra = description.lists[kind].extra
        if description.modern and not client.modern:
            extra = translate.legacy_result(extra)
        self._directory.changes.shown(client, server, description, kind)
        parts = listing.pieces(client, self.toolset, server.wanted.spec, description, kind)
        call.succeed(listing.page(kind, parts, call.params) | extra)
