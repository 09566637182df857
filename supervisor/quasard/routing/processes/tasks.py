"""A task belongs to the client that created it, and lives in the process that accepted it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from attrs import define, field

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.reports import Signal
from quasard.routing.processes.slot import Slot
from quasard.routing.processes.subscriptions import Subscriptions
from quasard.routing.requests import Handler
from quasard.wire import revisions
from quasard.wire.codec import Message, members_at, text_at
from quasard.wire.link import Link

_MOST_TASKS = 10_000  # For each process; the oldest is forgotten.


@define(eq=False)
class Task:
    """Owns what is known of one task's status, and the listeners to its changes."""

    home: Tasks
    call: Call  # The call that created it, which has its client and its progress token.
    real_id: str
    shown_id: str  # Differs only where two servers gave one client the same id.
    completed: bool = False
    listeners: set[Handler] = field(factory=set)

    def note_status(self, fields: Message) -> bool:
        """Whether the process has no more work to do for the task."""
        status = text_at(fields, "status")
        self.completed |= status == "completed"
        # A legacy task's result takes one more request, which a drain should wait for.
        return status in ("failed", "cancelled") or (self.completed and self.call.client.modern)

    def follow(self, listener: Handler, on_granted: Handler) -> Callable[[], None]:
        """Have a modern server report changes of the task. Returns what undoes this."""
        subscriptions = self.home.subscriptions
        listen = subscriptions.listen({"taskIds": [self.real_id]}, on_granted)
        self.listeners.add(listener)

        def unfollow() -> None:
            self.listeners.discard(listener)
            subscriptions.end_listen(listen)

        return unfollow

    def shown(self, fields: Message) -> Message:
        """The members of a result or a notification, with the id that the client knows."""
        if self.shown_id == self.real_id:
            return fields
        fields = dict(fields)
        if "taskId" in fields:
            fields["taskId"] = self.shown_id
        if "task" in fields:
            fields["task"] = self.shown(members_at(fields, "task"))
        if revisions.RELATED_TASK_KEY in (meta := members_at(fields, "_meta")):
            fields["_meta"] = meta | {revisions.RELATED_TASK_KEY: {"taskId": self.shown_id}}
        return fields


class TaskIndex:
    """Owns the table of all tasks, by their client's identity and the id that it was shown."""

    def __init__(self) -> None:
        self.by_identity: dict[Hashable, dict[str, Task]] = {}

    def of(self, identity: Hashable) -> Mapping[str, Task]:
        return self.by_identity.get(identity, {})

    def add(self, task: Task) -> None:
        self.by_identity.setdefault(task.call.client.identity, {})[task.shown_id] = task

    def remove(self, task: Task) -> None:
        identity = task.call.client.identity
        del self.by_identity[identity][task.shown_id]
        if not self.by_identity[identity]:
            del self.by_identity[identity]


@define(eq=False)
class Tasks:
    """Owns the tasks of one connection."""

    _slot: Slot
    _link: Link
    _index: TaskIndex
    subscriptions: Subscriptions
    _send: Callable[[Call], None]
    _by_id: dict[str, Task] = field(factory=dict)
    running: dict[int, Task] = field(factory=dict)  # By the upstream id of the creating call.

    def add(self, call: Call, result: Any, description: Message) -> Any:
        """Note the task that `call` created, and return `result` as its client is to see it."""
        real_id = text_at(description, "taskId")
        if real_id is None:
            return result
        if real_id in self._by_id or len(self._by_id) >= _MOST_TASKS:
            self._drop(self._by_id.get(real_id) or next(iter(self._by_id.values())))
        taken = real_id in self._index.of(call.client.identity)
        shown_id = f"{real_id}-{self._slot.runtime.host.token()}" if taken else real_id
        task = Task(self, call, real_id, shown_id)
        self._by_id[real_id] = self.running[call.upstream_id] = task
        self._index.add(task)
        call.drop_payload()  # A task may outlive its arguments by hours.
        return task.shown(members_at(result))

    def forward(self, task: Task, call: Call) -> None:
        """Send a `tasks/*` request, even while the process drains."""
        call.set_param("taskId", task.real_id)
        call.edit_reply(partial(self._replied, task, call.method))
        self._send(call)

    def related_owner(self, params: Message) -> Client | None:
        related = members_at(params, "_meta", revisions.RELATED_TASK_KEY) if self._by_id else {}
        task = self._by_id.get(text_at(related, "taskId") or "")
        return task.call.client if task else None

    def status_changed(self, message: Message, params: Message) -> None:
        if task := self._by_id.get(text_at(params, "taskId") or ""):
            if task.note_status(params):
                self._finished(task)
            client = task.call.client
            for send in task.listeners if client.modern else (client.notify,):
                send(message | {"params": task.shown(params)})

    def forget(self, identity: Hashable) -> None:
        for task in [task for task in self._index.of(identity).values() if task.home is self]:
            if task.call.upstream_id in self.running:
                self._link.request("tasks/cancel", {"taskId": task.real_id})
            self._drop(task)

    def close(self) -> None:
        for task in list(self._by_id.values()):
            self._drop(task)

    def _replied(self, task: Task, method: str, reply: Message) -> Message:
        result = members_at(reply, "result")
        if task.note_status(result) or method == "tasks/result" or "error" in reply:
            self._finished(task)
        return reply | {"result": task.shown(result)} if result else reply

    def _finished(self, task: Task) -> None:
        if self.running.pop(task.call.upstream_id, None) and not self.running:
            self._slot.report(Signal.WAIT_OVER)

    def _drop(self, task: Task) -> None:
        del self._by_id[task.real_id]
        self._index.remove(task)
        self._finished(task)
