"""A modern client's `subscriptions/listen`: a request that stays open and carries events."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from quasard.routing.call import Call
from quasard.routing.processes.tasks import TaskIndex
from quasard.routing.servers.server import Server
from quasard.routing.servers.watches import Watch
from quasard.routing.views.view import View
from quasard.wire import codes, envelope, revisions, translate
from quasard.wire.codec import Message, load, members_at
from quasard.wire.envelope import Fault

_GRANT_SECONDS = 5


class Listen:
    """Owns what one listen has been granted, and undoes all of it when its call ends."""

    def __init__(self, call: Call, on_end: Callable[["Listen"], None]) -> None:
        self.lists: list[str] = []
        self._call = call
        self._uris: list[str] = []
        self._task_ids: list[str] = []
        self._undecided = 1
        self._acknowledged = False
        self._undo = ExitStack()
        self._undo.callback(on_end, self)
        call.hold(lambda *_: self._undo.close())

    def open(self, view: View, tasks: TaskIndex) -> None:
        client, wanted = self._call.client, load(self._call.params.get("notifications"))
        if not isinstance(wanted, dict):
            raise Fault(codes.INVALID_PARAMS, "params.notifications must be an object")
        uris, offered = _texts(wanted.get("resourceSubscriptions")), view.capabilities()
        if len(uris) > client.runtime.limits.open_calls:
            raise client.over_limit("subscriptions")
        # A server that is still starting is subscribed later, so what it has not refused stands.
        self._undo.callback(client.runtime.later(_GRANT_SECONDS, self._acknowledge).cancel)
        areas = ("tools", "prompts", "resources")
        self.lists = [
            area for area in areas if wanted.get(f"{area}ListChanged") and area in offered
        ]
        for shown in uris:
            with suppress(Fault):
                self._watch(shown, *view.resource_owner(shown))
        for shown in _texts(wanted.get("taskIds")):
            if task := tasks.of(client.identity).get(shown):
                self._task_ids.append(shown)
                self._undecided += 1
                self._undo.callback(task.follow(self.send, lambda _: self._decided()))
        self._decided()

    def send(self, message: Message) -> None:
        if self._acknowledged:
            call, params = (
                self._call,
                translate.without_subscription_id(members_at(message, "params")),
            )
            meta = members_at(params, "_meta") | {revisions.SUBSCRIPTION_KEY: call.id}
            call.client.peer.send(message | {"params": params | {"_meta": meta}}, call.key)

    def _watch(self, shown: str, server: Server, uri: str) -> None:
        def finished(reply: Message | None) -> None:
            refused = reply and "error" in reply and envelope.error_code(reply) != codes.UNAVAILABLE
            if refused and not self._acknowledged:
                self._uris.remove(shown)
                server.watches.remove(watch)
            self._decided()

        watch = Watch(self._call.client, uri, shown.removesuffix(uri), self.send)
        self._uris.append(shown)
        self._undecided += 1
        self._undo.callback(server.watches.remove, watch)
        server.watches.add(watch, finished)

    def _decided(self) -> None:
        self._undecided -= 1
        if not self._undecided:
            self._acknowledge()

    def _acknowledge(self) -> None:
        if not self._acknowledged and not self._call.outcome:
            self._acknowledged = True
            named = {"resourceSubscriptions": self._uris, "taskIds": self._task_ids}
            granted: Message = {f"{area}ListChanged": True for area in self.lists}
            granted |= {name: value for name, value in named.items() if value}
            method = "notifications/subscriptions/acknowledged"
            self.send(envelope.notification(method, {"notifications": granted}))


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else []
    return list(dict.fromkeys(item for item in items if isinstance(item, str)))
