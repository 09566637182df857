"""A legacy server's requests name no call. Each goes to the only client it can be for, or fails."""

from functools import partial
from typing import Any, NamedTuple

from attrs import frozen

from quasard.routing import asking
from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.ports import Timer
from quasard.routing.processes.candidates import Candidates
from quasard.routing.processes.reports import AskedQuestion
from quasard.routing.processes.roots import ProcessRoots
from quasard.routing.processes.slot import Slot
from quasard.routing.requests import ClientRequest
from quasard.routing.roots import ANSWER_SECONDS, NO_ROOTS, Roots
from quasard.wire import codes, envelope, translate
from quasard.wire.codec import Message, encode, members_at, text_at
from quasard.wire.envelope import Fault
from quasard.wire.link import Link, upstream_id

HOLD_SECONDS = 5
_MOST_OPEN = 256
_NEEDS_OWN_PROCESS = ("sampling/createMessage", "elicitation/create")


@frozen(eq=False)
class Question:
    """One request of a server."""

    method: str
    message: Message
    params: Message


class _Held(NamedTuple):
    """A question that waits until its candidates are all one client's."""

    question: Question
    candidates: dict[int, Call]
    timer: Timer


class Questions:
    """Owns the open questions of one connection."""

    def __init__(
        self,
        slot: Slot,
        link: Link,
        asks: asking.Asking,
        candidates: Candidates,
        roots: ProcessRoots,
    ) -> None:
        self._slot = slot
        self._link = link
        self._asking = asks
        self._candidates = candidates
        self._roots = roots
        self.open: dict[bytes, Question] = {}
        self.held: _Held | None = None
        self._requests: dict[Question, ClientRequest] = {}
        self._elicitations: dict[str, Client] = {}  # Who is to hear that a URL was visited.

    def receive(self, method: str, message: Message, during: int | None) -> None:
        slot, key = self._slot, encode(message["id"])
        echoed = self._candidates.open.get(upstream_id(message["id"]) or 0)
        if method == "ping":
            self._link.send(envelope.result(message["id"], {}))
            return
        if echoed is not None and echoed.method == method:
            return  # The server prints the requests that it gets.
        if key in self.open or len(self.open) >= _MOST_OPEN:
            fault = Fault(codes.OVER_LIMIT, f"a repeated id, or over {_MOST_OPEN} open questions")
            self._link.send(fault.reply(message["id"]))
            return
        question = self.open[key] = Question(method, message, members_at(message, "params"))
        if method == "roots/list" and (roots := self._roots.asked(HOLD_SECONDS + ANSWER_SECONDS)):
            self._tell_roots(question, roots)
            return
        candidates = {call.upstream_id: call for call in self._candidates.of(during)}
        owner = self._candidates.tasks.related_owner(question.params)
        if owner is None and not candidates:
            sole_client = method == "roots/list" and len(slot.clients) == 1
            owner = next(iter(slot.clients)) if sole_client else slot.owner
        if owner is not None:
            self._deliver(question, owner, candidates)
        elif have_one_client(candidates):
            self._decide(question, candidates)
        elif method == "roots/list" and slot.key.roots is not None:
            self._ask_all_for_roots(question, candidates)
        elif method not in (*_NEEDS_OWN_PROCESS, "roots/list"):
            # Holding is sound only if the call that asked waits for the answer. For an unknown
            # method, nothing says that it does.
            self._refuse(question, "several clients had calls open")
        elif self.held is None:
            timer = slot.runtime.later(HOLD_SECONDS, partial(self._decide, question, candidates))
            self.held = _Held(question, candidates, timer)
        else:
            # Both questions may be one client's. Refusing only the second would end that
            # client's call, and leave another client as the only candidate for the first.
            why = "a second question came while several clients had calls open"
            self._refuse(self.held.question, why)
            self._refuse(
                question, "another question was still waiting for its owner to become clear"
            )

    def rule_out(self, identifier: int) -> None:
        """The call with this id has succeeded, so it did not ask the held question."""
        if self.held is not None:
            question, candidates, _ = self.held
            candidates.pop(identifier, None)
            if have_one_client(candidates):
                self._decide(question, candidates)

    def cancelled(self, identifier: Any) -> None:
        if question := self.open.get(encode(identifier)):
            self._close(question)

    def expect_completion(self, elicitation: Message, client: Client) -> None:
        identifier = text_at(elicitation, "elicitationId")
        if identifier is not None and len(self._elicitations) < _MOST_OPEN:
            self._elicitations[identifier] = client

    def completed(self, message: Message, params: Message) -> None:
        if client := self._elicitations.pop(text_at(params, "elicitationId") or "", None):
            client.notify(message)

    def forget(self, client: Client) -> None:
        if self._elicitations:
            self._elicitations = {k: c for k, c in self._elicitations.items() if c is not client}

    def close(self) -> None:
        for question in list(self.open.values()):
            self._close(question)

    def _decide(self, question: Question, candidates: dict[int, Call]) -> None:
        if not candidates:
            self._refuse(question, "no client had a call open")
            return
        client, tasks = next(iter(candidates.values())).client, self._candidates.tasks.running
        cancelled = all(call.outcome and n not in tasks for n, call in candidates.items())
        if not have_one_client(candidates):
            self._refuse(question, f"several clients still had calls open after {HOLD_SECONDS} s")
        elif cancelled and client is not self._slot.owner:
            self._refuse(question, "the call that may have caused it was cancelled")
        else:
            self._deliver(question, client, candidates)

    def _deliver(self, question: Question, client: Client, candidates: dict[int, Call]) -> None:
        self._stop_holding(question)
        method, carrier = question.method, _carrier(client, candidates)
        if method in _NEEDS_OWN_PROCESS:
            self._slot.report(AskedQuestion(client))
        if method == "roots/list":
            then = partial(self._roots_known, question, client, carrier)
            self._asking.ask_roots(client, carrier, then)
        elif not client.reachable or translate.missing_capability(
            client.capabilities, client.revision, method, question.params
        ):
            fault = Fault(codes.METHOD_NOT_FOUND, f"the client does not support {method}")
            self._answer(question, fault.reply())
        else:
            self.expect_completion(question.params, client)
            request = self._requests[question] = ClientRequest(
                question.message, partial(self._answer, question), partial(self._progress, question)
            )
            self._asking.ask(client, request, carrier)

    def _ask_all_for_roots(self, question: Question, candidates: dict[int, Call]) -> None:
        """It does not matter whose question it is, if they all still have the same roots."""
        clients, answers = {call.client for call in candidates.values()}, list[Roots]()

        def answered(roots: Roots) -> None:
            answers.append(roots)
            if len(answers) < len(clients) or not self._is_open(question):
                return
            if set(answers) == {self._slot.key.roots}:
                self._tell_roots(question, roots)
            else:
                self._refuse(question, "clients whose roots now differ had calls open")

        for client in clients:
            self._asking.ask_roots(client, _carrier(client, candidates), answered)

    def _is_open(self, question: Question) -> bool:
        return self.open.get(encode(question.message["id"])) is question

    def _roots_known(
        self, question: Question, client: Client, carrier: Call | None, roots: Roots
    ) -> None:
        asker = carrier.client if carrier else client  # A stateless retry is another session.
        if not self._is_open(question):
            return
        if self._roots.would_disturb(asker, roots):
            self._refuse(question, "the process also serves a client with other roots")
        else:
            self._roots.claim(asker, roots)
            self._tell_roots(question, roots)

    def _tell_roots(self, question: Question, roots: Roots) -> None:
        self._answer(question, envelope.result(None, {"roots": roots.listed}))
        self._roots.answered(roots)

    def _refuse(self, question: Question, why: str) -> None:
        slot, method = self._slot, question.method
        slot.runtime.host.log(slot.spec.name, f"refused {method[:80]}: {why}")
        fault = Fault(codes.NO_CLIENT, f"Quasar cannot tell which client to ask: {why}")
        self._answer(question, fault.reply())
        if method in _NEEDS_OWN_PROCESS:
            slot.report(AskedQuestion(None))
        elif method == "roots/list" and slot.key.roots is None:
            self._roots.claim(None, NO_ROOTS)

    def _answer(self, question: Question, reply: Message) -> None:
        self._close(question)
        self._link.send(reply | {"id": question.message["id"]})

    def _progress(self, question: Question, params: Message) -> None:
        if token := members_at(question.params, "_meta").get("progressToken"):
            restored = params | {"progressToken": token}
            self._link.send(envelope.notification("notifications/progress", restored))

    def _close(self, question: Question) -> None:
        self._stop_holding(question)
        del self.open[encode(question.message["id"])]
        if request := self._requests.pop(question, None):
            request.withdraw()

    def _stop_holding(self, question: Question) -> None:
        if self.held is not None and self.held.question is question:
            self.held.timer.cancel()
            self.held = None


def have_one_client(candidates: dict[int, Call]) -> bool:
    clients = (call.client for call in candidates.values())
    first = next(clients, None)
    return all(client is first for client in clients)


def _carrier(client: Client, candidates: dict[int, Call]) -> Call | None:
    """The client's call on which a question may travel, for transports that need one."""
    calls = [
        call
        for call in candidates.values()
        if call.client is client and call.key and not call.outcome
        if asking.can_carry(call) or not client.modern
    ]
    return max(reversed(calls), key=lambda call: not call.parked, default=None)
