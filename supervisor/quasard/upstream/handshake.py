"""Opens a link in whichever era its server speaks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import trio

from quasard.config.spec import Era
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.slot import Launch
from quasard.upstream.ports import StartError
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.description import ServerDescription
from quasard.wire.link import Link

# Some servers ignore what they do not know. Slow ones lose nothing by this: a late reply counts.
SILENCE_SECONDS = 1
_MOST_EARLY = 64
# These tell of a fault in the server or on the way to it, and not of an unknown method.
_FAILURES = (codes.INTERNAL_ERROR, codes.OUTCOME_UNKNOWN)


class Reply:
    """Owns one request of the daemon's own, and its reply once that has come."""

    def __init__(self, link: Link, method: str, params: Message) -> None:
        self.message: Message = {}
        self._came = trio.Event()
        self._send = partial(link.request, method, params, self._take)
        self.id = self._send()

    def _take(self, message: Message) -> None:
        self.message = message
        self._came.set()

    async def wait(self) -> Message:
        await self._came.wait()
        return self.message


class Discovery(Reply):
    """Asks once more if the server refuses the version, yet names it among those it supports."""

    _retried = False

    def _take(self, message: Message) -> None:
        supported = load(members_at(message, "error", "data").get("supported"))
        if self._retried or not isinstance(supported, list) or revisions.MODERN not in supported:
            super()._take(message)
        else:
            self._retried, self.id = True, self._send()


class Handshake:
    """Owns the state of one handshake. It tells `observe` which eras the server takes."""

    def __init__(
        self, link: Link, launch: Launch, observe: Callable[[Evidence], None], remote: bool
    ) -> None:
        self._link = link
        self._launch = launch
        self._observe = observe
        self.skipped_probe = False  # True while `initialize` may be what kills the server.
        # Over HTTP every request is answered, so silence says nothing about the era.
        self._patience = math.inf if remote else SILENCE_SECONDS
        self.probing = False  # True while the probe may be what kills the server.
        self.early: list[Message] = []  # What the server sent before the handshake was done.
        link.attach(self._early)

    async def initialize_first(self) -> ServerDescription:
        """Open as a legacy client would, and turn to the modern era only if that is refused."""
        self.skipped_probe = True
        description = await self.run(None, speaks_modern=False)
        self.skipped_probe = False
        return description

    async def run(self, era: Era | None, speaks_modern: bool | None) -> ServerDescription:
        """The description, still without lists. `era` is pinned by the file or the sharing key."""
        if era == "modern":
            reply = await self._discover().wait()
            if description := self._modern(reply):
                return description
            raise StartError(f"does not speak MCP {revisions.MODERN}: {_complaint(reply)}")
        discovery = None
        if era is None and speaks_modern is not False:
            self.probing = not speaks_modern
            discovery = self._discover()
            with trio.move_on_after(self._patience if self.probing else math.inf):
                await discovery.wait()
            if description := self._modern(discovery.message):
                return description
        reply = await self._initialize().wait()
        self.probing = False
        if "result" in reply:
            if discovery is not None:
                self._judge(discovery.message)
                if not discovery.message:  # A server that is only slow may still answer.
                    self._link.redirect(discovery.id, self._judge)
            return self._legacy(reply)
        # A slow modern server has accepted the probe by now, or one was never sent.
        if era is None and (description := self._modern(await self._last_chance(discovery))):
            return description
        raise StartError(f"refused initialize: {_complaint(reply)}")

    def _judge(self, reply: Message) -> None:
        """Report what a server that took `initialize` made of the probe."""
        if _offers_modern(reply):
            self._observe(Evidence.TOOK_DISCOVER)
        elif envelope.error_code(reply) in _FAILURES:
            self._observe(Evidence.FAILED_ON_DISCOVER)
        else:
            self._observe(Evidence.REFUSED_DISCOVER)

    async def _last_chance(self, discovery: Reply | None) -> Message:
        discovery = discovery or self._discover()
        with trio.move_on_after(self._patience):
            await discovery.wait()
        return discovery.message

    def _discover(self) -> Reply:
        self._link.speak(revisions.MODERN)
        return Discovery(self._link, "server/discover", {})

    def _initialize(self) -> Reply:
        own = self._launch.revision
        revision = own if own is not None and own in revisions.LEGACY else revisions.LATEST_LEGACY
        self._link.speak(revision)
        params = {
            "protocolVersion": revision,
            "capabilities": self._link.capabilities,
            "clientInfo": self._link.client_info,
        }
        return Reply(self._link, "initialize", params)

    def _modern(self, reply: Message) -> ServerDescription | None:
        if not _offers_modern(reply):
            return None
        self.probing = False
        self._observe(Evidence.TOOK_DISCOVER)
        return self._describe(revisions.MODERN, reply)

    def _legacy(self, reply: Message) -> ServerDescription:
        said = text_at(members_at(reply, "result"), "protocolVersion") or revisions.LEGACY[0]
        description = self._describe(min(said, revisions.LATEST_LEGACY), reply)
        self._link.send(envelope.notification("notifications/initialized"))
        return description

    def _describe(self, revision: str, reply: Message) -> ServerDescription:
        self._link.speak(revision)
        handshake = members_at(reply, "result")
        declared = load(handshake.get("capabilities"))
        return ServerDescription(
            revision, handshake, declared if isinstance(declared, dict) else {}
        )

    def _early(self, method: str, message: Message, _: int | None) -> None:
        if method == "ping" and "id" in message:
            self._link.send(envelope.result(message["id"], {}))
        elif len(self.early) < _MOST_EARLY:
            self.early.append(message)


def _offers_modern(reply: Message) -> bool:
    versions = load(members_at(reply, "result").get("supportedVersions"))
    return isinstance(versions, list) and revisions.MODERN in versions


def _complaint(reply: Message) -> str:
    return envelope.error_text(reply) if "error" in reply else "it names no such version"
