"""The view of one server as it is: its names, its handshake and its own methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from quasard.routing import listing
from quasard.routing.catalog import when_settled
from quasard.routing.view import EVERYTHING, View, check_allowed, name_in
from quasard.wire import codes, revisions, translate
from quasard.wire.codec import Message
from quasard.wire.description import KINDS, TOOLS, Kind, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import QUASAR_INFO

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.server import Server
    from quasard.routing.session import Session


class Single(View):
    name: str

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session)
        self.name = name

    def servers(self) -> list[Server]:
        return [self.router.server(self.name)]

    def _offer(self) -> ServerDescription | None:
        server = self.router.servers.get(self.name)
        return server.catalog.offer(self.session) if server else None

    def server_info(self) -> Any:
        offer = self._offer()
        return (offer and offer.server_info) or QUASAR_INFO | {"name": self.name}

    def capabilities(self) -> Message:
        offer = self._offer()
        if offer is None:
            return EVERYTHING
        declared = dict(offer.capabilities)
        for kind in KINDS:
            # Any list can change here, with a reload.
            if isinstance(given := declared.get(kind.capability), dict):
                declared[kind.capability] = given | {"listChanged": True}
        if offer.modern != self.session.modern:
            declared.pop("tasks", None)
            if isinstance(extensions := declared.get("extensions"), dict):
                kept = {k: v for k, v in extensions.items() if k != revisions.TASKS_EXTENSION}
                declared["extensions"] = kept
        return declared

    def opening(self) -> Message:
        server, offer = self.router.server(self.name), self._offer()
        if offer is None and (failure := server.catalog.failure(self.session)):
            raise failure
        fields = dict(offer.opening) if offer else {}
        if offer and offer.modern and not self.session.modern:
            fields = translate.legacy_result(fields)
        for key in ("protocolVersion", "serverInfo", "supportedVersions"):
            fields.pop(key, None)
        return fields | {"capabilities": self.capabilities()}

    def initialize(self, call: Call, answer: Callable[[], None]) -> None:
        when_settled(call, self.servers(), answer, None)

    def answer_list(self, call: Call, kind: Kind) -> None:
        session, server, offer = self.session, self.router.server(self.name), self._offer()
        if offer is None:
            still = Fault(codes.UNAVAILABLE, f"{self.name} is still starting")
            raise server.catalog.failure(session) or still
        if kind not in offer.lists:
            if kind is TOOLS or not offer.declares(kind.capability):
                raise Fault(codes.METHOD_NOT_FOUND, "Method not found")
            server.place(call)  # It would not give us this list, and may say why.
            return
        extra = offer.lists[kind].extra
        if offer.modern and not session.modern:
            extra = translate.legacy_result(extra)
        self.router.announcer.shown(session, server, offer, kind)
        parts = listing.pieces(session, server, offer, kind)
        call.succeed(listing.page(kind, parts, call.params) | extra)

    def call_tool(self, call: Call) -> None:
        server = self.router.server(self.name)
        spec = server.spec
        if spec.deny_tools or spec.allow_tools is not None:
            check_allowed(server, name_in(call.params))
        server.place(call)

    def forward(self, call: Call) -> None:
        self.router.server(self.name).place(call)

    def resource_owner(self, uri: str) -> tuple[Server, str]:
        return self.router.server(self.name), uri

    def awaited_for_name(self, name: str) -> list[Server]:
        server = self.router.servers.get(self.name)
        return [server] if server else []

    def find_tool(self, name: str) -> Message | None:
        server = self.router.servers.get(self.name)
        return self._tool_entry(server, name) if server else None
