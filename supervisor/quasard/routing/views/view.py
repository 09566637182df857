"""What the single view and the merged view have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from attrs import frozen

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.runtime import Action
from quasard.routing.servers.registry import Registry
from quasard.routing.servers.server import Server
from quasard.routing.views.changes import ListChanges
from quasard.routing.views.index import Index
from quasard.routing.views.resources import Links
from quasard.routing.views.toolset import Toolset
from quasard.routing.views.waiting import CatalogWait
from quasard.wire import codes
from quasard.wire.codec import Message, members_at
from quasard.wire.description import RESOURCES, TOOLS, Kind
from quasard.wire.envelope import Fault

EVERYTHING: Message = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True, "listChanged": True},
    "completions": {},
    "logging": {},
}


@frozen
class Directory:
    """What all the views of one daemon look things up in."""

    registry: Registry
    index: Index
    changes: ListChanges
    stateless_links: Links


class View(ABC):
    """Finds the server for each request of one client, and composes its lists."""

    toolset: Toolset

    def __init__(self, client: Client, directory: Directory) -> None:
        self._client = client
        self._directory = directory
        self._registry = directory.registry

    @abstractmethod
    def servers(self) -> list[Server]:
        """Those whose entries it lists."""

    @abstractmethod
    def server_info(self) -> Any: ...

    @abstractmethod
    def capabilities(self) -> Message: ...

    @abstractmethod
    def handshake(self) -> Message:
        """The members of the handshake's result that both eras have."""

    @abstractmethod
    def call_tool(self, call: Call) -> None: ...

    @abstractmethod
    def forward(self, call: Call) -> None:
        """Route any request that the daemon does not answer itself."""

    @abstractmethod
    def resource_owner(self, uri: str) -> tuple[Server, str]: ...

    @abstractmethod
    def tool_owner(self, name: str) -> tuple[Server, str] | None:
        """The server of a tool and its name there, as far as that is known now."""

    @abstractmethod
    def awaited_for_name(self, name: str) -> list[Server]:
        """The servers whose next catalog may have a tool or prompt that is not known now."""

    @abstractmethod
    def _answer_list(self, call: Call, kind: Kind) -> None: ...

    def _awaited_for_resource(self, uri: str) -> list[Server]:
        return []

    def notify_server(self, message: Message) -> None:
        """Pass on a notification that Quasar does not know, if the view has one server."""
        server = self._registry.servers.get(self._client.origin.server or "")
        process = server.pool.assigned.get(self._client) if server else None
        if process is not None and process.relay is not None and process.was_ready:
            process.relay.notify(message)

    def find_tool(self, name: str) -> Message | None:
        """A tool's entry as its server listed it, from what is known now."""
        found = self.tool_owner(name)
        description = found[0].catalog.description(self._client) if found else None
        entry = description.entries(TOOLS).get(found[1]) if found and description else None
        return None if entry is None else members_at(entry)

    def list_entries(self, call: Call, kind: Kind) -> None:
        servers = self.servers()
        for server in servers if kind is RESOURCES else ():
            server.refresh_resources(self._client)
        self.when_settled(call, servers, kind, partial(self._answer_list, call, kind))

    def with_resource(
        self, call: Call, uri: str | None, then: Callable[[Server, str], None]
    ) -> None:
        if uri is None:
            raise Fault(codes.INVALID_PARAMS, "params.uri must be a string")
        servers = self._awaited_for_resource(uri)
        self.when_settled(call, servers, RESOURCES, lambda: then(*self.resource_owner(uri)))

    def when_settled(
        self, call: Call, servers: list[Server], kind: Kind | None, then: Action
    ) -> None:
        def settled() -> None:
            try:
                self._registry.check_running()
                then()
            except Fault as fault:
                call.fail(fault)

        wait = CatalogWait(self._client, kind, settled)
        call.hold(lambda *_: wait.cancel())
        # A merged list is useful without one server. Any other answer needs its server.
        optional = self.toolset.merged and call.method not in ("tools/call", "prompts/get")
        wait.begin(servers, optional=optional)
