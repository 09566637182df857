"""Calls that a modern process has answered with `input_required`."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from quasard.routing.asking import PARKED_SECONDS, Asking
from quasard.routing.call import Call, Outcome
from quasard.routing.ports import Timer
from quasard.routing.processes.reports import Signal
from quasard.routing.processes.slot import Slot
from quasard.routing.requests import ClientRequest
from quasard.wire import codes, envelope, translate
from quasard.wire.codec import Message, members_at, text_at
from quasard.wire.envelope import Fault

MOST_ROUNDS = 32


class Rounds:
    """Owns the calls between two rounds. A `requestState` is valid only in this process."""

    def __init__(self, slot: Slot, asking: Asking, send: Callable[[Call], None]) -> None:
        self._slot = slot
        self._asking = asking
        self._send = send
        # Legacy clients' calls, for which the daemon collects the input, and how to stop that.
        self.gathering: dict[Call, list[Callable[[], None]]] = {}
        self.expected: dict[tuple[Hashable, str | None], Timer] = {}  # Modern clients' retries.

    def expect_retry(self, call: Call, result: Message) -> None:
        key = call.client.identity, text_at(result, "requestState")
        if key not in self.expected:
            self.expected[key] = self._slot.runtime.later(PARKED_SECONDS, partial(self._drop, key))

    def take_retry(self, call: Call) -> bool:
        """Send `call` if it is a retry that this process expects."""
        timer = self.expected.pop(
            (call.client.identity, text_at(call.params, "requestState")), None
        )
        if timer is not None:
            timer.cancel()
            self._send(call)
        return timer is not None

    def gather(self, call: Call, result: Message) -> None:
        """Put the server's questions to a legacy client, then send the retry on its behalf."""
        client, runtime = call.client, self._slot.runtime
        responses: Message = {}
        requests: dict[str, ClientRequest] = {}

        def fail(code: int, text: str) -> None:
            call.fail(Fault(code, text), Outcome.ERROR)

        def retry() -> None:
            del self.gathering[call]
            call.next_round(responses, result.get("requestState"))
            self._send(call)

        def answered(name: str, reply: Message) -> None:
            if "result" not in reply:
                return fail(codes.INTERNAL_ERROR, envelope.error_text(reply))
            responses[name] = reply["result"]
            return retry() if len(responses) == len(requests) else None

        if call.rounds >= MOST_ROUNDS:
            return fail(codes.OVER_LIMIT, f"the server asked for input {MOST_ROUNDS} times")
        for name, entry in members_at(result, "inputRequests").items():
            method, params = text_at(members_at(entry), "method") or "", members_at(entry, "params")
            if not client.initialized or translate.missing_capability(
                client.capabilities, client.revision, method, params
            ):
                text = f"the server needs {method}, which this client does not support"
                return fail(codes.INVALID_REQUEST, text)
            if text_at(params, "mode") == "url":
                params = {"elicitationId": runtime.host.token()} | params
            message = envelope.request(None, method, params)
            requests[name] = ClientRequest(message, partial(answered, name))
        call.hold(self._release)
        self.gathering[call] = [request.withdraw for request in requests.values()] or [
            # With no questions, the server only wants time.
            runtime.later(min(0.05 * (call.rounds + 1), 0.25), retry).cancel
        ]
        for request in requests.values():
            self._asking.ask(client, request, call)
        return None

    def forget(self, identity: Hashable) -> None:
        for key in [key for key in self.expected if key[0] == identity]:
            self._drop(key)

    def close(self) -> None:
        while self.expected:
            self.expected.popitem()[1].cancel()

    def _release(self, call: Call, _: Any) -> None:
        for stop in self.gathering.pop(call, ()):
            stop()
        self._slot.report(Signal.WAIT_OVER)

    def _drop(self, key: tuple[Hashable, str | None]) -> None:
        self.expected.pop(key).cancel()
        self._slot.report(Signal.WAIT_OVER)
