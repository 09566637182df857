"""One connection to a process: the calls that it has, its replies, and its other messages."""

from collections.abc import Hashable
from functools import partial
from typing import Any

from attrs import frozen

from quasard.routing import asking
from quasard.routing.call import Call, Outcome
from quasard.routing.client import Change, Client
from quasard.routing.ports import Supervisor
from quasard.routing.processes.cancelled import CancelledCalls
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.lists import Lists
from quasard.routing.processes.notices import Notices
from quasard.routing.processes.pauses import Pauses
from quasard.routing.processes.questions import Questions
from quasard.routing.processes.reports import ResourceUpdated, Signal, StateLost, Unread
from quasard.routing.processes.roots import ProcessRoots
from quasard.routing.processes.rounds import Rounds
from quasard.routing.processes.slot import Slot
from quasard.routing.processes.stalls import Stalls
from quasard.routing.processes.subscriptions import Subscriptions
from quasard.routing.processes.tasks import TaskIndex, Tasks
from quasard.routing.processes.usage import Usage
from quasard.routing.runtime import Runtime
from quasard.wire import codes, envelope, translate
from quasard.wire.codec import NULL, Message, members_at, text_at
from quasard.wire.description import KINDS, Kind, Listing, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import Exit, Link, upstream_id


@frozen
class Services:
    """What all the processes and sessions of one daemon share."""

    runtime: Runtime
    asking: asking.Asking
    tasks: TaskIndex


