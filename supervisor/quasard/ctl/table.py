"""The table of servers. It is drawn without rich, whose import would make `status` too slow."""

from __future__ import annotations

from quasard.ctl.text import cells, one_line, pad, paint, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Server = dict[str, Any]

STATE_STYLES = {
    "ready": "green",
    "starting": "yellow",
    "stopping": "yellow",
    "idle": "cyan",
    "backoff": "red",
    "invalid": "red",
    "waiting": "yellow",
}
# In these states the reason matters and the numbers do not, so it takes their place.
_NOT_RUNNING = ("backoff", "stopped", "disabled", "invalid", "waiting")
_GAP = "  "


def size(count: int | None) -> str:
    if not count:
        return "-"
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 1):.0f} MB"


def latency(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "-"
    if milliseconds >= 1000:
        return f"{milliseconds / 1000:.1f} s"
    return f"{milliseconds:.{1 if milliseconds < 10 else 0}f} ms"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _pids(server: Server) -> str:
    first, *others = server["pids"] or ["-"]
    return f"{first}+{len(others)}" if others else str(first)


_COLUMNS: dict[str, Callable[[Server], object]] = {
    "PID": _pids,
    "TOOLS": lambda server: server["tools"],
    "CLIENTS": lambda server: server["clients"],
    "CALLS": lambda server: server["calls"],
    "ERRORS": lambda server: server["errors"],
    "RESTARTS": lambda server: server["restarts"],
    "LATENCY": lambda server: latency(server.get("latency_ms")),
    "MEMORY": lambda server: size(server.get("rss_bytes")),
}
AT_A_GLANCE = ("PID", "TOOLS", "CLIENTS", "CALLS", "RESTARTS", "MEMORY")
LIVE = ("CLIENTS", "CALLS", "ERRORS", "RESTARTS", "LATENCY", "MEMORY")


def is_unwell(server: Server) -> bool:
    return server["state"] in ("backoff", "invalid", "waiting") or bool(server.get("problem"))


def reason(server: Server) -> str:
    """Why the server is as it is, on one line."""
    detail, problem = server["detail"], server.get("problem")
    if problem and problem not in detail:
        detail = "; ".join(filter(None, (detail, f"its entry is now invalid: {problem}")))
    return one_line(detail)


def table(servers: Sequence[Server], columns: Sequence[str], width: int | None) -> list[str]:
    """A heading and a row for each server. With a `width`, reasons are wrapped to fit it."""
    names = [one_line(server["name"]) for server in servers]
    numbers = [[str(_COLUMNS[column](server)) for column in columns] for server in servers]
    name_width = max(map(cells, ("SERVER", *names)))
    state_width = max(map(len, ("STATE", *(server["state"] for server in servers))))
    widths = [max(map(len, column)) for column in zip(columns, *numbers, strict=True)]
    indent = name_width + state_width + 2 * len(_GAP)
    room = None if width is None else width - indent

    def aligned(row: Sequence[str]) -> str:
        return _GAP.join(map(str.rjust, row, widths))

    heading = _GAP.join((pad("SERVER", name_width), pad("STATE", state_width), aligned(columns)))
    lines = [paint(heading, "bold")]
    for server, name, row in zip(servers, names, numbers, strict=True):
        state, why = server["state"], reason(server)
        style = "" if is_unwell(server) else "dim"
        rest = [paint(line, style) for line in wrap(why, room) if line]
        if state not in _NOT_RUNNING or not rest:
            figures = aligned(row)
            if rest and (room is None or len(figures + _GAP) + cells(why) <= room):
                figures += _GAP + rest.pop()
            rest.insert(0, figures)
        shown = paint(state, STATE_STYLES.get(state, "dim")) + " " * (state_width - len(state))
        lines.append(_GAP.join((pad(name, name_width), shown, rest[0])))
        lines += (" " * indent + line for line in rest[1:])
    return lines
