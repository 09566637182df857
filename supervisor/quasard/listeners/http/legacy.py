"""A session of the `initialize` era: one client, whose messages are spread over many responses."""

from __future__ import annotations

from collections import deque
from itertools import count

from quasard.listeners.http.callers import Caller
from quasard.listeners.http.clients import Clients, HttpClient
from quasard.listeners.http.posts import Posted, Target
from quasard.listeners.http.requests import Refusal
from quasard.listeners.http.response import Response
from quasard.wire.codec import Message, encode

IDLE_SECONDS = 3600
# Many clients leave without a DELETE. One that kept a stream and lost it has most likely gone.
LOST_SECONDS = 300
CROWDED_SECONDS = 60  # When abandoned sessions could otherwise use up limits.clients.
_HELD_MESSAGES = 256
_HELD_BYTES = 1024 * 1024
_next_turn = count(1).__next__


class _Post:
    """Owns the response to one request, or to the requests of one batch."""

    def __init__(self, response: Response, owed: int, is_batch: bool) -> None:
        self.response = response
        self._owed = owed
        self._is_batch = is_batch
        self._replies: list[bytes] = []

    def settle(self, reply: bytes | None) -> None:
        """One request has its reply, or was cancelled."""
        response, replies = self.response, self._replies
        self._owed -= 1
        if reply is not None:
            replies.append(reply)
        if self._owed:
            return
        if replies and not self._is_batch:
            response.reply(replies[0])
        elif replies and response.takes_json and not response.streaming:
            response.reply(b"[%s]" % b",".join(replies))
        else:
            for each in replies:
                response.event(each)
            response.end()


