"""The requests that the daemon answers itself, or must look into before it passes them on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.tasks import Task, TaskIndex
from quasard.routing.sessions.subscriptions import ClientSubscriptions
from quasard.routing.views.view import View
from quasard.wire import codes, revisions
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.description import KINDS, Kind
from quasard.wire.envelope import Fault

# These fall back to `initialize`. Copilot CLI never answers a sampling request when it runs
# headless. In the legacy era it then gets the server's result, but after `input_required` it waits
# for ever, whatever it is sent.
_BETTER_AS_LEGACY = frozenset({"copilot-cli"})


class Methods(NamedTuple):
    """The parts of one session that its requests act on. It has no state."""

    client: Client
    view: View
    subscriptions: ClientSubscriptions
    tasks: TaskIndex

    def handle(self, call: Call, *, modern: bool) -> None:
        if handler := (_MODERN if modern else _LEGACY).get(call.method):
            handler(self, call)
        elif call.method in _MODERN or call.method in _LEGACY:
            raise Fault(codes.METHOD_NOT_FOUND, f"Method not found in MCP {self.client.revision}")
        else:
            self.view.forward(call)

    def initialize(self, call: Call) -> None:
        client, view, params = self.client, self.view, call.params
        revision = revisions.negotiate(load(params.get("protocolVersion")))
        declared = load(params.get("capabilities"))
        capabilities = declared if isinstance(declared, dict) else {}
        client.introduce(revision, capabilities, load(params.get("clientInfo")))

        def answer() -> None:
            fields = {"protocolVersion": revision, **view.handshake()}
            call.succeed(fields | {"serverInfo": view.server_info()})

        if view.toolset.merged:
            answer()
        else:
            view.when_settled(call, view.servers(), None, answer)

    def discover(self, call: Call) -> None:
        if self.client.name in _BETTER_AS_LEGACY and not self.client.origin.modern_only:
            raise Fault(codes.METHOD_NOT_FOUND, "Method not found")
        call.succeed({"supportedVersions": [revisions.MODERN], **self.view.handshake()})

    def set_level(self, call: Call) -> None:
        level, levels = text_at(call.params, "level"), revisions.LOG_LEVELS
        if level not in levels:
            raise Fault(codes.INVALID_PARAMS, "level must be one of " + ", ".join(levels))
        self.client.set_log_level(level)
        call.succeed({})

    def list_entries(self, call: Call, kind: Kind) -> None:
        self.view.list_entries(call, kind)

    def forward_to_task(self, call: Call) -> None:
        task = self.tasks.of(self.client.identity).get(text_at(call.params, "taskId") or "")
        if task is None:
            text = "no such task: it is not this client's, or it has expired"
            raise Fault(codes.INVALID_PARAMS, text)
        task.home.forward(task, call)

    def list_tasks(self, call: Call) -> None:
        """Ask for each of the client's own tasks, so that no other's can be in the answer."""
        found: dict[Task, Message] = {}

        def got(task: Task, _: Call, reply: Message | None) -> None:
            found[task] = members_at(reply, "result")
            if len(found) == len(parts):
                call.succeed({"tasks": [found[each] for each in parts if found[each]]})

        def release(_: Call, reason: object) -> None:
            for part in parts.values():
                part.cancel(reason)

        parts = {
            task: Call.internal(self.client, "tasks/get", {}, partial(got, task))
            for task in self.tasks.of(self.client.identity).values()
        }
        call.hold(release)
        for task, part in parts.items():
            task.home.forward(task, part)
        if not parts:
            call.succeed({"tasks": []})


_Handlers = dict[str, Callable[[Methods, Call], None]]
_BOTH: _Handlers = {
    **{kind.method: partial(Methods.list_entries, kind=kind) for kind in KINDS},
    "tasks/get": Methods.forward_to_task,
    "tasks/cancel": Methods.forward_to_task,
}
_LEGACY: _Handlers = _BOTH | {
    "initialize": Methods.initialize,
    "ping": lambda _, call: call.succeed({}),
    "logging/setLevel": Methods.set_level,
    "resources/subscribe": lambda methods, call: methods.subscriptions.subscribe(call),
    "resources/unsubscribe": lambda methods, call: methods.subscriptions.unsubscribe(call),
    "tasks/list": Methods.list_tasks,
    "tasks/result": Methods.forward_to_task,
}
_MODERN: _Handlers = _BOTH | {
    "server/discover": Methods.discover,
    "subscriptions/listen": lambda methods, call: methods.subscriptions.listen(call),
    "tasks/update": Methods.forward_to_task,
}
REQUESTS = {*_LEGACY, *_MODERN, *revisions.ROUND_TRIP_METHODS, "completion/complete"}
