"""What a client is connected to: one server as it is, or all of them merged."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from quasard.routing import names
from quasard.routing.catalog import when_settled
from quasard.wire import codes
from quasard.wire.codec import Message, members_at, text_at
from quasard.wire.description import RESOURCES, TOOLS, Kind
from quasard.wire.envelope import Fault

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.server import Server
    from quasard.routing.session import Session

EVERYTHING: Message = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True, "listChanged": True},
    "completions": {},
    "logging": {},
}


class View(ABC):
    name: str | None = None

    def __init__(self, session: Session) -> None:
        self.session = session
        self.router = session.router

    @abstractmethod
    def servers(self) -> list[Server]:
        """Those whose entries it lists."""

    @abstractmethod
    def server_info(self) -> Any: ...

    @abstractmethod
    def capabilities(self) -> Message: ...

    @abstractmethod
    def opening(self) -> Message:
        """The members of the handshake's result that both eras have."""

    @abstractmethod
    def initialize(self, call: Call, answer: Callable[[], None]) -> None: ...

    @abstractmethod
    def answer_list(self, call: Call, kind: Kind) -> None: ...

    @abstractmethod
    def call_tool(self, call: Call) -> None: ...

    @abstractmethod
    def forward(self, call: Call) -> None:
        """Route any request that the daemon does not answer itself."""

    @abstractmethod
    def resource_owner(self, uri: str) -> tuple[Server, str]: ...

    @abstractmethod
    def find_tool(self, name: str) -> Message | None:
        """A tool's entry as its server listed it, from what is known now."""

    @abstractmethod
    def awaited_for_name(self, name: str) -> list[Server]:
        """The servers whose next catalog may have a tool or prompt that is not known now."""

    def doubtful_for_resource(self, uri: str) -> list[Server]:
        """The servers whose catalogs must have settled before `uri` is given to one."""
        return []

    def list_entries(self, call: Call, kind: Kind) -> None:
        servers = self.servers()
        for server in servers if kind is RESOURCES else ():
            server.catalog.refresh_resources(self.session)
        when_settled(call, servers, partial(self.answer_list, call, kind), kind)

    def with_resource(
        self, call: Call, uri: str | None, then: Callable[[Server, str], None]
    ) -> None:
        if uri is None:
            raise Fault(codes.INVALID_PARAMS, "params.uri must be a string")
        when_settled(
            call,
            self.doubtful_for_resource(uri),
            lambda: then(*self.resource_owner(uri)),
            RESOURCES,
        )

    def _tool_entry(self, server: Server, name: str) -> Message | None:
        offer = server.catalog.offer(self.session)
        entry = offer.entries(TOOLS).get(name) if offer else None
        return None if entry is None else members_at(entry)


def name_in(params: Message) -> str:
    name = text_at(params, "name")
    if name is None:
        raise Fault(codes.INVALID_PARAMS, "params.name must be a string")
    return name


def check_allowed(server: Server, tool: str) -> None:
    if not names.allows(server.spec, tool):
        text = (
            f"Unknown tool: {tool[:200]} (allowTools or denyTools of {server.name} leaves it out)"
        )
        raise Fault(codes.INVALID_PARAMS, text)
