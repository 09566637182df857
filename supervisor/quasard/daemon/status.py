"""The JSON behind `quasarctl status`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from quasard.config.spec import Unusable
from quasard.daemon.world import RealWorld
from quasard.routing.processes.process import Process
from quasard.routing.processes.slot import Key
from quasard.routing.router import Router
from quasard.routing.servers.registry import Registry
from quasard.routing.servers.server import Server
from quasard.routing.servers.status import ServerStatus, process_state
from quasard.routing.views.toolset import SINGLE
from quasard.wire.description import TOOLS

Row = dict[str, Any]


def row(registry: Registry, status: ServerStatus) -> Row:
    """A server's row, with its memory still at 0."""
    entry, counters = registry.entries.get(status.name), status.counters
    invalid = isinstance(entry, Unusable) and entry.state == "invalid"
    return {
        "name": status.name,
        "state": status.state,
        "scope": status.scope,
        "sharing": status.sharing,
        "pids": list(status.pids),
        "restarts": counters.restarts,
        "clients": status.clients,
        "tools": _tool_count(registry.servers.get(status.name)),
        "calls": counters.calls,
        "errors": counters.errors,
        "rss_bytes": 0,
        "detail": status.detail,
        "latency_ms": round(counters.recent_seconds * 1000, 3) if counters.calls else None,
        "era": "both" if len(status.eras) > 1 else next(iter(status.eras), None),
        "open_calls": status.open_calls,
        "problem": entry.reason if isinstance(entry, Unusable) and invalid else None,
    }


def details(world: RealWorld, name: str, server: Server | None) -> Row:
    log, processes = world.server_log(name), server.pool.processes if server else []
    learned = server.wanted.learned if server else None
    return {
        "executable": next(filter(None, (each.supervisor.executable for each in processes)), None),
        "last_exit": server.last_exit if server else None,
        "learned": list(filter(None, map(learned.describe, learned.evidence))) if learned else [],
        "stderr_tail": log.tail(),
        "log": log.path,
        "processes": [_process(process, world.now()) for process in processes],
    }


def summary(router: Router, error: str | None) -> str:
    """One line, for systemd."""
    states = Counter(each.state for each in router.status(router.registry.entries))
    line = ", ".join(f"{count} {state}" for state, count in states.items()) or "no servers"
    return line + ("; the last save was rejected" if error else "")


def _tool_count(server: Server | None) -> int:
    if server is None:
        return 0
    catalogs = server.catalog.live() or server.catalog.every()
    tools = {name for catalog in catalogs for name in catalog.entries(TOOLS)}
    return len(SINGLE.allowed(server.wanted.spec, tools))


def _process(process: Process, now: float) -> Row:
    relay, description = process.relay, process.description
    return {
        "pid": process.supervisor.pid,
        "state": process_state(process),
        "era": description and description.era,
        "key": _describe(process.slot.key),
        "clients": [each.label for each in sorted(process.slot.clients, key=lambda c: c.number)],
        "uptime_seconds": round(now - relay.connected_at, 1) if relay and description else 0,
    }


def _names(key: Key) -> str:
    names = [name for name, _ in key.variables]
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")


def _describe(key: Key) -> str:
    parts = [
        key.client is not None and "one client",
        key.folder and f"in {key.folder}",
        key.variables and "with its own " + _names(key),
        key.roots and "roots " + (", ".join(key.roots.uris) or "(none)"),
    ]
    return ", ".join(part for part in parts if isinstance(part, str) and part) or "everyone"
