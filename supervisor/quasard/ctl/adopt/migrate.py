"""What the daemon does with adopt's records when it starts. Keep this module quick to import."""

from __future__ import annotations

from contextlib import suppress

from quasard.config.spec import ConfigError, EntryError
from quasard.ctl.adopt.records import Store
from quasard.ctl.failure import Failure
from quasard.host.paths import Places

# Damaged records can also hold bad UTF-8, an unknown client, or nesting without end.
_UNUSABLE = (OSError, Failure, ConfigError, EntryError, ValueError, KeyError, RecursionError)


def migrate_scopes(places: Places) -> list[str]:
    """Turn each `"scope": "project"` that 0.1.0's adopt wrote into `"auto"`, once.

    Returns the names of the entries changed. If the file cannot be edited or the records cannot be
    read, nothing changes, and the next call tries again.
    """
    with suppress(*_UNUSABLE):
        if any(run.old_scopes for run in Store(places).read().runs):
            from quasard.ctl.adopt import old_scopes

            return old_scopes.migrate(places)
    return []
