"""The files that an entry's `watch` names."""

from __future__ import annotations

import hashlib

from quasard.config.file_snapshot import snapshot_glob
from quasard.config.spec import Command, EntryError, ServerSpec


def globs(spec: ServerSpec) -> list[tuple[str, str]]:
    """Each glob, after the folder that it starts from."""
    if not spec.watch:
        return []
    try:
        target = spec.recipe.resolve(None, {})
    except EntryError:
        return []
    return [(target.cwd, glob) for glob in spec.watch] if isinstance(target, Command) else []


def state(spec: ServerSpec) -> str:
    """Changes when any of them does, also while no daemon runs."""
    found = [sorted(snapshot_glob(*each).files.items()) for each in globs(spec)]
    return hashlib.sha256(repr(found).encode(errors="replace")).hexdigest()[:32]
