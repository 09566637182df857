"""The tools that `quasarctl` shows: what a client in the caller's place would be listed."""

from __future__ import annotations

from typing import Any

import trio

from quasard.listeners import origins
from quasard.routing.client import Client
from quasard.routing.router import Router
from quasard.routing.views.toolset import MERGED
from quasard.routing.views.waiting import CatalogWait
from quasard.wire.codec import Message, load
from quasard.wire.description import TOOLS
from quasard.wire.envelope import Fault


async def find(router: Router, wanted: list[str], params: dict[str, Any]) -> dict[str, Any]:
    match, servers = params.get("match"), router.registry.servers
    origin = origins.from_params(params, trusted=True, quasarctl=True)
    client, settled = Client(router.runtime, origin), trio.Event()
    wait = CatalogWait(client, TOOLS, settled.set)
    try:
        # A call to one server's tool should not wait for another server to start.
        meant = [name for name in wanted if match and match.startswith(name + "__")]
        wait.begin([servers[name] for name in meant or wanted if name in servers], optional=True)
        router.runtime.flush()
        await settled.wait()
        router.registry.check_running()
        found, unavailable = [], {}
        for name in wanted:
            try:
                found += _tools_of(router, name, client, match)
            except Fault as fault:
                unavailable[name] = str(fault)
        return {"tools": found, "unavailable": unavailable}
    finally:
        wait.cancel()
        client.close()


def _tools_of(router: Router, name: str, client: Client, match: str | None) -> list[Message]:
    server = router.registry.server(name)
    description = server.catalog.description(client)
    if description is None or server.wanted.refusal is not None:
        raise server.catalog.failure(client) or Fault(0, f"{name} is still starting")
    entries = description.entries(TOOLS)
    own = list(entries)
    if match is not None:
        guesses = {match, match.removeprefix(name + "__")}
        if (hashed := router.directory.index.find(TOOLS, match)) and hashed[0] is server:
            guesses.add(hashed[1])
        own = [tool for tool in guesses if tool in entries]
    return [
        load(entries[tool]) | {"server": name, "merged_name": MERGED.name(name, tool)}
        for tool in MERGED.allowed(server.wanted.spec, own)
    ]
