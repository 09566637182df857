"""`quasar-toolbox`: the toolbox on stdin and stdout, one JSON message a line."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from msgspec import Raw

from quasar_servers.toolbox import protocol
from quasar_servers.toolbox.tools import NAME, Toolbox
from quasard import __version__
from quasard.wire import codec, codes
from quasard.wire.codec import Malformed, Message
from quasard.wire.envelope import Fault
from quasard.wire.framing import Framer, Oversize
from quasard.wire.skim import skim

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_READ_BYTES = 256 * 1024
_USAGE = f"""usage: {NAME} [--version]

An MCP server on stdin and stdout, with the tools calculator, web_search, server_stats and echo.
An agent or the Quasar daemon launches it; it takes no arguments."""


class Server:
    """Owns the output stream and the ids of running searches.

    Requests are answered in order, except searches, which each get a thread so as not to block.
    """

    def __init__(self, toolbox: Toolbox, write: Callable[[bytes], None]) -> None:
        self._session = protocol.Session(toolbox)
        self._write = write
        self._writing = threading.Lock()
        self._open_searches: set[str] = (
            set()
        )  # The ids of the searches that have not been cancelled.

    def take(self, line: bytes | Oversize) -> None:
        if isinstance(line, Oversize):
            identifier = skim(line.head, line.tail)[0]
            text = f"the message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
            self._send(Fault(codes.INVALID_REQUEST, text).reply(identifier and Raw(identifier)))
        elif line.strip():
            try:
                self._take_json(line)
            except Malformed as error:
                self._send(Fault(codes.PARSE_ERROR, f"Parse error: {error}").reply())

    def _take_json(self, line: bytes) -> None:
        batch = line.lstrip().startswith(b"[")  # Revision 2025-03-26 allows them.
        messages = [codec.members(part) for part in (codec.elements(line) if batch else [line])]
        requests = []
        for message in messages:
            if protocol.is_request(message):
                requests.append(message)
            else:
                self._open_searches.discard(repr(protocol.cancelled_by(message)))
        if any(map(protocol.is_slow, requests)):
            self._open_searches.update(map(_key, requests))
            threading.Thread(target=self._answer_later, args=(requests, batch)).start()
        else:
            self._reply([self._answer(request) for request in requests], batch)

    def _answer_later(self, requests: list[Message], batch: bool) -> None:
        replies = [self._answer(request) for request in requests]
        replies = [reply for reply in replies if _key(reply) in self._open_searches]
        self._open_searches.difference_update(map(_key, requests))
        self._reply(replies, batch)

    def _answer(self, request: Message) -> Message:
        try:
            return self._session.answer(request)
        except Exception as error:  # noqa: BLE001 - Other agents share this process.
            traceback.print_exc()
            text = f"Internal error: {type(error).__name__}"
            return Fault(codes.INTERNAL_ERROR, text).reply(request["id"])

    def _reply(self, replies: list[Message], batch: bool) -> None:
        if replies:
            self._send(replies if batch else replies[0])

    def _send(self, message: Any) -> None:
        line = codec.encode_line(message)
        with self._writing:
            self._write(line)


def _key(message: Message) -> str:
    return repr(codec.load(message["id"]))


def serve(toolbox: Toolbox) -> None:
    """Serve until the end of input. Searches that are still running then are answered too."""
    framer = Framer(MAX_MESSAGE_BYTES)
    server = Server(toolbox, _write_out)
    while data := os.read(sys.stdin.fileno(), _READ_BYTES):
        for line in framer.feed(data):
            server.take(line)
    for line in framer.finish():
        server.take(line)


def _write_out(line: bytes) -> None:
    try:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
    except OSError:  # The client has gone. This may be a search's thread, which cannot `exit`.
        os._exit(0)


def main() -> int:
    match sys.argv[1:]:
        case []:
            with contextlib.suppress(KeyboardInterrupt):
                serve(Toolbox())
        case ["--version"]:
            print(NAME, __version__)
        case ["--help" | "-h"]:
            print(_USAGE)
        case _:
            print(_USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
