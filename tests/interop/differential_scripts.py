"""What the agents of the differential test ask of each server, turn by turn.

A script takes two or more `differential.Player`s. It must run to its end whatever the answers.
"""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import ThreadingHTTPServer

from tests.interop.servers import deployer
from tests.support import outside

PORT = 8099  # Each run has a network of its own.


@dataclass(frozen=True)
class Script:
    """`varies` has patterns for what no two runs have in common. `beside` runs meanwhile."""

    play: Callable
    entry: Callable
    varies: tuple = ()
    beside: Callable = contextlib.nullcontext


def _git(folder, *arguments):
    subprocess.run(["git", *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def _make_repositories(agents):
    for folder in {agent.folder for agent in agents}:
        _git(folder, "init", "--initial-branch", "main")
        _git(folder, "commit", "--allow-empty", "--message", f"Begin {folder.name}")


def _others(agents, agent):
    return [other for other in agents if other is not agent]


def working_directory(*agents):
    """The first works in a worktree, and the rest in their own folders."""
    _make_repositories(agents)
    first, worktree = agents[0], agents[0].folder.with_name("worktree")
    _git(first.folder, "worktree", "add", "-b", "feature", worktree)
    places = {agent: agent.folder for agent in agents} | {first: worktree}
    for agent, place in places.items():
        agent.call("choose", "git_set_working_dir", {"path": str(place)}, shows=[place])
    for agent in agents:
        commit = {"message": f"Work of {agent.name}", "allowEmpty": True}
        agent.call("commit", "git_commit", commit, shows=[agent.name])
    for agent, place in places.items():
        agent.call("branch", "git_status", shows=["feature" if agent is first else "main"])
        agent.call(
            "log",
            "git_log",
            {"path": str(place), "maxCount": 3},
            shows=[f"Work of {agent.name}", agent.env["GIT_AUTHOR_EMAIL"]],
            lacks=[f"Work of {other.name}" for other in agents if places[other] != place],
        )


def transaction(first, *rest):
    def run(agent, label, sql, **right):
        agent.call(label, "execute_query", {"sql": sql}, **right)

    agents = (first, *rest)
    for agent in agents:
        run(agent, "create", "CREATE TABLE IF NOT EXISTS notes (author TEXT)")
    run(first, "begin", "BEGIN")
    for agent in agents:
        run(agent, "insert", f"INSERT INTO notes VALUES ('by {agent.name}')")
    run(first, "roll back", "ROLLBACK")
    run(first, "select", "FROM notes", lacks=["by "])
    for agent in rest:
        others = [f"by {other.name}" for other in _others(agents, agent)]
        run(agent, "select", "FROM notes", shows=[f"by {agent.name}"], lacks=others)
    for agent in agents:
        (agent.folder / "here.csv").write_text(f"place\nfolder {agent.folder.name}\n")
        run(agent, "relative path", "FROM 'here.csv'", shows=[f"folder {agent.folder.name}"])


def remote_session(*agents):
    targets = dict(zip(agents, ("staging", "production", "preview"), strict=False))
    for agent, target in targets.items():
        agent.call("too early", "deploy", shows=["nowhere"])
        agent.call("pick", "select_target", {"name": target}, shows=[target])
    for agent, target in targets.items():
        agent.call("deploy", "deploy", shows=[target])


@contextlib.contextmanager
def _deployer():
    with ThreadingHTTPServer(("127.0.0.1", PORT), deployer.Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def terminal(first, *rest):
    """The first's command prints a prompt, and its news only when the script lets it."""
    os.mkfifo(pipe := first.folder / "pipe")
    start = {"command": f"printf '>>> '; exec cat {pipe}", "timeout_ms": 30_000}
    with open(pipe, "r+b", buffering=0) as news:
        started = first.call("start", "start_process", start, shows=["PID"])
        pid = int(found[1]) if (found := re.search(r"PID (\d+)", started)) else 0
        read = {"pid": pid, "timeout_ms": 5000}
        first.call("prompt", "read_process_output", read, shows=[">>>"])
        news.write(b"\nthe news\n")
        for agent in rest:
            agent.call("sessions", "list_sessions", shows=["No active sessions"])
            agent.call("read", "read_process_output", read, shows=["No session"], fails=True)
        first.call("read", "read_process_output", read, shows=["the news"])
    for agent in (first, *rest):
        # It waits for input, since the server may lose the output of a command that ends at once.
        where = start | {"command": 'printf "$(pwd) $GIT_AUTHOR_EMAIL\\n>>> "; read line'}
        right = f"{agent.folder} {agent.env['GIT_AUTHOR_EMAIL']}"
        agent.call("where", "start_process", where, shows=[right])


def files(*agents):
    """An agent with no roots gets the server's argument, which is its folder."""
    places = {agent: agent.root or agent.folder for agent in agents}
    for agent, place in places.items():
        agent.let_start("list_allowed_directories", place)
        agent.call("allowed", "list_allowed_directories", shows=[place])
    for agent in agents:
        agent.call("write", "write_file", {"path": f"{agent.name}.txt", "content": agent.name})
    for agent in agents:
        for author, place in places.items():
            label, path = f"read {author.name}'s", {"path": str(place / f"{author.name}.txt")}
            if place == places[agent]:
                agent.call(label, "read_text_file", path, shows=[author.name])
            else:
                agent.call(label, "read_text_file", path, shows=["Access denied"], fails=True)


def graph(*agents):
    """Agents whose variable names the same file have the same graph."""
    for agent in agents:
        entity = {"name": f"by {agent.name}", "entityType": "note", "observations": []}
        agent.call("remember", "create_entities", {"entities": [entity]}, shows=[agent.name])
    for agent in agents:
        same = [f"by {other.name}" for other in agents if other.env == agent.env]
        apart = [f"by {other.name}" for other in agents if other.env != agent.env]
        agent.call("recall", "read_graph", shows=same, lacks=apart)


def commits(*agents):
    _make_repositories(agents)
    here = {"repo_path": "."}
    for agent in agents:
        (agent.folder / agent.name).write_text(agent.name)
        agent.call("add", "git_add", here | {"files": [agent.name]})
        agent.call("commit", "git_commit", here | {"message": f"Work of {agent.name}"})
        author = agent.env["GIT_AUTHOR_EMAIL"]
        agent.call("show", "git_show", here | {"revision": "HEAD"}, shows=[agent.name, author])
    for agent in agents:
        same = [f"Work of {other.name}" for other in agents if other.folder == agent.folder]
        apart = [f"Work of {other.name}" for other in agents if other.folder != agent.folder]
        agent.call("log", "git_log", here, shows=same, lacks=apart)


def thoughts(first, *rest):
    """Its one tool is marked read-only, and keeps a history."""

    def think(agent, number):
        thought = {"thought": "Hm.", "thoughtNumber": number, "totalThoughts": 3}
        thought |= {"nextThoughtNeeded": True, "branchFromThought": 1, "branchId": agent.name}
        right = [f'"thoughtHistoryLength": {number}', f'"{agent.name}"']
        others = [f'"{other.name}"' for other in _others((first, *rest), agent)]
        agent.call(f"thought {number}", "sequentialthinking", thought, shows=right, lacks=others)

    for number in 1, 2:
        for agent in (first, *rest):
            think(agent, number)
    first.leave()
    for agent in rest:
        think(agent, 3)


SCRIPTS = {
    "git-mcp-server": Script(working_directory, lambda: outside.node_program("git-mcp-server")),
    "motherduck": Script(
        transaction,
        lambda: outside.python_program("motherduck", "--db-path", ":memory:", "--read-write"),
    ),
    "mcp-remote": Script(
        remote_session,
        lambda: outside.node_program("mcp-remote", f"http://127.0.0.1:{PORT}/mcp"),
        beside=_deployer,
    ),
    "desktop-commander": Script(
        terminal,
        lambda: outside.node_program("desktop-commander", "--no-onboarding"),
        varies=(r"(?<=PID )\d+", r"(?<=Process )\d+"),
    ),
    "filesystem": Script(files, lambda: outside.node_server("filesystem", ".")),
    "memory": Script(graph, lambda: outside.node_server("memory")),
    "git": Script(commits, lambda: outside.python_program("git")),
    "thinking": Script(thoughts, lambda: outside.node_program("thinking")),
}
