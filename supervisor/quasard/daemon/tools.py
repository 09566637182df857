"""The tools that `quasarctl` shows: what a client in the caller's place would be listed."""

from __future__ import annotations

from typing import Any

import trio
from msgspec import Raw

from quasard.routing import names
from quasard.routing.call import Call
from quasard.routing.catalog import when_settled
from quasard.routing.router import Router
from quasard.routing.server import Server
from quasard.routing.session import Session
from quasard.wire import envelope
from quasard.wire.codec import Message, load
from quasard.wire.description import TOOLS
from quasard.wire.envelope import Fault


class _Nobody:
    backlog = 0

    def send(self, message: Message, call: bytes | None) -> None:
        """It never says `initialized` and sends no request, so nothing comes."""


async def find(router: Router, wanted: list[str], params: dict[str, Any]) -> dict[str, Any]:
    match = params.get("match")
    session = Session(
        router, _Nobody(), folder=params.get("cwd"), environ=params.get("env"), casual=True
    )
    call = Call(session, TOOLS.method, envelope.request(Raw(b"0"), TOOLS.method), {})
    try:
        # A call to one server's tool should not wait for another server to start.
        meant = [name for name in wanted if match and match.startswith(name + "__")]
        servers = [router.servers[name] for name in meant or wanted if name in router.servers]
        settled = trio.Event()
        when_settled(call, servers, settled.set)
        await settled.wait()
        found, unavailable = [], {}
        for name in wanted:
            try:
                found += _tools_of(router.server(name), session, match)
            except Fault as fault:
                unavailable[name] = str(fault)
        return {"tools": found, "unavailable": unavailable}
    finally:
        call.cancel()
        session.close()


def _tools_of(server: Server, session: Session, match: str | None) -> list[Message]:
    offer = server.catalog.offer(session)
    if offer is None or server.refusal is not None:
        raise server.catalog.failure(session) or Fault(0, f"{server.name} is still starting")
    entries = offer.entries(TOOLS)
    own = list(entries)
    if match is not None:
        marked = server.router.index.find(TOOLS, match)
        guesses = {match, match.removeprefix(server.name + "__")}
        if marked is not None and marked[0] is server:
            guesses.add(marked[1])
        own = [name for name in guesses if name in entries]
    return [
        load(entries[name])
        | {"server": server.name, "merged_name": names.merged_name(server.name, name)}
        for name in own
        if names.allows(server.spec, name)
    ]
