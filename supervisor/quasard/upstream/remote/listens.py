"""Keeps a modern `subscriptions/listen` open, since proxies and deployments end long responses."""

from __future__ import annotations

from quasard.upstream.remote.events import Event, Events
from quasard.upstream.remote.origin import is_stream, read
from quasard.upstream.remote.streamable import POST
from quasard.upstream.remote.traffic import Outgoing, Retries, Traffic, each_event
from quasard.upstream.remote.trouble import Broken, Trouble, is_final
from quasard.upstream.remote.web import Web, body_as_line
from quasard.wire import envelope
from quasard.wire.codec import load, members_at, text_at

_AREAS = ("tools", "prompts", "resources")


class Listen:
    def __init__(self, web: Web, traffic: Traffic, outgoing: Outgoing) -> None:
        self._web = web
        self._traffic = traffic
        self._outgoing = outgoing
        self._granted = False

    async def keep(self) -> None:
        """Raises Trouble if it cannot be opened at first, or the server declines it later."""
        traffic, outgoing, retries = self._traffic, self._outgoing, Retries()
        while traffic.awaits(outgoing) and traffic.ending is None:
            try:
                await self._once()
            except Trouble as trouble:
                if is_final(trouble) or not self._granted:
                    raise
            await retries.pause(fruitful=False)

    async def _once(self) -> None:
        traffic, outgoing = self._traffic, self._outgoing
        async with self._web.request("POST", POST | outgoing.headers, outgoing.body) as response:
            if is_stream(response):
                await each_event(response, Events(traffic.limit), self._take)
            else:
                self._take(Event(b"message", body_as_line(await read(response, traffic.limit))))
        if not self._granted and traffic.awaits(outgoing):
            raise Broken("ended its response with no answer")

    def _take(self, event: Event) -> None:
        kind, data, _ = event
        message = members_at(data) if isinstance(data, bytes) else {}
        method = text_at(message, "method")
        ends = method == "notifications/cancelled" or "result" in message
        if kind != b"message" or (ends and self._granted):
            return
        if method == "notifications/subscriptions/acknowledged":
            if self._granted:
                self._catch_up(members_at(message, "params", "notifications"))
                return
            self._granted = True
        self._traffic.deliver(data, self._outgoing.id)

    def _catch_up(self, granted: dict[str, object]) -> None:
        """A list may have changed while nobody listened."""
        for area in _AREAS:
            if load(granted.get(f"{area}ListChanged")):
                changed = envelope.notification(f"notifications/{area}/list_changed")
                self._traffic.link.receive(changed)