class LegacySession(HttpClient):
    """Owns one session's responses and streams, what waits for one, and the set of its callers.

    It ends with the last of its callers only if the one that opened it also worked in it. A process
    that leaves after the handshake, as curl does, has opened it for others that are still to come.
    """

    def __init__(
        self,
        clients: Clients,
        target: Target,
        table: dict[str, LegacySession],
        opener: Caller | None,
    ) -> None:
        super().__init__(clients, target)
        self.id = clients.router.runtime.host.token()
        self._table = table
        self._posts: dict[bytes, _Post] = {}
        self._streams: list[Response] = []  # Those of GET. The newest one is used.
        # What was sent while no stream could carry it. Clients open theirs a moment too late.
        self._notices: deque[bytes] = deque()
        self._notice_bytes = 0
        self._questions: dict[bytes, bytes] = {}
        self._opening: Response | None = None
        self._idle = 0.0
        self._lost_stream = False
        self._turn = 0  # Orders the sessions by their last request. 0 until the first.
        self._target = target
        self._opener = opener
        self._opener_worked = False
        self._callers: set[Caller] = set()  # Empty if any is unknown, or once all have gone.
        if opener is not None:
            self._callers.add(opener)
            opener.sessions.add(self)
            opener.newest[target] = self
        table[self.id] = self

    @property
    def has_callers(self) -> bool:
        return bool(self._callers)

    @property
    def may_be_abandoned(self) -> bool:
        """Nobody waits on it, and no running process is known to want it."""
        if not self._turn or self._is_attended():
            return False
        # A client that reconnects without a DELETE leaves its earlier sessions behind.
        opener = self._opener
        return all(c is opener and c.newest.get(self._target) is not self for c in self._callers)

    @property
    def worth(self) -> tuple[bool, bool, int]:
        """Of the sessions that may be abandoned, the one with the least is ended first."""
        return bool(self._posts), self.has_callers, self._turn

    @property
    def backlog(self) -> int:
        responses = [*self._streams, *(post.response for post in self._posts.values())]
        return sum(response.outlet.backlog for response in responses)

    def initialize(self, posted: Posted, response: Response) -> None:
        self._opening = response
        response.headers += self._header()
        response.on_gone = self.close  # Nobody could use it.
        self.post([posted], response, self._opener, is_batch=False)

    def post(
        self, items: list[Posted], response: Response, caller: Caller | None, *, is_batch: bool
    ) -> None:
        self._idle, self._lost_stream = 0, False
        posts = self._posts
        keys = [bytes(item.id) for item in items if item.id is not None]
        self._used_by(caller, works=bool(keys) and self._opening is None)
        if keys:
            waiting = dict.fromkeys(keys, _Post(response, len(keys), is_batch))
            if len(waiting) < len(keys) or not posts.keys().isdisjoint(keys):
                raise Refusal(400, "a request with this id is open")
            posts.update(waiting)
            if self._questions and response.takes_stream:
                self._send_questions(response)
        for item in items:
            self.deliver(item)
        if not keys:
            response.whole(202)
        if len(keys) < len(items) and any(i.method == "notifications/cancelled" for i in items):
            for key in posts.keys() - self.session.calls.keys():
                posts.pop(key).settle(None)

    def listen(self, response: Response, caller: Caller | None) -> None:
        def gone() -> None:
            self._streams.remove(response)
            self._lost_stream = True

        self._used_by(caller, works=True)
        self._streams.append(response)
        response.on_gone = gone
        response.keep_alive()
        self._send_questions(response)
        while self._notices:
            response.event(self._notices.popleft())
        self._notice_bytes = 0

    def send(self, message: Message, call: bytes | None) -> None:
        json = self.encode(message)
        if "method" not in message:
            if self._opening is not None:
                self._opened("error" not in message)
            # If its connection has gone, the reply goes nowhere: no other stream may carry it.
            if call is not None and (post := self._posts.pop(call, None)) is not None:
                post.settle(json)
            return
        own = None if call is None else self._posts.get(call)
        if own is not None and _carries(own.response):
            own.response.event(json)
        elif self._streams:
            self._streams[-1].event(json)
        elif "id" in message:
            self._ask(message, json)
        else:
            self._hold(json)

    def age(self, seconds: float) -> None:
        """Count that much time, and end if the client has been away for too long."""
        if self._is_attended():
            self._idle = 0
            return
        router = self.clients.router
        limit = LOST_SECONDS if self._lost_stream else IDLE_SECONDS
        if 4 * len(router.clients) > 3 * router.runtime.limits.clients and not self._posts:
            limit = CROWDED_SECONDS
        if self._idle >= limit:
            self.close()
        self._idle += seconds

    def outlived(self, caller: Caller) -> None:
        self._callers.discard(caller)
        if not self._callers and self._opener_worked:
            self.close()

    def close(self) -> None:
        self._table.pop(self.id, None)
        self._drop_callers()
        super().close()
        while self._streams:
            self._streams.pop().end()

    def _is_attended(self) -> bool:
        return bool(self._streams) or any(post.response.open for post in self._posts.values())

    def _used_by(self, caller: Caller | None, *, works: bool) -> None:
        self._turn = _next_turn()
        if not self._callers:
            return
        if caller is None:
            self._drop_callers()
        elif caller is self._opener:
            self._opener_worked |= works
        else:
            self._callers.add(caller)
            caller.sessions.add(self)

    def _drop_callers(self) -> None:
        while self._callers:
            caller = self._callers.pop()
            caller.sessions.discard(self)
            if caller.newest.get(self._target) is self:
                del caller.newest[self._target]

    def _header(self) -> bytes:
        return b"mcp-session-id: %s\r\n" % self.id.encode()

    def _opened(self, well: bool) -> None:
        response, self._opening = self._opening, None
        if response is not None and not well:
            response.headers = response.headers.removesuffix(self._header())
            self.clients.close_soon(self)

    def _ask(self, question: Message, json: bytes) -> None:
        """Some call may depend on the answer, so any stream will do."""
        for post in reversed(self._posts.values()):
            if _carries(post.response):
                post.response.event(json)
                return
        asked = self.session.requests
        self._questions = {key: held for key, held in self._questions.items() if key in asked}
        self._questions[encode(question["id"])] = json

    def _send_questions(self, response: Response) -> None:
        questions, self._questions = self._questions, {}
        for key, json in questions.items():
            if key in self.session.requests:
                response.event(json)

    def _hold(self, json: bytes) -> None:
        notices = self._notices
        notices.append(json)
        self._notice_bytes += len(json)
        while len(notices) > _HELD_MESSAGES or self._notice_bytes > _HELD_BYTES:
            self._notice_bytes -= len(notices.popleft())


def _carries(response: Response) -> bool:
    return response.open and response.takes_stream
