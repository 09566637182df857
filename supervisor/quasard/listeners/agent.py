"""The agent socket: plain MCP, one message to a line, after an optional `quasar/attach`."""

from __future__ import annotations

import trio
from loguru import logger

from quasard.host.channel import Channel
from quasard.listeners import origins
from quasard.routing.client import Origin
from quasard.routing.router import Router
from quasard.routing.sessions.batch import Batch
from quasard.routing.sessions.session import Session
from quasard.wire import codes, lines
from quasard.wire.codec import (
    Malformed,
    Message,
    elements,
    encode_line,
    load,
    members,
    members_at,
    text_at,
)
from quasard.wire.envelope import Fault
from quasard.wire.framing import Framer, Oversize
from quasard.wire.tap import Direction, Tap

_ATTACH = "quasar/attach"
_BOM = b"\xef\xbb\xbf"
# Clients whose reader breaks for good on a longer line, by the name that they give.
_LONGEST_LINE = {"quasar-cli": 64 * 1024}


async def serve_agent(router: Router, tap: Tap, channel: Channel) -> None:
    agent = Agent(router, tap, channel)
    try:
        await agent.run()
    except Exception:  # noqa: BLE001 - Other agents must not go down with this one.
        logger.exception("a client's connection hit a bug")
    finally:
        if agent.session is not None:
            agent.session.close()


class Agent:
    """Owns one connection to the agent socket: its framing, its batches and its session."""

    def __init__(self, router: Router, tap: Tap, channel: Channel) -> None:
        self.session: Session | None = None
        self._router = router
        self._runtime = router.runtime
        self._tap = tap
        self._channel = channel
        self._framer = Framer(router.runtime.limits.message_bytes)
        self._batches: list[Batch] = []
        self._refused = False

    @property
    def backlog(self) -> int:
        return self._channel.backlog

    async def run(self) -> None:
        channel = self._channel
        await channel.pump(self._receive)
        self._take(self._framer.finish())
        if self.session is not None:
            self.session.end_input()
        # `echo … | socat` closes its side and then reads. Nothing tells us when it stops reading.
        pause = 0.001
        while (channel.backlog or (self.session and self.session.busy)) and not channel.hung_up():
            await trio.sleep(pause)
            pause = min(2 * pause, 0.1)

    def send(self, message: Message, call: bytes | None) -> None:
        if self._batches and any(batch.take(message, call) for batch in self._batches):
            self._finish_batches()
        else:
            self._write(message)

    def _write(self, message: Message | list[Message]) -> None:
        channel, line = self._channel, encode_line(message)
        if channel.backlog > self._runtime.limits.queue_bytes:
            label = self.session.label if self.session else "a client"
            logger.warning("dropped {}: it is not reading, and limits.queueBytes is reached", label)
            channel.close()
            return
        if len(line) > 65536:
            line = self._shortened(message) or line
        if self._tap.listeners:
            self._trace("out", line)
        channel.write(line)

    def _shortened(self, message: Message | list[Message]) -> bytes | None:
        info = self.session and self.session.client_info
        name = str(info.get("name")) if isinstance(info, dict) else ""
        if name not in _LONGEST_LINE or not isinstance(message, dict) or "method" in message:
            return None
        text = f"the reply is longer than the {_LONGEST_LINE[name]} bytes that {name} can read"
        return encode_line(Fault(codes.OVER_LIMIT, text).reply(message["id"]))

    def _receive(self, data: bytes) -> None:
        self._framer.limit = self._runtime.limits.message_bytes
        self._take(self._framer.feed(data))

    def _take(self, found: list[bytes | Oversize]) -> None:
        for line in found:
            if isinstance(line, Oversize):
                self._refuse(line, None)
                continue
            try:
                message = members(line)
            except Malformed as error:
                self._take_malformed(line, error)
                continue
            session = self.session or self._open(message)
            if session is not None:
                if self._tap.listeners:
                    self._trace("in", line)
                session.receive(message, len(line))
        if self._batches:
            self._finish_batches()

    def _open(self, first: Message) -> Session | None:
        """The session that is to take `first`; None if that line is dealt with."""
        limit = self._runtime.limits.clients
        if self._refused or len(self._router.clients) >= limit:
            self._refused = True  # For good, because its `quasar/attach` may have been refused.
            if "id" in first:
                fault = Fault(codes.OVER_LIMIT, f"{limit} clients are connected (limits.clients)")
                self._write(fault.reply(first["id"]))
            return None
        if text_at(first, "method") != _ATTACH:
            self.session = self._router.connect(self, Origin())
            return self.session
        params = {name: load(value) for name, value in members_at(first, "params").items()}
        trusted = params.get("credential") == self._router.credential
        origin = origins.from_params(
            params, trusted=trusted, quasarctl=params.get("casual") is True
        )
        lost = params["lost"] if isinstance(params.get("lost"), list) else []
        self.session = self._router.connect(self, origin, map(str, lost))
        if "id" in first:
            self._write({"jsonrpc": "2.0", "id": first["id"], "result": {}})
        return None

    def _take_malformed(self, line: bytes, error: Malformed) -> None:
        if line.startswith(_BOM):  # PowerShell writes one at the start of a pipe.
            self._take([line.lstrip(_BOM)])
        elif not line.isspace():
            try:
                items = elements(line)
            except Malformed:
                items = []
            if items and (session := self.session or self._open({})):
                self._batches.append(batch := Batch(session, self._write))
                batch.read(items)
            else:
                self._refuse(line, error)

    def _refuse(self, line: bytes | Oversize, error: Malformed | None) -> None:
        fault = lines.unreadable(line, error, self._framer.limit)
        identifier, has_method = lines.identify(line)
        if identifier is not None and not has_method and self.session is not None:
            self.session.receive(fault.reply(identifier))  # It was the answer to a question.
        if identifier is None or has_method:
            self._write(fault.reply(identifier))

    def _finish_batches(self) -> None:
        self._batches = [batch for batch in self._batches if not batch.finish()]

    def _trace(self, direction: Direction, line: bytes) -> None:
        if self.session is not None:
            self._tap.emit(self.session.label, self.session.origin.server, direction, line)
