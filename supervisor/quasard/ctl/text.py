"""Text for a terminal. Escape sequences from servers and files must never take effect."""

from __future__ import annotations

import os
import re
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TextIO

# The C0 and C1 controls but for tab and newline, and the marks that reorder what follows them.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def safe(text: str) -> str:
    """The text with its control characters spelled out. Line ends and tabs stay."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    """Safe text with its whitespace collapsed, so that it stays in one row."""
    return safe(" ".join(text.split()))


def has_colour(stream: TextIO) -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    # The old Windows console shows escapes as they are, and sets none of these.
    names = (os.environ.get(name) for name in ("TERM", "WT_SESSION", "TERM_PROGRAM"))
    return stream.isatty() and next(filter(None, names), "dumb") != "dumb"


def paint(text: str, style: str, stream: TextIO | None = None) -> str:
    """Colour text that is safe already, if `stream` (by default stdout) shows colours."""
    if not (style and text and has_colour(stream or sys.stdout)):
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def say(text: str = "", style: str = "") -> None:
    """Print any text to stdout, safely."""
    print(paint(safe(text), style))


def complain(text: str, label: str = "error") -> None:
    """Print any text to stderr, safely, as an "error" or a "warning"."""
    sys.stdout.flush()
    lead = paint(f"{label}:", "red" if label == "error" else "yellow", sys.stderr)
    print(lead, safe(text), file=sys.stderr)


def count(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{ending}"


def print_json(value: object) -> None:
    """Print JSON in ASCII alone, so that it is exact and still safe for a terminal."""
    import json

    print(json.dumps(value, indent=2))


def screen_width() -> int | None:
    """The terminal's columns, or None in a pipe, where lines are never cut or wrapped."""
    if not sys.stdout.isatty():
        return None
    return os.get_terminal_size(sys.stdout.fileno()).columns or 80


def cells(text: str) -> int:
    """How many columns a terminal gives to the text."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def pad(text: str, width: int, *, right: bool = False) -> str:
    gap = " " * (width - cells(text))
    return gap + text if right else text + gap


def wrap(text: str, width: int | None) -> list[str]:
    if width is None or cells(text) <= width:
        return [text]
    import textwrap

    return textwrap.wrap(text, max(width, 20), break_on_hyphens=False)