class Relay:
    """Owns the open calls of one connection, and every part that ends with the connection."""

    def __init__(
        self,
        slot: Slot,
        services: Services,
        pauses: Pauses,
        supervisor: Supervisor,
        link: Link,
        description: ServerDescription,
    ) -> None:
        self._slot = slot
        self._runtime = slot.runtime
        self._supervisor = supervisor
        self._draining = self._report_next = False
        self.link = link
        self.calls: dict[int, Call] = {}
        self.last_call_at = self.replied_at = self.connected_at = slot.runtime.now()
        self.lists = Lists(slot, supervisor, description)
        self.cancelled = CancelledCalls(slot, link)
        self.subscriptions = Subscriptions(slot, link, self.lists, self.send)
        self.tasks = Tasks(slot, link, services.tasks, self.subscriptions, self.send)
        self.rounds = Rounds(slot, services.asking, self.send)
        candidates = Candidates(self.calls, self.cancelled, self.tasks)
        self.roots = ProcessRoots(slot, link, pauses, candidates)
        self.questions = Questions(slot, link, services.asking, candidates, self.roots)
        self.usage = Usage(slot)
        self.stalls = Stalls(slot, link, candidates)
        self.notices = Notices(slot, link, self.lists, candidates, self.usage)
        link.attach(self._receive, after=slot.runtime.flush)
        self.subscriptions.follow_lists()

    @property
    def busy(self) -> bool:
        """Whether someone waits for an answer from the process."""
        return bool(self.calls or self.rounds.gathering)

    @property
    def has_work(self) -> bool:
        return bool(self.busy or self.rounds.expected or self.tasks.running)

    def listed(self, description: ServerDescription) -> None:
        self.last_call_at = self._runtime.now()
        self.lists.fill(description)
        self.usage.listed(description)
        self.roots.await_question()
        for client in self._slot.clients:
            self.notices.raise_level(client.log_level)

    def relisted(self, kind: Kind, listing: Listing | None) -> None:
        self.lists.replace(kind, listing)
        self.usage.listed(self.lists.description)

    def report_when_quiet(self) -> None:
        self._draining = True

    def report_next_reply(self) -> None:
        self._report_next = True

    def send(self, call: Call) -> None:
        limit = self._runtime.limits.queue_bytes
        if self._supervisor.backlog > limit:
            text = f"{self._slot.spec.name} is not reading its input (limits.queueBytes is {limit})"
            call.fail(Fault(codes.OVER_LIMIT, f"{text}; the call was not run"))
            return
        if call.log_level is not None:
            self.notices.raise_level(call.log_level)
        usage = self.usage
        if not usage.several_clients and call.client.identity != usage.first_client:
            usage.serve(call.client.identity)
        identifier = self.link.expect(partial(self._replied, call))
        self.calls[identifier] = call
        call.send(self.link, identifier, self._release)

    def notify(self, message: Message) -> None:
        if self._supervisor.backlog <= self._runtime.limits.queue_bytes:
            self.link.send(message)

    def client_changed(self, client: Client, change: Change) -> None:
        if change is Change.LOG_LEVEL:
            self.notices.raise_level(client.log_level)
        # A process that asked before its client could be asked has been told no roots.
        can_ask_now = client.initialized or (client.modern and client.roots is not None)
        if change is Change.ROOTS or (self.roots.guessed and can_ask_now):
            self.roots.changed()

    def forget(self, client: Client) -> None:
        self.questions.forget(client)
        if not client.stateless:
            self.forget_identity(client.identity)

    def forget_identity(self, identity: Hashable) -> None:
        self.tasks.forget(identity)
        self.rounds.forget(identity)

    def fail_calls(self, why: str, unread: frozenset[int] = frozenset(), note: str = "") -> bool:
        """End every call, except those that the process never read: they go to the next one.

        Returns whether some client was given the error.
        """
        calls, again, told = [*self.calls.values(), *self.rounds.gathering], [], False
        self.calls.clear()
        text = f"{self._slot.spec.name} {why} with this call open, so its outcome is unknown"
        for call in calls:
            self.link.forget(call.upstream_id)
            if call.upstream_id in unread and call.server and not call.rounds:
                again.append(call)
            else:
                told |= bool(call.key) and not call.parked
                fault = Fault(codes.OUTCOME_UNKNOWN, f"{text}; it was not sent again{note}")
                call.fail(fault, Outcome.UNKNOWN)
        self._slot.report(Unread(again))
        return told

    def close(self, exit: Exit, *, asked_for: bool) -> None:
        self.cancelled.close(exit)
        for part in self.tasks, self.rounds, self.questions, self.subscriptions, self.stalls:
            part.close()
        lost = self.usage.written and not asked_for
        note = f". The server {codes.STATE_LOST_TEXT}" if lost else ""
        if self.fail_calls(exit.reason, exit.unread, note) or not lost:
            self.usage.tell_bridges(at_risk=False)
        else:
            self._slot.report(StateLost(f"it {exit.reason}"))

    def _replied(self, call: Call, reply: Message) -> None:
        identifier, link = call.upstream_id, self.link
        del self.calls[identifier]
        if "error" in reply:
            call.finish(self._translate_error(call, reply))
            return
        client = call.client
        older = client.revision < translate.NEWEST_CONTENT
        if link.modern or client.modern or older or "task" in call.params:
            self._translate_result(call, reply)
        else:
            call.finish(reply)
        # Only a successful reply rules a call out. A failed one may be the call that asked,
        # timing out because its question is still held.
        if self.questions.held is not None:
            self.questions.rule_out(identifier)

    def _release(self, call: Call, reason: Any) -> None:
        self.last_call_at = now = self._runtime.now()
        if call.upstream_id in self.calls:  # The server has not replied.
            self.cancelled.add(self.calls.pop(call.upstream_id), reason)
        else:
            self.replied_at = now
        if self._report_next or (not self.calls and (self._draining or not self._slot.clients)):
            self._report_next = False
            self._slot.report(Signal.WAIT_OVER)

    def _translate_result(self, call: Call, reply: Message) -> None:
        client, link = call.client, self.link
        if link.modern:
            result = members_at(reply["result"])
            kind = text_at(result, "resultType")
            if kind == "input_required" and not client.modern:
                self.rounds.gather(call, result)
                return
            if kind == "input_required":
                self.rounds.expect_retry(call, result)
            elif result and not client.modern:
                reply["result"] = translate.legacy_result(result)
            elif kind == "task":
                reply["result"] = self.tasks.add(call, reply["result"], result)
        elif client.modern:
            result, info = members_at(reply["result"]), self.lists.description.server_info
            reply["result"] = translate.modern_result(call.method, result, info)
        elif "task" in call.params:
            task = members_at(reply, "result", "task")
            reply["result"] = self.tasks.add(call, reply["result"], task)
        if client.revision < translate.NEWEST_CONTENT and client.revision < link.revision:
            reply["result"] = translate.step_down(call.method, reply["result"], client.revision)
        call.finish(reply)

    def _translate_error(self, call: Call, reply: Message) -> Message:
        client, stopping = call.client, (codes.SHUTTING_DOWN, codes.SHUTTING_DOWN_TEXT)
        if (envelope.error_code(reply), envelope.error_text(reply)) == stopping:
            # The server is another Quasar. A bridge would take this error for ours, and wait.
            return Fault(codes.UNAVAILABLE, f"the server says: {codes.SHUTTING_DOWN_TEXT}").reply()
        if self.link.modern:
            return reply
        elicitations = translate.url_elicitations(reply)
        if not client.modern:
            for elicitation in elicitations:
                self.questions.expect_completion(elicitation, client)
            return reply
        method = "elicitation/create"
        if not (elicitations and asking.can_carry(call)) or translate.missing_capability(
            client.capabilities, client.revision, method, elicitations[0]
        ):
            return translate.modern_error(reply)
        asked = {f"url-{n}": translate.input_request(method, e) for n, e in enumerate(elicitations)}
        return translate.input_required(asked, None, client.server_info())

    def _receive(self, method: str, message: Message, during: int | None) -> None:
        if message.get("id", NULL) != NULL:
            self.questions.receive(method, message, during)
            return
        params = members_at(message.get("params"))
        if method == "notifications/progress":
            self.notices.progress(message, params)
        elif method == "notifications/message":
            self.notices.log(message, params, during)
        elif kinds := [kind for kind in KINDS if kind.changed == method]:
            for kind in kinds:
                self.lists.refresh(kind, announced=True)
        elif method == "notifications/resources/updated":
            self._slot.report(ResourceUpdated(message))
        elif method in ("notifications/tasks/status", "notifications/tasks"):
            self.tasks.status_changed(message, params)
        elif method == "notifications/subscriptions/acknowledged":
            self.subscriptions.acknowledged(params)
        elif method == "notifications/cancelled":
            self.questions.cancelled(params.get("requestId"))
            self.subscriptions.ended(upstream_id(params.get("requestId")))
        elif method == "notifications/elicitation/complete":
            self.questions.completed(message, params)
        else:
            self.notices.other(message, params, during)
