"""Keeps a modern `subscriptions/listen` open, since proxies and deployments end long responses."""

from __future__ import annotations

from quasard.upstream.remote.errors import BrokenResponse, RemoteError, is_final
from quasard.upstream.remote.events import Event, EventParser
from quasard.upstream.remote.http_client import HttpClient, body_as_line
from quasard.upstream.remote.link_state import LinkState, Outgoing, ReopenBackoff, each_event
from quasard.upstream.remote.origin import is_stream, read
from quasard.upstream.remote.streamable import POST
from quasard.wire import envelope
from quasard.wire.codec import load, members_at, text_at

_AREAS = ("tools", "prompts", "resources")


class Listen:
    """Owns one `subscriptions/listen` request, and whether the server has acknowledged it."""

    def __init__(self, http: HttpClient, link_state: LinkState, outgoing: Outgoing) -> None:
        self._http = http
        self._link_state = link_state
        self._outgoing = outgoing
        self._granted = False

    async def keep(self) -> None:
        """Raises RemoteError if it cannot be opened at first, or the server declines it later."""
        link_state, outgoing, reopen = self._link_state, self._outgoing, ReopenBackoff()
        while link_state.awaits(outgoing) and link_state.ending is None:
            try:
                await self._once()
            except RemoteError as failure:
                if is_final(failure) or not self._granted:
                    raise
            await reopen.pause(progressed=False)

    async def _once(self) -> None:
        link_state, outgoing = self._link_state, self._outgoing
        async with self._http.request("POST", POST | outgoing.headers, outgoing.body) as response:
            if is_stream(response):
                await each_event(response, EventParser(link_state.limit), self._take)
            else:
                self._take(Event(b"message", body_as_line(await read(response, link_state.limit))))
        if not self._granted and link_state.awaits(outgoing):
            raise BrokenResponse("ended its response with no answer")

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
        self._link_state.deliver(data, self._outgoing.id)

    def _catch_up(self, granted: dict[str, object]) -> None:
        """Report each subscribed list as changed, since notifications may have been missed."""
        for area in _AREAS:
            if load(granted.get(f"{area}ListChanged")):
                changed = envelope.notification(f"notifications/{area}/list_changed")
                self._link_state.link.receive(changed)
