"""`logs`: read from the files, so that it works when the daemon does not."""

from __future__ import annotations

import codecs
import contextlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import click

from quasard.ctl.common import complete_servers, with_places
from quasard.ctl.control import require_file
from quasard.ctl.failure import FAILED, no_such_server
from quasard.ctl.text import safe
from quasard.host.paths import Places

BLOCK = 64 * 1024
POLL_SECONDS = 0.1

# A position in a log: the file's inode, which survives rotation, and an offset.
Position = tuple[int, int]


@click.command()
@click.argument("name", required=False, shell_complete=complete_servers)
@click.option("-f", "--follow", is_flag=True, help="Keep printing new lines, until Ctrl-C.")
@click.option(
    "-n",
    "--lines",
    type=click.IntRange(0),
    default=50,
    show_default=True,
    metavar="N",
    help="How many of the last lines to print.",
)
@with_places
def logs(places: Places, name: str | None, follow: bool, lines: int) -> None:
    """Print the daemon's log, or one server's stderr.

    Works with the daemon down.
    """
    path = places.daemon_log if name is None else places.server_log(name)
    if not any(map(os.path.exists, _parts(path))):
        _explain_absence(places, name)
    with contextlib.suppress(KeyboardInterrupt):
        _print(read(path, lines, follow=follow))


def _explain_absence(places: Places, name: str | None) -> None:
    from quasard.config.load import load

    require_file(places, FAILED)
    if name is not None and name not in (known := load(places.config, os.environ).servers):
        raise no_such_server(name, known, places.config)
    click.echo(safe(f"Nothing has been logged yet for {name or places.config}."), err=True)


def _print(blocks: Iterable[bytes]) -> None:
    for text in codecs.iterdecode(blocks, "utf-8", "replace"):
        sys.stdout.write(safe(text))
        sys.stdout.flush()


def read(path: str, lines: int, *, follow: bool) -> Iterator[bytes]:
    """The last lines of a log and, with `follow`, all that is written to it from then on."""
    with _opened(path) as files:
        position = _start_of_last(lines, files)
    while True:
        # Opened afresh each time, since Windows cannot rotate a file that a reader holds open.
        with _opened(path) as files:
            for file in _from(position, files):
                yield from iter(lambda: file.read(BLOCK), b"")  # noqa: B023
                position = _identity(file), file.tell()
        if not follow:
            return
        time.sleep(POLL_SECONDS)


def _parts(path: str) -> tuple[str, str]:
    return f"{path}.1", path


@contextlib.contextmanager
def _opened(path: str) -> Iterator[list[BinaryIO]]:
    """The parts of a log that exist, oldest first."""
    with contextlib.ExitStack() as stack:
        files: dict[int, BinaryIO] = {}
        # Newest first: a rotation in between then shows one part twice, rather than hiding one.
        for part in reversed(_parts(path)):
            with contextlib.suppress(FileNotFoundError):
                file = stack.enter_context(open(part, "rb"))
                files[_identity(file)] = file
        yield list(reversed(files.values()))


def _identity(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_ino


def _from(position: Position | None, files: list[BinaryIO]) -> list[BinaryIO]:
    """The files that hold what follows a position, with the first one seeked to it."""
    for index, file in enumerate(files):
        if position is not None and _identity(file) == position[0]:
            truncated = os.fstat(file.fileno()).st_size < position[1]
            file.seek(0 if truncated else position[1])
            return files[index:]
    return files


def _start_of_last(lines: int, files: list[BinaryIO]) -> Position | None:
    """Where the last lines begin, found from the end; None if there are no more than that."""
    at_the_end = True
    for file in reversed(files):
        end = file.seek(0, os.SEEK_END)
        if lines == 0 and at_the_end:
            return _identity(file), end
        while end:
            start = file.seek(max(0, end - BLOCK))
            block = file.read(end - start)
            if at_the_end:
                block, at_the_end = block.removesuffix(b"\n"), False
            if (found := block.count(b"\n")) >= lines:
                return _identity(file), start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines -= found
            end = start
    return None
