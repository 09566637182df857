"""The one MCP client in front of every entrant. No reply passes unchecked."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any

import msgspec
from msgspec.json import decode, encode

from bench.errors import Failed, WrongReply
from bench.links import LEGACY, Link
from bench.server import MODERN

_INFO = {"name": "bench", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _INFO,
}
# All clients count their ids from 1, as real ones do, so only the text shows whose reply it is.
_ECHO_NUMBERS = itertools.count()


class Client:
    """Owns one MCP session, with one request open at a time.

    `prefix` is what the entrant puts before a tool's name.
    """

    def __init__(self, link: Link, prefix: str = "", *, modern: bool = False) -> None:
        self.link = link
        self.prefix = prefix
        self.progress: list[Any] = []
        self._modern = modern
        self._id = 0
        self._open = False
        self._result: Any = None
        self._echo_text = ""

    def close(self) -> None:
        with contextlib.suppress(OSError, Failed):
            self.link.close()

    def handshake(self) -> Client:
        self.begin_handshake()
        self.wait()
        self.end_handshake()
        return self

    def begin_handshake(self) -> None:
        params = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": _INFO}
        self.ask(*(("server/discover", {}) if self._modern else ("initialize", params)))

    def end_handshake(self) -> None:
        if "capabilities" not in self._result:
            raise WrongReply(f"no greeting: {self._result!r:.100}")
        if not self._modern:
            self.link.send(b'{"jsonrpc":"2.0","method":"notifications/initialized"}')

    def compose(self, method: str, params: dict[str, Any]) -> bytes:
        self._id += 1
        self._open = True
        if self._modern:
            params = params | {"_meta": params.get("_meta", {}) | _ENVELOPE}
        return encode({"jsonrpc": "2.0", "id": self._id, "method": method, "params": params})

    def compose_call(self, tool: str, **arguments: object) -> bytes:
        return self.compose("tools/call", {"name": self.prefix + tool, "arguments": arguments})

    def ask(self, method: str, params: dict[str, Any]) -> None:
        self.link.send(self.compose(method, params))

    def read(self) -> bool:
        """Reads once. True when the reply has come."""
        return self.take(self.link.receive())

    def take(self, messages: list[bytes]) -> bool:
        for raw in messages:
            try:
                message = decode(raw)
            except msgspec.DecodeError:
                raise WrongReply(f"not JSON: {raw[:100]!r}") from None
            if "method" in message:
                if message["method"] == "notifications/progress":
                    self.progress.append(message["params"])
                continue
            if not self._open or message.get("id") != self._id:
                raise WrongReply(f"a reply to no open request: {raw[:100]!r}")
            self._open = False
            if "result" not in message:
                raise Failed(f"{message.get('error')!s:.200}")
            self._result = message["result"]
        return not self._open

    def wait(self) -> Any:
        while self._open:
            self.read()
        return self._result

    def wait_text(self) -> str:
        match result := self.wait():
            case {"isError": True}:
                raise Failed(f"{result.get('content')!s:.200}")
            case {"content": [{"text": str(text)}]}:
                return text
        raise WrongReply(f"no text in {result!r:.100}")

    def expect(self, wanted: str) -> None:
        if (text := self.wait_text()) != wanted:
            raise WrongReply(f"wanted {wanted!r:.40}, got {text!r:.40}")

    def begin_echo(self) -> None:
        self._echo_text = f"ticket {next(_ECHO_NUMBERS)}"
        self.link.send(self.compose_call("echo", text=self._echo_text))

    def end_echo(self) -> None:
        self.expect(self._echo_text)

    def echo(self) -> None:
        self.begin_echo()
        self.end_echo()

    def identify(self) -> tuple[int, str]:
        """The pid and tag of the server behind this client."""
        self.link.send(self.compose_call("identify"))
        pid, _, tag = self.wait_text().partition(" ")
        return int(pid), tag

    def list_tools(self, count: int) -> None:
        """Reads every page, and expects `count` names."""
        names: set[str] = set()
        params: dict[str, Any] = {}
        while params.get("cursor", "") is not None:
            self.ask("tools/list", params)
            page = self.wait()
            names.update(tool["name"] for tool in page["tools"])
            params = {"cursor": page.get("nextCursor")}
        if len(names) != count:
            raise WrongReply(f"wanted {count} tools, got {len(names)}")
