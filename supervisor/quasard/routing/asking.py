"""Puts a request to a client, in the way of its era.

A legacy client is sent the request. A modern client can be asked only in the reply to one of its
calls, so that call is parked: it stays open at its server until the client retries with an answer.
"""

from collections.abc import Callable
from functools import partial

from attrs import define, field

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.ports import Timer
from quasard.routing.requests import ClientRequest
from quasard.routing.roots import LIST_ROOTS, NO_ROOTS, Roots
from quasard.routing.runtime import Runtime
from quasard.wire import codes, envelope, revisions, translate
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.envelope import Fault

PARKED_SECONDS = 600
_STATE_PREFIX = "quasar-parked:"


@define
class _Parked:
    """A call between the daemon's `input_required` and the client's retry."""

    call: Call
    state: str
    expiry: Timer
    requests: list[ClientRequest]  # The client has been given the first one.
    replies: list[Message] = field(factory=list)  # The server's, if it did not wait for the answer.


def can_carry(call: Call | None) -> bool:
    """Whether a modern client may be answered `input_required` on this call."""
    return call is not None and bool(call.key) and call.method in revisions.ROUND_TRIP_METHODS


class Asking:
    """Owns the parked calls of all clients. A stateless client retries in another session."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.by_state: dict[str, _Parked] = {}
        self.by_client: dict[Client, dict[Call, _Parked]] = {}

    def ask(self, client: Client, request: ClientRequest, call: Call | None) -> None:
        if not client.modern:
            client.requests.send(request, call.key if call else None)
        elif call is None:
            request.refuse("the client has no call open that could carry the question")
        elif call.parked:
            self.by_client[call.client][call].requests.append(request)
        else:
            self._park(call, request)

    def ask_roots(self, client: Client, call: Call | None, then: Callable[[Roots], None]) -> None:
        """Run `then` with the client's present roots, or its last ones if it cannot be asked."""
        if not client.has_roots:
            then(NO_ROOTS)
        elif not client.modern:
            client.roots_cache.fetch(then, call.key if call else None)
        elif call is not None and can_carry(call):
            self.ask(client, ClientRequest(LIST_ROOTS, partial(_roots_answered, call, then)), call)
        else:
            then(client.roots or NO_ROOTS)

    def resume(self, retry: Call) -> Call | None:
        """The parked call that `retry` continues, if any. `retry` itself must not be sent then."""
        state = text_at(retry.params, "requestState")
        if state is None or not state.startswith(_STATE_PREFIX):
            return None
        parked, caller = self.by_state.get(state), (retry.method, retry.client.identity)
        if parked is None or (parked.call.method, parked.call.client.identity) != caller:
            raise Fault(codes.INVALID_PARAMS, "this requestState has expired or was used already")
        self._remove(parked)
        call, (asked, *queued) = parked.call, parked.requests
        call.resume(retry, next(iter(parked.replies), None))
        response = members_at(retry.params, "inputResponses").get("quasar")
        if response is None:
            asked.refuse("the client's retry held no response to the question")
        else:
            asked.answer(envelope.result(None, response))
        for request in queued:
            if request.open:
                self.ask(call.client, request, None if call.outcome else call)
        return call

    def cancel_parked(self, client: Client) -> None:
        for parked in list(self.by_client.get(client, {}).values()):
            self._give_up(parked.state)

    def _park(self, call: Call, request: ClientRequest) -> None:
        state = _STATE_PREFIX + self._runtime.host.token()
        expiry = self._runtime.later(PARKED_SECONDS, partial(self._give_up, state))
        parked = self.by_state[state] = _Parked(call, state, expiry, [request])
        self.by_client.setdefault(call.client, {})[call] = parked
        method, params = load(request.message["method"]), members_at(request.message, "params")
        requests = {"quasar": translate.input_request(method, params)}
        reply = translate.input_required(requests, state, call.client.server_info())
        call.park(reply, lambda _, final: parked.replies.append(final) if final else None)

    def _give_up(self, state: str) -> None:
        parked = self.by_state[state]
        parked.call.cancel()
        self._remove(parked)
        for request in parked.requests:
            request.refuse("the client gave up the call")

    def _remove(self, parked: _Parked) -> None:
        client = parked.call.client
        parked.expiry.cancel()
        del self.by_state[parked.state], self.by_client[client][parked.call]
        if not self.by_client[client]:
            del self.by_client[client]


def _roots_answered(call: Call, then: Callable[[Roots], None], reply: Message) -> None:
    roots = Roots.from_reply(reply)
    if call.outcome is None:
        call.client.roots_cache.store(roots)
    then(roots)
