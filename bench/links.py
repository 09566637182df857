"""Minimal blocking transports. Each carries one request at a time."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from typing import Protocol

import httptools

from bench.errors import Failed

LEGACY = "2025-06-18"
_READ = 1 << 16


class Link(Protocol):
    """A client's transport."""

    def fileno(self) -> int:
        """Readable when `receive` will not block."""

    def send(self, message: bytes) -> None: ...

    def receive(self) -> list[bytes]:
        """The messages that one read completes, which may be none."""

    def close(self) -> None: ...


class _Splitter:
    """Owns the unfinished last line of a stream."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def lines(self, chunk: bytes) -> list[bytes]:
        if b"\n" not in chunk:
            self._pieces.append(chunk)
            return []
        *lines, rest = chunk.split(b"\n")
        if self._pieces:
            lines[0] = b"".join([*self._pieces, lines[0]])
        self._pieces = [rest] if rest else []
        return lines


def _read(fd: int) -> bytes:
    if not (chunk := os.read(fd, _READ)):
        raise Failed("the connection closed")
    return chunk


class Lines:
    """Owns a socket or a pair of pipes that carries one message a line."""

    def __init__(self, read_fd: int, write_fd: int, close: Callable[[], object]) -> None:
        self._read_fd, self._write_fd, self._close = read_fd, write_fd, close
        self._splitter = _Splitter()

    def fileno(self) -> int:
        return self._read_fd

    def send(self, message: bytes) -> None:
        if os.writev(self._write_fd, (message, b"\n")) <= len(message):
            raise Failed("the connection closed")

    def receive(self) -> list[bytes]:
        return self._splitter.lines(_read(self._read_fd))

    def close(self) -> None:
        self._close()


class _Connection:
    """Owns a kept-alive HTTP connection, and the JSON bodies and event data received on it."""

    def __init__(self, port: int, headers: dict[str, str]) -> None:
        self.headers = {"Host": f"127.0.0.1:{port}", **headers}
        self.messages: list[bytes] = []
        self.busy = False
        self._port = port
        self._splitter = _Splitter()
        self._body: list[bytes] = []
        self._kind = b""
        self._dial()

    def _dial(self) -> None:
        self.socket = socket.create_connection(("127.0.0.1", self._port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._parser = httptools.HttpResponseParser(self)

    def request(self, verb: str, path: str, body: bytes = b"") -> None:
        self.finish()
        if self._closed_by_server():
            self.socket.close()
            self._dial()
        fields = "".join([f"{name}: {value}\r\n" for name, value in self.headers.items()])
        head = f"{verb} {path} HTTP/1.1\r\n{fields}Content-Length: {len(body)}\r\n\r\n"
        self.busy, self._kind = True, b""
        self.socket.sendall(head.encode() + body)

    def _closed_by_server(self) -> bool:
        """Node and uvicorn close a connection that idles while other entrants are measured."""
        try:
            return not self.socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False

    def read(self) -> None:
        self._parser.feed_data(_read(self.socket.fileno()))
        if (status := self._parser.get_status_code()) >= 300:
            raise Failed(f"HTTP {status}")

    def finish(self) -> None:
        while self.busy:
            self.read()

    def take(self) -> list[bytes]:
        taken, self.messages = self.messages, []
        return taken

    def on_header(self, name: bytes, value: bytes) -> None:
        name = name.lower()
        if name == b"content-type":
            self._kind = value.partition(b";")[0]
        elif name == b"mcp-session-id":
            self.headers["Mcp-Session-Id"] = value.decode()

    def on_body(self, chunk: bytes) -> None:
        if self._kind == b"text/event-stream":
            events = (line[5:] for line in self._splitter.lines(chunk) if line[:5] == b"data:")
            self.messages += [data for data in events if data and not data.isspace()]
        elif self._kind == b"application/json":
            self._body.append(chunk)

    def on_message_complete(self) -> None:
        self.busy = False
        if self._body:
            self.messages.append(b"".join(self._body))
            self._body.clear()


_HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": LEGACY,
}


class StreamableHttp:
    """Owns one Streamable HTTP session and its connection."""

    def __init__(self, port: int, path: str, headers: dict[str, str] | None = None) -> None:
        self._path = path
        self._http = _Connection(port, _HEADERS | (headers or {}))

    def fileno(self) -> int:
        return self._http.socket.fileno()

    def send(self, message: bytes) -> None:
        self._http.request("POST", self._path, message)

    def receive(self) -> list[bytes]:
        self._http.read()
        # The connection is free for the next call only at the response's end.
        return [] if self._http.busy else self._http.take()

    def close(self) -> None:
        """Ends the session too, for which a peer may keep a process."""
        with self._http.socket:
            if "Mcp-Session-Id" in self._http.headers and not self._http.busy:
                self._http.request("DELETE", self._path)
                self._http.finish()


class OldSse:
    """Owns the two connections of an HTTP+SSE session: one for POSTs, and one for replies."""

    def __init__(self, port: int, path: str) -> None:
        self._stream = _Connection(port, {"Accept": "text/event-stream"})
        self._posts = _Connection(port, _HEADERS)
        self._stream.request("GET", path)
        while not self._stream.messages:
            self._stream.read()
        self._endpoint = self._stream.take()[0].strip().decode()

    def fileno(self) -> int:
        return self._stream.socket.fileno()

    def send(self, message: bytes) -> None:
        self._posts.request("POST", self._endpoint, message)
        if len(message) > _READ:  # If it is refused for its size, the stream stays silent.
            self._posts.finish()

    def receive(self) -> list[bytes]:
        self._stream.read()
        return self._stream.take()

    def close(self) -> None:
        self._stream.socket.close()
        self._posts.socket.close()
