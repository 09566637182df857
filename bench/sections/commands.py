"""Whole commands, from their launch to their exit."""

from __future__ import annotations

import json
import shlex
from functools import partial
from pathlib import Path

from bench import install, load
from bench.entrants import SERVER, Socket
from bench.errors import WrongReply, deadline
from bench.peers import SUPERVISORD
from bench.results import Metric, Target
from bench.run import Run, running
from bench.sandbox import Command, Sandbox, command_of, entry
from bench.server import filler

CTL = "quasarctl"
STATUS = Metric("Commands", "status", "ms")
CALL = Metric("Commands", "call", "ms")
_SIZES = {"1 MB": 1_000_000, "10 MB": 10_000_000}
_SMALL, _LARGE = _SIZES
TAIL = Metric("Commands on large files", "logs, the last 50 lines", "ms")
WHOLE_LOG = Metric("Commands on large files", "logs, every line", "ms")
ADOPT = Metric("Commands on large files", "adopt", "ms")
UNDO = Metric("Commands on large files", "adopt --undo", "ms")

TARGETS = (
    *(
        Target(metric, CTL, "half of supervisorctl status", 0.5, (SUPERVISORD,), 0, STATUS)
        for metric in (STATUS, CALL)
    ),
    Target(TAIL, _LARGE, "1.5 × a tenth of the size", 1.5, (_SMALL,)),
    *(Target(m, _LARGE, "15 × a tenth of the size", 15, (_SMALL,)) for m in (WHOLE_LOG, ADOPT)),
)


def measure(run: Run) -> None:
    with running(Socket()) as quasar:
        cases = [
            (STATUS, CTL, quasar.ctl("status"), "ready"),
            (CALL, CTL, quasar.ctl("call", "echo", "text=ticket"), "ticket"),
        ]
        if run.with_peers:
            cases.append((STATUS, SUPERVISORD, _start_supervisord(quasar.sandbox), "RUNNING"))
        for metric, name, command, wanted in run.interleaved(cases):
            with run.attempt(name, metric):
                seconds = load.typical(partial(quasar.sandbox.run, command, wanted), 0.15)
                run.results.add(metric, name, seconds)
        for label in run.interleaved(list(_SIZES), rounds=3):
            with run.attempt(label, TAIL, WHOLE_LOG):
                _logs(run, quasar, label)
            with run.attempt(label, ADOPT, UNDO, seconds=60), Sandbox() as sandbox:
                _adopt(run, sandbox, label)


def _start_supervisord(sandbox: Sandbox) -> Command:
    """Its status command, once that shows the server as running."""
    file, address = sandbox.home / "supervisord.conf", sandbox.home / "supervisord.sock"
    # It keeps a program's stdin open, so the server stays.
    file.write_text(
        f"[supervisord]\nnodaemon=true\nchildlogdir={sandbox.home}\n"
        f"[unix_http_server]\nfile={address}\n"
        f"[supervisorctl]\nserverurl=unix://{address}\n"
        "[rpcinterface:supervisor]\n"
        "supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
        f"[program:{SERVER}]\nstartsecs=0\ncommand={shlex.join(command_of(entry()))}\n"
    )
    sandbox.spawn([install.python_program("supervisor", "supervisord"), "-c", file])
    status: Command = [install.python_program("supervisor", "supervisorctl"), "-c", file, "status"]
    with deadline(30):
        while "RUNNING" not in load.retry(lambda: sandbox.run(status)):
            pass
    return status


def _logs(run: Run, quasar: Socket, label: str) -> None:
    text = filler(_SIZES[label]) + "the end\n"
    [folder] = quasar.sandbox.home.glob(".local/state/quasar/*/logs")
    Path(folder, f"{SERVER}.log").write_text(text)
    for metric, lines in ((TAIL, 50), (WHOLE_LOG, text.count("\n"))):
        command = quasar.ctl("logs", SERVER, "-n", str(lines))
        run.results.add(metric, label, load.timed(partial(quasar.sandbox.run, command, "the end")))
        if quasar.sandbox.run(command).count("\n") != lines:
            raise WrongReply(f"not {lines} lines")


def _adopt(run: Run, sandbox: Sandbox, label: str) -> None:
    """Claude Code's file grows like this, by the history that it keeps for each project."""
    history = [{"display": filler(110), "pastedContents": {}}] * 50
    project = {"allowedTools": [], "history": history, "mcpServers": {}}
    count = _SIZES[label] // len(json.dumps({"projects": {"": project}}, indent=2))
    file = sandbox.home / ".claude.json"
    sandbox.write(
        file,
        {
            "projects": {f"/home/me/project-{n}": project for n in range(count)},
            "mcpServers": {f"server-{n}": entry(tag=n) for n in range(10)},
        },
    )
    before, adopt = file.read_bytes(), [Socket.programs / "quasarctl", "adopt", "--yes"]
    run.results.add(ADOPT, label, load.timed(lambda: sandbox.run([*map(str, adopt)])))
    if not all("connect" in e["args"] for e in json.loads(file.read_text())["mcpServers"].values()):
        raise WrongReply("an entry was not adopted")
    run.results.add(UNDO, label, load.timed(lambda: sandbox.run([*map(str, adopt), "--undo"])))
    if file.read_bytes() != before:
        raise WrongReply("the file was not restored")
