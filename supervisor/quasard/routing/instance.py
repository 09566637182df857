"""One sharing key's process, as routing sees it: the calls that it has, across its restarts."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from attrs import evolve

from quasard.config.spec import MIB, Era
from quasard.routing import keys, logs, notices, replies, rounds
from quasard.routing.alarms import Alarms
from quasard.routing.keys import Key
from quasard.routing.process_roots import ProcessRoots
from quasard.routing.questions import Questions
from quasard.routing.subscriptions import Subscribed
from quasard.routing.tasks import Tasks
from quasard.wire import codes
from quasard.wire.codec import NULL, Message
from quasard.wire.description import KINDS, Kind, Listing, ServerDescription
from quasard.wire.envelope import Fault
from quasard.wire.link import Exit

if TYPE_CHECKING:
    from quasard.routing.call import Call
    from quasard.routing.ports import Timer
    from quasard.routing.server import Server
    from quasard.routing.session import Session
    from quasard.wire.link import Link

# How long a cancelled call may still be the cause of a question, if the server never answers it.
GHOST_SECONDS = 30
_AFTER_CANCEL_SECONDS = 0.1
_BLAME_SECONDS = 5
# A longer request ends a server on the TypeScript SDK, with everyone's calls in it.
FATAL_BYTES = 10 * MIB


class Instance:
    def __init__(self, server: Server, key: Key) -> None:
        self.server = server
        self.world = server.router.world
        self.spec = server.spec
        self.memory = server.memory
        self.facts = self.memory.facts
        self.key = key
        self.users: set[Session] = set()
        self.used = False
        self.stateless_users = False
        self.open = False  # Whether new calls may be sent now.
        self.up = False  # Ready, and not known to have exited.
        self.holds: set[str] = set()
        self.retiring = False
        self.link: Link | None = None
        self.offer: ServerDescription | None = (
            None  # Set from ready until its last output has been read.
        )
        self.ending: Exit | None = None  # Set while it waits to be started again.
        self.retry_at = 0.0
        self.connected_at = self.last_call_at = self.unready_since = self.world.now()
        self.calls: dict[int, Call] = {}
        self.ghosts: dict[int, tuple[Call, Timer]] = {}
        self.stale: dict[Kind, bool] = {}  # True where the server itself announced a change.
        self.listed_at = 0.0
        self.tasks = Tasks(self)
        self.rounds = rounds.Rounds(self)
        self.questions: Questions | None = None
        self.subscribed: Subscribed | None = None
        self.alarms = Alarms(self.world)
        self.log_level: str | None = None  # What a legacy process has been set to.
        self.roots = ProcessRoots(self)
        self._cancelled_at: float | None = None
        self.process = self.world.launch(self)

    # What the keeper of the process asks.

    @property
    def era(self) -> Era | None:
        return self.key.era if self.spec.protocol == "auto" else self.spec.protocol

    @property
    def capabilities(self) -> dict[str, Any]:
        declared = self.key.capabilities
        return keys.ANY_CLIENT if declared is None else dict(json.loads(declared))

    @property
    def busy(self) -> bool:
        """Whether someone waits for an answer from it."""
        return bool(self.calls or self.rounds.ours)

    # What the keeper reports.

    def starting(self) -> None:
        self.ending = None
        self.server.advance()

    def connected(self, link: Link, opening: ServerDescription) -> None:
        """The handshake is done, and the server may ask and tell things from now on."""
        self.link, self.connected_at = link, self.world.now()
        self.questions, self.subscribed = Questions(self, link), Subscribed(self, link)
        self.log_level, self.roots, self._cancelled_at = None, ProcessRoots(self), None
        link.on_message = self._receive
        self.facts.note_version(opening)
        self.server.seating.learn_era(self, link.modern)
        if link.modern:
            areas = {k.capability for k in KINDS if opening.declares(k.capability, "listChanged")}
            self.subscribed.follow_lists(areas)

    def ready(self, offer: ServerDescription) -> None:
        self.offer, self.listed_at = offer, self.world.now()
        self.last_call_at = self.listed_at
        self.roots.await_question()
        self.up = True
        self._reopen()
        for session in self.users:
            logs.raise_level(self, session.log_level)
        self.server.instance_ready(self, offer)

    def relisted(self, kind: Kind, listing: Listing | None) -> None:
        announced = self.stale.pop(kind, False)
        self.listed_at = self.world.now()
        if self.offer is not None and listing is not None:
            self.offer = evolve(self.offer, lists={**self.offer.lists, kind: listing})
            self.server.catalog_changed()
            if announced:
                self.server.router.announcer.pass_on(self, kind)
        self.server.advance()

    def closing(self) -> None:
        """The process has exited. What it wrote before may still arrive."""
        self.open = self.up = False
        while self.holds:
            self.alarms.cancel(self.holds.pop())

    def lost(self, ending: Exit, delay: float) -> None:
        was_ready = self.offer is not None
        if was_ready:
            self.unready_since = self.world.now()
        died_of_cancel = self._cancelled_at is not None and ending.by_itself
        if died_of_cancel and self.world.now() - (self._cancelled_at or 0) < _BLAME_SECONDS:
            self.facts.dies_on_cancel = True
        self.ending, self.retry_at = ending, self.world.now() + delay
        self._disconnect(ending)
        self.server.instance_lost(self, was_ready)

    def gone(self, ending: Exit) -> None:
        """The process has been stopped for good."""
        self._disconnect(ending)
        self.alarms.clear()
        self.server.instance_gone(self)

    # Calls.

    def send(self, call: Call) -> None:
        link = self.link
        assert link is not None
        limit = self.server.router.limits.queue_bytes
        if self.process.backlog > limit:
            text = f"{self.server.name} is not reading its input (limits.queueBytes is {limit})"
            call.fail(Fault(codes.OVER_LIMIT, f"{text}; the call was not run"))
            return
        if call.log_level is not None:
            logs.raise_level(self, call.log_level)
        call.instance = self
        call.upstream_id = identifier = link.expect(partial(self._replied, call, link))
        self.calls[identifier] = call
        link.send(call.outgoing(link, identifier))

    def _replied(self, call: Call, link: Link, reply: Message) -> None:
        identifier, session = call.upstream_id, call.session
        del self.calls[identifier]
        call.instance = None
        self.last_call_at = session.now()
        if link.revision == session.revision and not (
            link.modern or "task" in call.params or "error" in reply
        ):
            call.finish(reply)
        else:
            replies.finish(self, call, link, reply)
        # An error may be the asker's own end, for want of its answer, so it clears nobody.
        if self.questions is not None and self.questions.held is not None and "error" not in reply:
            self.questions.call_ended(identifier)
        if self.retiring or self.server.waiting or not self.users:
            self.quieted()

    def withdraw(self, call: Call, reason: Any) -> None:
        call.instance = None
        self.rounds.ours.discard(call)
        identifier, link = call.upstream_id, self.link
        if self.calls.pop(identifier, None) is not None and link is not None:
            call.shed()
            link.redirect(identifier, partial(self._ghost_replied, identifier))
            timer = self.world.later(GHOST_SECONDS, partial(self._ghost_ended, identifier))
            self.ghosts[identifier] = call, timer
            if not self.facts.dies_on_cancel:
                self._cancelled_at = self.world.now()
                link.cancel(identifier, reason)
                if not (link.modern or self.spec.remote or self.facts.dies_on_ping):
                    self.alarms.set("after cancel", _AFTER_CANCEL_SECONDS, self._test_for_life)
        self.alarms.set("quiet", 0, self.quieted)

    def _test_for_life(self) -> None:
        """A server that a cancel has broken may linger until it reads one more line."""

        def survived(_: Message) -> None:
            if "after cancel" not in self.alarms:
                self._cancelled_at = None

        if self.link is not None and self.up:
            self.link.request("ping", {}, survived)

    def _ghost_replied(self, identifier: int, reply: Message) -> None:
        # Some servers answer a cancel with an error at once, while the tool's thread runs on.
        if "result" in reply:
            self._ghost_ended(identifier)

    def _ghost_ended(self, identifier: int) -> None:
        self.ghosts.pop(identifier)[1].cancel()
        if self.link is not None:
            self.link.forget(identifier)

    def fail_calls(self, why: str, unread: frozenset[int] = frozenset()) -> None:
        """End every call that it has. Those that it never read go back to wait for a process."""
        calls = [*self.calls.values(), *self.rounds.ours]
        self.calls, self.rounds.ours = {}, set()
        again = []
        for call in calls:
            call.instance = None
            if self.link is not None:
                self.link.forget(call.upstream_id)
            if call.upstream_id in unread and call.server and not (call.rounds or call.runner):
                again.append(call)
            else:
                text = f"{self.server.name} {why} with this call open, so its outcome is unknown"
                call.finish(Fault(codes.OUTCOME_UNKNOWN, f"{text}; it was not sent again").reply())
        self.server.requeue(again)

    @property
    def has_work(self) -> bool:
        return bool(self.busy or self.rounds.theirs or self.tasks.running)

    def quieted(self) -> None:
        """Some work has ended, which a drain, a large call or the reaper may be waiting for."""
        if self.retiring and not self.has_work:
            self.stop()
        if "huge waits" in self.alarms or not (self.users or self.has_work):
            self.server.advance()

    def stop(self) -> None:
        self.open = False
        self.process.stop()

    def _disconnect(self, ending: Exit) -> None:
        self.closing()
        questions, subscribed = self.questions, self.subscribed
        self.link = self.offer = self.questions = self.subscribed = None
        self.stale.clear()
        for _, timer in self.ghosts.values():
            timer.cancel()
        self.ghosts.clear()
        self.tasks.clear()
        self.rounds.clear()
        if questions is not None and subscribed is not None:
            questions.close()
            subscribed.close()
        self.fail_calls(ending.reason, ending.unread)

    # The server's own messages.

    def _receive(self, method: str, message: Message, during: int | None) -> None:
        if message.get("id", NULL) == NULL:
            notices.route(self, method, message, during)
        elif self.questions is not None:
            self.questions.receive(method, message, during)

    def suspects(self, during: int | None = None) -> Iterator[Call]:
        """The calls (open, just cancelled, or running as tasks) that may have caused a message."""
        if during in self.calls:
            yield self.calls[during]
        elif during in self.ghosts:
            yield self.ghosts[during][0]
        else:
            yield from self.calls.values()
            yield from (call for call, _ in self.ghosts.values())
            yield from (task.call for task in self.tasks.running.values() if not task.completed)

    @property
    def owner(self) -> Session | None:
        """The one client that this process is for, if it is private."""
        if self.key.client is None or len(self.users) != 1:
            return None
        return next(iter(self.users))

    def relist(self, kind: Kind, *, announced: bool = False) -> None:
        if self.offer is not None:
            self.stale[kind] = announced or self.stale.get(kind, False)
        self.process.relist(kind)

    def forget(self, session: Session) -> None:
        if not session.stateless:
            self.tasks.forget(session.identity)
            self.rounds.forget(session.identity)
        if self.questions is not None:
            self.questions.forget(session)
        if self.retiring:
            self.quieted()

    def hold(self, reason: str, seconds: float) -> None:
        """Send no new call for a while. A later hold for the same reason replaces this one."""

        def release() -> None:
            self.holds.discard(reason)
            self._reopen()
            self.server.advance()

        self.holds.add(reason)
        self.open = False
        self.alarms.cancel(reason)
        self.alarms.set(reason, seconds, release)

    def _reopen(self) -> None:
        self.open = self.up and not (self.holds or self.retiring)
