"""Who watches which resource. A watch outlives processes, and is restored to each new one."""

import re
from collections.abc import Callable

from attrs import frozen

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.process import Process
from quasard.routing.requests import Handler
from quasard.routing.servers.dispatcher import Dispatcher
from quasard.routing.servers.pool import Pool
from quasard.wire import translate
from quasard.wire.codec import Message, members_at, text_at

_BOUNDARY = re.compile(r"[/?#]")


@frozen(eq=False)
class Watch:
    """One client's wish to hear of changes to one resource."""

    client: Client
    uri: str
    prefix: str  # What the merged view puts before the URI, where two servers list it.
    send: Handler


class Watches:
    """Owns one server's watches, and the subscribe calls that are under way for them."""

    def __init__(self, pool: Pool, dispatcher: Dispatcher) -> None:
        self.by_uri: dict[str, set[Watch]] = {}
        self._pool = pool
        self._dispatcher = dispatcher
        self._pending: dict[Watch, Call] = {}

    def add(self, watch: Watch, then: Callable[[Message | None], None]) -> None:
        """`then` gets the server's reply, or None if the watch was removed before it was sent."""

        def finished(_: Call, reply: Message | None) -> None:
            del self._pending[watch]
            self._release(watch.uri)
            then(reply)

        self.by_uri.setdefault(watch.uri, set()).add(watch)
        call = Call.internal(watch.client, "resources/subscribe", {"uri": watch.uri}, finished)
        self._pending[watch] = call
        self._dispatcher.place(call)

    def remove(self, watch: Watch) -> None:
        self.by_uri.get(watch.uri, set()).discard(watch)
        if not self.by_uri.get(watch.uri):
            self.by_uri.pop(watch.uri, None)
        call = self._pending.get(watch)
        # A subscription that a legacy server already has is released when its reply comes.
        if call is not None and (watch.client.closed or not call.upstream_id):
            call.cancel()
        self._release(watch.uri)

    def restore(self) -> None:
        """After processes or assignments have changed, subscribe exactly where watchers are."""
        for uri, watches in list(self.by_uri.items()):
            self._release(uri)
            for watch in [each for each in watches if each not in self._pending]:
                process = self._pool.assigned.get(watch.client)
                if not (process and process.relay and uri in process.relay.subscriptions.uris):
                    self.add(watch, lambda _: None)

    def updated(self, process: Process, message: Message) -> None:
        params = translate.without_subscription_id(members_at(message, "params"))
        uri = text_at(params, "uri") or ""
        # An update may name a part of the resource that was subscribed to.
        cuts = {cut for found in _BOUNDARY.finditer(uri[:2048]) for cut in found.span()}
        watches = (watch for cut in (*cuts, len(uri)) for watch in self.by_uri.get(uri[:cut], ()))
        prefixes = {w.send: w.prefix for w in watches if w.client in process.slot.clients}
        for send, prefix in prefixes.items():
            send(message | {"params": params | {"uri": prefix + uri}})

    def _release(self, uri: str) -> None:
        watches = self.by_uri.get(uri, ())
        for process in self._pool.processes:
            subscribed = process.relay is not None and uri in process.relay.subscriptions.uris
            watched = any(watch.client in process.slot.clients for watch in watches)
            if process.relay is not None and subscribed and not watched:
                process.relay.subscriptions.unsubscribe(uri)
