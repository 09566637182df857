"""One snapshot of a server, for everything that shows its state."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from quasard.routing import keys, names
from quasard.wire.description import TOOLS

if TYPE_CHECKING:
    from quasard.routing.instance import Instance
    from quasard.routing.router import Router
    from quasard.routing.server import Server


def instance_state(instance: Instance) -> str:
    if instance.retiring:
        return "stopping"
    if instance.ending is not None:
        return "backoff"
    return "starting" if instance.offer is None else "ready"


def state(server: Server) -> tuple[str, str]:
    """Its state, and the reason for it."""
    found, detail = running_state(server)
    if server.problem is not None:
        return "invalid", f"{server.problem.reason} (its last good settings are {found})"
    return found, detail


def running_state(server: Server) -> tuple[str, str]:
    states = {instance_state(instance): instance for instance in server.instances.values()}
    if server.draining or (server.leaving and not states):
        calls = sum(len(instance.calls) for instance in server.leaving)
        return "stopping", f"waiting for {calls} open calls" if calls else "waiting for it to exit"
    if server.refusal is not None:
        return "stopped", "stopped by quasarctl"
    if "backoff" in states:
        return "backoff", server.backoff_text(states["backoff"])
    if "ready" in states:
        every = [instance.key for instance in server.processes]
        several = f"{len(every)} processes, {keys.why_split(server.spec, every)}"
        return "ready", several if len(every) > 1 else ""
    if states:
        again = f"; last time it {server.last_exit}" if server.last_exit else ""
        return "starting", "waiting for its handshake and lists" + again
    if keys.scope_of(server.spec) == "project":
        return "idle", "starts for each project that uses it"
    if scope(server) == "client":
        return "idle", "starts for each client that calls it"
    return "idle", "starts at the next call"


def scope(server: Server) -> str:
    return keys.scope_now(server.spec, server.memory.facts)


def tool_count(server: Server) -> int:
    live = [instance.offer for instance in server.instances.values() if instance.offer]
    tools = {
        name for offer in live or server.catalog.every_offer() for name in offer.entries(TOOLS)
    }
    if server.spec.allow_tools is None and not server.spec.deny_tools:
        return len(tools)
    return sum(names.allows(server.spec, name) for name in tools)


def client_counts(router: Router) -> Counter[str]:
    """For each server, the clients that have used it or are connected to it alone."""
    counts: Counter[str] = Counter()
    for session in router.sessions:
        name = session.view.name
        counts.update([server.name for server in session.seats] if name is None else [name])
    return counts
