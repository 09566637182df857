"""Two flag files that outlast a daemon: this config was once started, and `down` was run last."""

from __future__ import annotations

import os

from quasard.host.paths import Places, write_private


def note_start(places: Places) -> None:
    try:
        write_private(os.path.join(places.state, "started"), b"")
        clear_down(places)
    except OSError:
        return  # A full disk must not keep the daemon from running.


def was_started(places: Places) -> bool:
    return os.path.exists(os.path.join(places.state, "started"))


def note_down(places: Places) -> None:
    write_private(os.path.join(places.state, "down"), b"")


def clear_down(places: Places) -> None:
    try:
        os.unlink(os.path.join(places.state, "down"))
    except FileNotFoundError:
        return


def is_down(places: Places) -> bool:
    return os.path.exists(os.path.join(places.state, "down"))
