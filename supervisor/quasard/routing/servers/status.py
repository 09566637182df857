"""Frozen snapshots of a server, so that `status`, the metrics and systemd cannot disagree."""

from copy import deepcopy

from attrs import Factory, frozen

from quasard.config.spec import Unusable
from quasard.routing.processes import classify
from quasard.routing.processes.lifecycle import State
from quasard.routing.processes.process import Process
from quasard.routing.servers import keys
from quasard.routing.servers.counters import Counters
from quasard.routing.servers.registry import Registry
from quasard.routing.servers.server import Server

_MOST_NAMES = 8


@frozen
class ServerStatus:
    """One row of `status`."""

    name: str
    state: str
    detail: str
    clients: int
    scope: str = "shared"
    sharing: str = ""
    counters: Counters = Factory(Counters)
    pids: tuple[int, ...] = ()
    eras: frozenset[str] = frozenset()
    open_calls: int = 0


def snapshot(registry: Registry, name: str, clients: int) -> ServerStatus:
    entry, server = registry.entries.get(name), registry.find(name)
    if server is None:
        assert isinstance(entry, Unusable)
        return ServerStatus(name, entry.state, entry.reason, clients)
    processes, (state, detail) = server.pool.processes, _running_state(server)
    why = sharing(server)
    if state in ("ready", "idle"):
        detail = "; ".join(filter(None, (why, detail)))
    if server.problem is not None:
        problem = server.problem
        state, detail = problem.state, f"{problem.reason} (its last good settings are {state})"
    elif isinstance(entry, Unusable) and not processes:
        state, detail = entry.state, entry.reason
    pids = tuple(filter(None, (process.supervisor.pid for process in processes)))
    eras = frozenset(process.description.era for process in processes if process.description)
    counters, scope = deepcopy(server.counters), _scope(server)
    return ServerStatus(
        name, state, detail, clients, scope, why, counters, pids, eras, _open(server)
    )


def process_state(process: Process) -> str:
    if process.leaving:
        return "stopping"
    if process.state is State.BACKOFF:
        return "backoff"
    return "starting" if process.description is None else "ready"


def _scope(server: Server) -> str:
    return keys.effective_scope(server.wanted.spec, server.wanted.learned.facts)


def _open(server: Server) -> int:
    return sum(len(process.relay.calls) for process in server.pool.processes if process.relay)


def _running_state(server: Server) -> tuple[str, str]:
    pool = server.pool
    states = {process_state(process): process for process in pool.live}
    if pool.outdated or (pool.processes and not states):
        calls = _open(server)
        return "stopping", f"waiting for {calls} open calls" if calls else "waiting for it to exit"
    if server.wanted.refusal is not None:
        return "stopped", "stopped by quasarctl"
    if "backoff" in states:
        return "backoff", states["backoff"].backoff_text()
    if "ready" in states:
        count = len(pool.processes)
        return "ready", f"{count} processes{_why_split(pool.processes)}" if count > 1 else ""
    if states:
        again = f"; last time it {server.last_exit}" if server.last_exit else ""
        return "starting", "waiting for its handshake and lists" + again
    starts = {"project": "for each project that uses it", "client": "for each client that calls it"}
    return "idle", "starts " + starts.get(_scope(server), "at the next call")


def sharing(server: Server) -> str:
    """In a few words, why the server is shared or private."""
    spec, facts = server.wanted.spec, server.wanted.learned.facts
    word = {"client": "private", "project": "per project"}.get(_scope(server), "shared")
    if spec.scope != "auto":
        return f"{word}: its scope is {spec.scope}"
    if facts.asks_questions:
        return f"{word}: it asks for sampling or elicitation"
    if spec.known is not None:
        return f"{word}: it {spec.known.reason}"
    if facts.only_reads is None:
        return f"{word} until its tools are known"
    if facts.only_reads:
        return f"{word}: its tools only read"
    writer = next(filter(None, map(classify.first_writer, server.catalog.every())), None)
    return f"{word}: {writer[:60]} may write" if writer else f"{word}: its tools may write"


def _why_split(processes: list[Process]) -> str:
    """What the keys of the shared processes differ in. It gives variables by name only."""
    shared = [each.slot.key for each in processes if not (each.leaving or each.slot.private)]
    variables = [set(key.variables) for key in shared] or [set()]
    names = sorted({name for name, _ in set.union(*variables) - set.intersection(*variables)})
    differences = [
        *(["folder"] if len({(key.folder, key.inode) for key in shared}) > 1 else []),
        *(["roots"] if len({key.roots for key in shared}) > 1 else []),
        *(["capabilities"] if len({key.capabilities for key in shared}) > 1 else []),
        *names[:_MOST_NAMES],
        *([f"{len(names) - _MOST_NAMES} more"] if names[_MOST_NAMES:] else []),
    ]
    if differences:
        because = " (it asks for roots)" if any(key.roots for key in shared) else ""
        return f", for agents that differ in {', '.join(differences)}{because}"
    return ", since a call blocked the first" if len(set(shared)) < len(shared) else ""
