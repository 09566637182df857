"""What one client has subscribed to, by `resources/subscribe` or by `subscriptions/listen`."""

from functools import partial

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.tasks import TaskIndex
from quasard.routing.servers.server import Server
from quasard.routing.servers.watches import Watch
from quasard.routing.sessions.listen import Listen
from quasard.routing.views.view import View
from quasard.wire import codes, envelope
from quasard.wire.codec import Message, text_at


class ClientSubscriptions:
    """Owns one client's watches, by the URI that it knows, and its open listens."""

    def __init__(self, client: Client, view: View, tasks: TaskIndex) -> None:
        self.listens: set[Listen] = set()
        self._client = client
        self._view = view
        self._tasks = tasks
        self._watches: dict[str, tuple[Server, Watch]] = {}

    def listen(self, call: Call) -> None:
        self.listens.add(listen := Listen(call, self.listens.discard))
        listen.open(self._view, self._tasks)

    def subscribe(self, call: Call) -> None:
        shown = text_at(call.params, "uri")
        self._view.with_resource(call, shown, partial(self._watch, call, shown or ""))

    def unsubscribe(self, call: Call) -> None:
        self._remove(text_at(call.params, "uri") or "")
        call.succeed({})

    def close(self) -> None:
        for shown in list(self._watches):
            self._remove(shown)

    def _watch(self, call: Call, shown: str, server: Server, uri: str) -> None:
        def finished(reply: Message | None) -> None:
            # A server that is between two starts is subscribed when it is back.
            later = (
                server.wanted.refusal is None
                and envelope.error_code(reply or {}) == codes.UNAVAILABLE
            )
            if reply is None or later:
                reply = envelope.result(None, {})
            elif "error" in reply and self._watches.get(shown) == (server, watch):
                self._remove(shown)
            call.finish(dict(reply))

        if shown in self._watches:
            call.succeed({})
        elif len(self._watches) >= self._client.runtime.limits.open_calls:
            raise self._client.over_limit("subscriptions")
        else:
            watch = Watch(self._client, uri, shown.removesuffix(uri), self._client.notify)
            self._watches[shown] = server, watch
            server.watches.add(watch, finished)

    def _remove(self, shown: str) -> None:
        if shown in self._watches:
            server, watch = self._watches.pop(shown)
            server.watches.remove(watch)
