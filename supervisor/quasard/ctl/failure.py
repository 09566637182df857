"""How a command fails: one message on stderr, and an exit code that scripts can rely on."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

FAILED = 1
USAGE = 2
UNHEALTHY = 3
NOT_FOUND = 4
NO_DAEMON = 69
INTERRUPTED = 130


class Failure(Exception):
    """An error that ends the command. Its message is made safe for a terminal when printed."""

    def __init__(self, message: str, code: int = FAILED) -> None:
        super().__init__(message)
        self.code = code


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest names, led by a space; empty if none is near."""
    import difflib

    spellings = {candidate.casefold(): candidate for candidate in known}
    near = difflib.get_close_matches(name.casefold(), spellings)
    if not near:
        return ""
    return f" Did you mean {' or '.join(repr(spellings[match]) for match in near)}?"


def no_such_server(name: str, known: Iterable[str], config: str) -> Failure:
    names = list(known)
    hint = did_you_mean(name, names) or f" It has: {', '.join(names) or 'none'}."
    return Failure(f"no server named {name!r} in {config}.{hint}", NOT_FOUND)
