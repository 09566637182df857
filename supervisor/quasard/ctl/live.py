"""`status --watch`: the table, redrawn until Ctrl-C."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

from quasard.ctl import table
from quasard.ctl.control import Session, ask
from quasard.ctl.failure import Failure
from quasard.ctl.status import render
from quasard.ctl.text import one_line, paint
from quasard.host.paths import Places

REFRESH_SECONDS = 1


def watch(places: Places, name: str | None) -> None:
    with Session(places) as session:
        session.ask("status", name=name)  # Fail now on a wrong name or a missing daemon.
    with contextlib.suppress(KeyboardInterrupt):
        if not sys.stdout.isatty():
            for frame in _frames(places, name):
                print(frame, end="\n\n", flush=True)
            return
        # Stdout is not redirected, so the code that picks colours and widths still sees a terminal.
        with Live(
            console=Console(), screen=True, auto_refresh=False, redirect_stdout=False
        ) as live:
            for frame in _frames(places, name):
                text = Text.from_ansi(f"{frame}\n\n{paint('Ctrl-C leaves.', 'dim')}")
                live.update(text, refresh=True)


def _frames(places: Places, name: str | None) -> Iterator[str]:
    while True:
        try:
            status = ask(places, "status", name=name, memory=True)
        except Failure as failure:  # The view outlasts a restart of the daemon.
            yield paint(f"Waiting: {one_line(str(failure))}", "yellow")
        else:
            yield "\n".join(render(status, table.LIVE, in_full=bool(name)))
        time.sleep(REFRESH_SECONDS)
