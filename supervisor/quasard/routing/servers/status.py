"""Frozen snapshots of a server, so that `status`, the metrics and systemd cannot disagree."""

from copy import deepcopy

from attrs import Factory, frozen

from quasard.config.spec import ServerSpec, Unusable
from quasard.routing.processes.lifecycle import State
from quasard.routing.processes.process import Process
from quasard.routing.processes.slot import Key
from quasard.routing.servers import keys
from quasard.routing.servers.counters import Counters
from quasard.routing.servers.registry import Registry
from quasard.routing.servers.server import Server


@frozen
class ServerStatus:
    """One row of `status`."""

    name: str
    state: str
    detail: str
    clients: int
    scope: str = "shared"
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
    if server.problem is not None:
        problem = server.problem
        state, detail = problem.state, f"{problem.reason} (its last good settings are {state})"
    elif isinstance(entry, Unusable) and not processes:
        state, detail = entry.state, entry.reason
    pids = tuple(filter(None, (process.supervisor.pid for process in processes)))
    eras = frozenset(process.description.era for process in processes if process.description)
    counters, scope = deepcopy(server.counters), _scope(server)
    return ServerStatus(name, state, detail, clients, scope, counters, pids, eras, _open(server))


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
    pool, spec = server.pool, server.wanted.spec
    states = {process_state(process): process for process in pool.live}
    if pool.outdated or (pool.processes and not states):
        calls = _open(server)
        return "stopping", f"waiting for {calls} open calls" if calls else "waiting for it to exit"
    if server.wanted.refusal is not None:
        return "stopped", "stopped by quasarctl"
    if "backoff" in states:
        return "backoff", states["backoff"].backoff_text()
    if "ready" in states:
        every = [process.slot.key for process in pool.processes]
        return "ready", f"{len(every)} processes, {_why_split(spec, every)}" if every[1:] else ""
    if states:
        again = f"; last time it {server.last_exit}" if server.last_exit else ""
        return "starting", "waiting for its handshake and lists" + again
    starts = {"project": "for each project that uses it", "client": "for each client that calls it"}
    return "idle", "starts " + starts.get(_scope(server), "at the next call")


def _why_split(spec: ServerSpec, every: list[Key]) -> str:
    reasons = []
    if any(key.client is not None for key in every):
        asks = "it asks for sampling or elicitation"
        because = spec.implied_because or ("scope is client" if spec.scope == "client" else asks)
        reasons.append(f"one per client: {because}")
    elif len({key.place for key in every}) > 1:
        reasons.append(f"one per project: {spec.implied_because or 'scope is project'}")
    if len({(key.roots, key.capabilities) for key in every if key.client is None}) > 1:
        reasons.append("one per set of roots and capabilities: it asks for roots")
    if len({key.era for key in every} - {None}) > 1:
        reasons.append("one per protocol era: it speaks both")
    return "; ".join(reasons) or "an old one is stopping"
