"""Eight agents open in one project at once, each wanting three real servers from npm."""

from __future__ import annotations

import contextlib
import json
import select
import sys
import time
from collections.abc import Sequence
from time import perf_counter

from bench import install, usage
from bench.client import Client
from bench.entrants import Socket
from bench.errors import WrongReply
from bench.results import Metric, Target
from bench.run import Run
from bench.sandbox import command_of

_AGENTS = 8
_TABLE = "8 agents × 3 npx servers"
LISTS = Metric(_TABLE, "Until all agents have their tools", "ms")
MEMORY = Metric(_TABLE, "Proportional memory of it all", "MiB")

ALONE = "no supervisor"
MERGED = "Quasar, a bridge an agent"
ADOPTED = "Quasar, a bridge a server"
FIRST = "Quasar, the first agents ever"
COLD = "Quasar, not yet running"

TARGETS = tuple(
    Target(metric, way, rule, times, (ALONE,))
    for metric, rule, times in ((LISTS, "20 × sooner", 1 / 20), (MEMORY, "a third", 1 / 3))
    for way in (MERGED, ADOPTED)
)


class _Project(Socket):
    """Quasar in a project with three real servers that npx starts."""

    def __init__(self) -> None:
        def npx(name: str, *arguments: str) -> dict[str, object]:
            package = f"@modelcontextprotocol/server-{name}"
            return {"command": "npx", "args": ["-y", package, *arguments]}

        servers = {name: npx(name) for name in ("everything", "memory")}
        super().__init__(servers | {"filesystem": npx("filesystem", ".")})
        # npx finds them installed and asks no registry, which is its quickest start.
        (self.sandbox.project / "node_modules").symlink_to(install.NPM_PREFIX / "node_modules")
        self.sandbox.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}

    def wait_process_count(self, count: int) -> None:
        """Wait until those that were replaced have gone."""
        while True:
            rows = json.loads(self.sandbox.run(self.ctl("status", "--json")))["servers"]
            if sum(len(row["pids"]) for row in rows) <= count:
                return


def measure(run: Run) -> None:
    if not run.with_peers:
        print("  skipped, like the peers", file=sys.stderr)
        return
    wanted: set[str] = set()
    for way in run.interleaved([ALONE, MERGED, ADOPTED, FIRST, COLD], rounds=3):
        with contextlib.closing(_Project()) as project, run.attempt(way, LISTS, MEMORY, seconds=90):
            seconds, found = _open_agents(project, way)
            run.results.add(LISTS, way, seconds)
            roots = [pid for pid in (project.pid, *project.piped) if pid]
            family = [process for pid in roots for process in usage.tree(pid)]
            run.results.add(MEMORY, way, usage.proportional(family))
            wanted = wanted or found[0]
            if not wanted or not all(wanted <= names for names in found):
                raise WrongReply("an agent lacks tools that it has without a supervisor")


def _open_agents(project: _Project, way: str) -> tuple[float, list[set[str]]]:
    """How long it took, and each agent's tools."""
    if way == ALONE:
        commands = [command_of(entry) for entry in project.servers.values()]
    elif way == ADOPTED:
        commands = [list(map(str, project.ctl("connect", name))) for name in project.servers]
    else:
        commands = [list(map(str, project.ctl("connect")))]

    start = perf_counter()
    if way != ALONE:
        project.launch()
        project.wait_listening()
        if way != COLD:
            project.sandbox.run(project.ctl("up"))
            time.sleep(1)  # One of them asks for roots only a moment after its start.
            if way != FIRST:
                earlier = [Client(project.pipe(command)) for command in commands]
                _list_side_by_side(earlier)
                for client in earlier:
                    client.close()
                project.wait_process_count(len(project.servers))
            start = perf_counter()
    agents = [[Client(project.pipe(command)) for command in commands] for _ in range(_AGENTS)]
    _list_side_by_side([client for agent in agents for client in agent])
    seconds = perf_counter() - start
    return seconds, [
        {tool["name"].rpartition("__")[2] for client in agent for tool in client.wait()["tools"]}
        for agent in agents
    ]


def _list_side_by_side(clients: Sequence[Client]) -> None:
    in_handshake, waiting = set(clients), {client.link.fileno(): client for client in clients}
    for client in clients:
        client.begin_handshake()
    while waiting:
        for fd in select.select(waiting, [], [])[0]:
            if not (client := waiting[fd]).read():
                continue
            if client in in_handshake:
                in_handshake.remove(client)
                client.end_handshake()
                client.ask("tools/list", {})
            else:
                del waiting[fd]
