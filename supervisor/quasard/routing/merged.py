"""The view of every server at once, with tools and prompts named `server__name`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from quasard.routing import listing, names, resources
from quasard.routing.catalog import when_settled
from quasard.routing.view import EVERYTHING, View, check_allowed, name_in
from quasard.wire import codes, revisions
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.description import PROMPTS, RESOURCES, TEMPLATES, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import QUASAR_INFO

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.server import Server
    from quasard.routing.session import Session


class Merged(View):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._links = self.router.stateless_links if session.stateless else resources.Links()

    def servers(self) -> list[Server]:
        return [server for server in self.router.servers.values() if server.refusal is None]

    def _offers(self) -> dict[Server, ServerDescription]:
        found = ((server, server.catalog.offer(self.session)) for server in self.servers())
        return {server: offer for server, offer in found if offer is not None}

    def server_info(self) -> Any:
        return QUASAR_INFO

    def capabilities(self) -> Message:
        if self.session.modern:
            return EVERYTHING | {"extensions": {revisions.TASKS_EXTENSION: {}}}
        if self.session.revision < revisions.LATEST_LEGACY:
            return EVERYTHING
        tasks: Message = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        return EVERYTHING | {"tasks": tasks}

    def opening(self) -> Message:
        notes = [
            f"# {server.name} (its tools are named {server.name}__…)\n\n{text}"
            for server in self.router.index.with_instructions()
            if server.refusal is None and (offer := server.catalog.offer(self.session))
            if (text := text_at(offer.opening, "instructions"))
        ]
        fields: Message = {"capabilities": self.capabilities()}
        return fields | {"instructions": "\n\n".join(notes)} if notes else fields

    def initialize(self, call: Call, answer: Callable[[], None]) -> None:
        answer()

    def answer_list(self, call: Call, kind: Kind) -> None:
        session, offers = self.session, self._offers()
        by_uri = kind in (RESOURCES, TEMPLATES)
        shared = resources.collisions(offers, kind) if by_uri else None
        parts = []
        for server, offer in offers.items():
            rename: Callable[[str], str] = partial(names.merged_name, server.name)
            if shared is not None:
                rename = partial(_shown_uri, resources.prefix(server), shared)
            self.router.announcer.shown(session, server, offer, kind)
            parts += listing.pieces(session, server, offer, kind, rename, shared)
        call.succeed(listing.page(kind, parts, call.params))

    def call_tool(self, call: Call) -> None:
        name = name_in(call.params)
        found = self.router.index.tools.get(name)
        if found is None:
            self._with_name(call, TOOLS, name, partial(self._send_named, call))
        else:
            self._send_named(call, *found)

    def _send_named(self, call: Call, server: Server, name: str) -> None:
        spec = server.spec
        if call.method == "tools/call" and (spec.deny_tools or spec.allow_tools is not None):
            check_allowed(server, name)
        call.set_param("name", name)
        if server in self.router.index.with_resources:
            call.on_finish = partial(self._links.note, server)
        server.place(call)

    def _with_name(
        self, call: Call, kind: Kind, name: str, then: Callable[[Server, str], None]
    ) -> None:
        router, session = self.router, self.session

        def look() -> None:
            found = router.index.find(kind, name)
            if found is not None:
                then(*found)
                return
            for entry in (entry for entry in router.entries if name.startswith(entry + "__")):
                failure = router.server(entry).catalog.failure(session)
                if failure is not None:
                    raise failure
            raise Fault(codes.INVALID_PARAMS, f"Unknown {kind.member[:-1]}: {name[:200]}")

        if router.index.find(kind, name) is not None:
            look()
        else:  # Its server may be starting, or may just have announced it.
            when_settled(call, self.awaited_for_name(name), look, kind)

    def awaited_for_name(self, name: str) -> list[Server]:
        named = [server for server in self.servers() if name.startswith(server.name + "__")]
        return named or (self.servers() if names.may_be_marked(name) else [])

    def doubtful_for_resource(self, uri: str) -> list[Server]:
        try:
            resources.owner(uri, self._offers(), self._links, 0, guess=False)
        except Fault:
            return self.servers()
        return []

    def forward(self, call: Call) -> None:
        if call.method == "prompts/get":
            self._with_name(call, PROMPTS, name_in(call.params), partial(self._send_named, call))
        elif call.method == "resources/read":
            self.with_resource(call, text_at(call.params, "uri"), partial(self._read, call))
        elif call.method == "completion/complete":
            reference = members_at(call.params, "ref")
            if text_at(reference, "type") == "ref/prompt":
                complete = partial(self._complete, call, reference, "name")
                self._with_name(call, PROMPTS, name_in(reference), complete)
            else:
                complete = partial(self._complete, call, reference, "uri")
                self.with_resource(call, text_at(reference, "uri"), complete)
        else:
            raise Fault(codes.METHOD_NOT_FOUND, "Method not found")

    def _read(self, call: Call, server: Server, uri: str) -> None:
        added = load(call.params["uri"]).removesuffix(uri)
        if added:
            call.set_param("uri", uri)
            call.on_finish = partial(resources.with_prefix, added)
        server.place(call)

    def _complete(
        self, call: Call, reference: Message, key: str, server: Server, real: str
    ) -> None:
        offer = server.catalog.offer(self.session)
        # The first revision had completions, but no capability to declare them with.
        if offer and not offer.declares("completions") and offer.revision > revisions.LEGACY[0]:
            call.succeed({"completion": {"values": []}})
        else:
            call.set_param("ref", reference | {key: real})
            server.place(call)

    def resource_owner(self, uri: str) -> tuple[Server, str]:
        code = codes.INVALID_PARAMS if self.session.modern else codes.RESOURCE_NOT_FOUND
        return resources.owner(uri, self._offers(), self._links, code)

    def find_tool(self, name: str) -> Message | None:
        found = self.router.index.find(TOOLS, name)
        return self._tool_entry(*found) if found else None


def _shown_uri(prefix: str, shared: frozenset[str], uri: str) -> str:
    return prefix + uri if uri in shared else uri
