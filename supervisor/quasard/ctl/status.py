"""`status`: the daemon's snapshot, as a person reads it."""

from __future__ import annotations

import os

from quasard.ctl import table
from quasard.ctl.control import ask
from quasard.ctl.failure import UNHEALTHY
from quasard.ctl.text import count, one_line, paint, print_json, safe, screen_width, wrap
from quasard.host.paths import Places, find_config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any

_LABEL_WIDTH = len("executable  ")
_PATHS = ("executable", "log")


def show(config: str | None, name: str | None, *, as_json: bool) -> int:
    status = ask(Places(find_config(config)[0]), "status", name=name, memory=True)
    if as_json:
        print_json(status)
    else:
        print("\n".join(render(status, table.AT_A_GLANCE, in_full=bool(name))))
    unwell = status["config_error"] or any(map(table.is_unwell, status["servers"]))
    return UNHEALTHY if unwell else 0


def render(status: dict[str, Any], columns: Sequence[str], *, in_full: bool) -> Iterator[str]:
    width = screen_width()
    about = f"pid {status['pid']}, up {table.duration(status['uptime_seconds'])}"
    about += f", {count(status['clients'], 'client')}"
    yield paint(one_line(_from_home(status["config"])), "bold") + paint(f"  {about}", "dim")
    if error := status["config_error"]:
        rejected = f"The file is not in effect as saved: {one_line(error)}"
        yield from (paint(line, "red") for line in wrap(rejected, width))
    for warning in status["warnings"]:
        yield from (paint(line, "yellow") for line in wrap(f"warning: {one_line(warning)}", width))
    yield ""
    if in_full:
        yield from _one_server(status["servers"][0], width)
    elif status["servers"]:
        yield from table.table(status["servers"], columns, width)
    else:
        yield "No servers yet. Add one with `quasarctl add`."


def _one_server(server: dict[str, Any], width: int | None) -> Iterator[str]:
    state = server["state"]
    shown = paint(state, table.STATE_STYLES.get(state, "dim"))
    yield f"{paint(one_line(server['name']), 'bold')}  {shown}"
    for label, value in _facts(server):
        # A path is left for the terminal to fold, so that it can be copied in one piece.
        room = None if width is None or label in _PATHS else width - _LABEL_WIDTH - 2
        if value not in (None, ""):
            for row, line in enumerate(wrap(one_line(str(value)), room)):
                yield f"  {paint(('' if row else label).ljust(_LABEL_WIDTH), 'dim')}{line}"
    if tail := server.get("stderr_tail"):
        yield ""
        yield paint("Its last lines on stderr:", "dim")
        yield from (f"  {safe(line)}" for line in tail)


def _facts(server: dict[str, Any]) -> Iterator[tuple[str, object]]:
    yield "why", table.reason(server)
    yield "executable", server.get("executable")
    yield "scope", server["scope"]
    yield "sharing", None if server["sharing"] in server["detail"] else server["sharing"]
    yield "tools", server["tools"]
    calls = f"{server['calls']}, {server['errors']} failed, {server['open_calls']} open"
    if server["latency_ms"] is not None:
        calls += f", lately {table.latency(server['latency_ms'])} each"
    yield "calls", calls
    yield "memory", table.size(server["rss_bytes"]) if server.get("rss_bytes") else None
    yield "restarts", server["restarts"]
    yield "last exit", server.get("last_exit")
    for row, fact in enumerate(server.get("learned", ())):
        yield "" if row else "learned", fact
    for job in server.get("jobs", ()):
        yield "job", f"pid {job['pid']}, {job['command']}"
    yield "log", _from_home(server.get("log") or "")
    for process in server.get("processes", ()):
        age = process["uptime_seconds"]
        if not (process["pid"] or age or process["clients"]):
            continue
        parts = (
            process["pid"] and f"pid {process['pid']}",
            process["state"],
            age and f"up {table.duration(age)}",
            process["era"] and f"{process['era']} protocol",
            process["key"],
        )
        yield "process", ", ".join(filter(None, parts))
        for row, client in enumerate(process["clients"]):
            yield "" if row else "  used by", client


def _from_home(path: str) -> str:
    home = os.path.join(os.path.expanduser("~"), "")
    return os.path.join("~", path.removeprefix(home)) if path.startswith(home) else path
