"""The view of every server at once, with tools and prompts named `server__name`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.servers.server import Server
from quasard.routing.views import listing, resources
from quasard.routing.views.toolset import MERGED, may_be_hashed, name_in
from quasard.routing.views.view import EVERYTHING, Directory, View
from quasard.wire import codes, revisions
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.description import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import QUASAR_INFO


class MergedView(View):
    """Owns the resource links that its client has been given."""

    toolset = MERGED

    def __init__(self, client: Client, directory: Directory) -> None:
        super().__init__(client, directory)
        self._index = directory.index
        self._links = directory.stateless_links if client.stateless else resources.Links()

    def servers(self) -> list[Server]:
        return [each for each in self._registry.servers.values() if each.wanted.refusal is None]

    def server_info(self) -> Any:
        return QUASAR_INFO

    def capabilities(self) -> Message:
        if self._client.modern:
            return EVERYTHING | {"extensions": {revisions.TASKS_EXTENSION: {}}}
        if self._client.revision < revisions.LATEST_LEGACY:
            return EVERYTHING
        tasks: Message = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        return EVERYTHING | {"tasks": tasks}

    def handshake(self) -> Message:
        notes = [
            f"# {server.name} (its tools are named {server.name}__…)\n\n{text}"
            for server in self._index.with_instructions()
            if server.wanted.refusal is None and (found := server.catalog.description(self._client))
            if (text := text_at(found.handshake, "instructions"))
        ]
        fields: Message = {"capabilities": self.capabilities()}
        return fields | {"instructions": "\n\n".join(notes)} if notes else fields

    def call_tool(self, call: Call) -> None:
        name = name_in(call.params)
        if found := self._index.tools.get(name):
            self._send_named(call, *found)
        else:
            self._with_name(call, TOOLS, name, partial(self._send_named, call))

    def forward(self, call: Call) -> None:
        if call.method == "prompts/get":
            self._with_name(call, PROMPTS, name_in(call.params), partial(self._send_named, call))
        elif call.method == "resources/read":
            self.with_resource(call, text_at(call.params, "uri"), partial(self._read, call))
        elif call.method != "completion/complete":
            raise Fault(codes.METHOD_NOT_FOUND, "Method not found")
        elif text_at(reference := members_at(call.params, "ref"), "type") == "ref/prompt":
            self._with_name(
                call, PROMPTS, name_in(reference), partial(self._complete, call, "name")
            )
        else:
            self.with_resource(
                call, text_at(reference, "uri"), partial(self._complete, call, "uri")
            )

    def resource_owner(self, uri: str) -> tuple[Server, str]:
        code = codes.INVALID_PARAMS if self._client.modern else codes.RESOURCE_NOT_FOUND
        return resources.owner(uri, self._descriptions(), self._links, code)

    def tool_owner(self, name: str) -> tuple[Server, str] | None:
        return self._index.find(TOOLS, name)

    def awaited_for_name(self, name: str) -> list[Server]:
        named = [server for server in self.servers() if name.startswith(server.name + "__")]
        return named or (self.servers() if may_be_hashed(name) else [])

    def _awaited_for_resource(self, uri: str) -> list[Server]:
        try:
            resources.owner(uri, self._descriptions(), self._links, 0, guess=False)
        except Fault:
            return self.servers()
        return []

    def _descriptions(self) -> dict[Server, ServerDescription]:
        found = ((server, server.catalog.description(self._client)) for server in self.servers())
        return {server: description for server, description in found if description is not None}

    def _answer_list(self, call: Call, kind: Kind) -> None:
        client, descriptions, parts = self._client, self._descriptions(), []
        by_uri = kind in (RESOURCES, TEMPLATES)
        collisions = resources.collisions(descriptions, kind) if by_uri else None
        for server, description in descriptions.items():
            self._directory.changes.shown(client, server, description, kind)
            spec = server.wanted.spec
            parts += listing.pieces(client, self.toolset, spec, description, kind, collisions)
        call.succeed(listing.page(kind, parts, call.params))

    def _with_name(
        self, call: Call, kind: Kind, name: str, then: Callable[[Server, str], None]
    ) -> None:
        def look() -> None:
            if found := self._index.find(kind, name):
                return then(*found)
            for entry in (each for each in self._registry.entries if name.startswith(each + "__")):
                if failure := self._registry.server(entry).catalog.failure(self._client):
                    raise failure
            raise Fault(codes.INVALID_PARAMS, f"Unknown {kind.member[:-1]}: {name[:200]}")

        if self._index.find(kind, name):
            look()
        else:  # Its server may be starting, or may just have announced it.
            self.when_settled(call, self.awaited_for_name(name), kind, look)

    def _send_named(self, call: Call, server: Server, name: str) -> None:
        call.set_param("name", name)
        if call.method == "tools/call":
            self.toolset.check(server.wanted.spec, call)
        if server in self._index.with_resources:
            call.edit_reply(partial(self._links.note, server))
        server.dispatcher.place(call)

    def _read(self, call: Call, server: Server, uri: str) -> None:
        if prefix := load(call.params["uri"]).removesuffix(uri):
            call.set_param("uri", uri)
            call.edit_reply(partial(resources.with_prefix, prefix))
        server.dispatcher.place(call)

    def _complete(self, call: Call, key: str, server: Server, real: str) -> None:
        found = server.catalog.description(self._client)
        # The first revision had completions, but no capability to declare them with.
        if found and not found.declares("completions") and found.revision > revisions.LEGACY[0]:
            call.succeed({"completion": {"values": []}})
        else:
            call.set_param("ref", members_at(call.params, "ref") | {key: real})
            server.dispatcher.place(call)
