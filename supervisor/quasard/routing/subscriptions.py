"""Who watches which resource. The clients' wishes outlive processes, and are restored to each."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from attrs import define

from quasard.routing.call import Call
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message, load, members_at, text_at
from quasard.wire.description import KINDS
from quasard.wire.envelope import Fault
from quasard.wire.link import upstream_id

if TYPE_CHECKING:
    from quasard.routing.instance import Instance
    from quasard.routing.listen import Listen
    from quasard.routing.server import Server
    from quasard.routing.session import Session
    from quasard.wire.link import Link

_BOUNDARY = re.compile(r"[/?#]")
_AGAIN_SECONDS = 2


@define(eq=False)
class Watch:
    session: Session
    server: Server
    uri: str
    prefix: str  # What the merged view puts before the URI, where two servers list it.
    listen: Listen | None = None
    pending: Call | None = None

    def start(self, then: Callable[[Message], None] = lambda _: None) -> None:
        """See that the client's process is subscribed."""

        def finished(reply: Message) -> None:
            self.pending = None
            then(reply)

        self.server.watches.by_uri.setdefault(self.uri, set()).add(self)
        call = Call.on_behalf_of(self.session, "resources/subscribe", {"uri": self.uri}, finished)
        call.runner = _subscribe
        self.pending = call
        self.server.place(call)

    def stop(self) -> None:
        watches = self.server.watches.by_uri.get(self.uri, set())
        watches.discard(self)
        if not watches:
            self.server.watches.by_uri.pop(self.uri, None)
        # One that is with the server already is released when its reply comes.
        if self.pending is not None and self.pending.instance is None:
            self.pending.cancel()
        for instance in self.server.processes:
            if instance.subscribed is not None:
                instance.subscribed.release(self.uri)


class Watches:
    """One server's watchers."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.by_uri: dict[str, set[Watch]] = {}

    def restore(self) -> None:
        """After processes or seats have changed: subscribe wherever a watcher now sits."""
        for watch in [watch for watches in self.by_uri.values() for watch in watches]:
            seat = watch.session.seats.get(self._server)
            served = seat and seat.subscribed and watch.uri in seat.subscribed.uris
            if watch.pending is None and not served:
                watch.start()

    def updated(self, instance: Instance, message: Message) -> None:
        params = members_at(message, "params")
        uri = text_at(params, "uri") or ""
        # An update may name a part of the resource that was subscribed to.
        cuts = {cut for found in _BOUNDARY.finditer(uri[:2048]) for cut in found.span()}
        hearers = {
            watch.listen or watch.session: watch
            for cut in (*cuts, len(uri))
            for watch in self.by_uri.get(uri[:cut], ())
            if watch.session in instance.users
        }
        for watch in hearers.values():
            shown = message | {"params": untagged(params) | {"uri": watch.prefix + uri}}
            if watch.listen is None:
                watch.session.notify(shown)
            else:
                watch.listen.send(shown)


class Subscribed:
    """What one process has been asked to report."""

    def __init__(self, instance: Instance, link: Link) -> None:
        self._instance = instance
        self._link = link
        self.uris: dict[str, int | None] = {}  # With a modern server, the listen that carries it.
        self._areas: set[str] = set()
        self._for_lists: int | None = None
        self._listens: set[int] = set()
        self._unacknowledged: dict[int, Callable[[Message], None]] = {}

    def listen(self, wanted: Message, then: Callable[[Message], None] = lambda _: None) -> int:
        """Open a listen on a modern server. `then` gets the filter that it grants."""

        identifier = self._link.request(
            "subscriptions/listen", {"notifications": wanted}, lambda _: self.ended(identifier)
        )
        self._unacknowledged[identifier] = then
        self._listens.add(identifier)
        return identifier

    def follow_lists(self, areas: set[str]) -> None:
        self._areas = areas
        if areas:
            self._for_lists = self.listen({f"{area}ListChanged": True for area in areas})

    def ended(self, identifier: int | None) -> None:
        """The server has ended a listen, by a reply or by a cancel."""
        if identifier not in self._listens:
            return
        self._listens.remove(identifier)
        self._link.forget(identifier)
        self.uris = {uri: held for uri, held in self.uris.items() if held != identifier}
        if identifier in self._unacknowledged:
            self._unacknowledged.pop(identifier)({})
        else:
            self._instance.alarms.set("listen again", _AGAIN_SECONDS, self._listen_again)

    def _listen_again(self) -> None:
        if self._areas and self._for_lists not in self._listens:
            self.follow_lists(self._areas)
            for kind in KINDS:
                if kind.capability in self._areas:
                    self._instance.relist(kind)
        self._instance.server.watches.restore()

    def end_listen(self, identifier: int) -> None:
        self._unacknowledged.pop(identifier, None)
        self._listens.discard(identifier)
        if identifier in self._link.pending:
            self._link.forget(identifier)
            self._link.cancel(identifier)

    def acknowledged(self, params: Message) -> None:
        identifier = upstream_id(members_at(params, "_meta").get(revisions.SUBSCRIPTION_KEY))
        then = self._unacknowledged.pop(identifier or 0, None)
        if then is not None:
            then(members_at(params, "notifications"))

    def add(self, call: Call) -> None:
        uri = call.params["uri"]
        if uri in self.uris:
            call.finish(envelope.result(None, {}))
        elif self._link.modern:

            def granted(fields: Message) -> None:
                if uri in (load(fields.get("resourceSubscriptions")) or ()):
                    if self.uris.setdefault(uri, identifier) != identifier:
                        self.end_listen(identifier)
                    call.finish(envelope.result(None, {}))
                    self.release(uri)
                else:
                    self.end_listen(identifier)
                    call.fail(Fault(codes.METHOD_NOT_FOUND, "the server declined the subscription"))

            identifier = self.listen({"resourceSubscriptions": [uri]}, granted)
        else:
            call.on_finish = partial(self._confirmed, uri, call.on_finish)
            self._instance.send(call)

    def _confirmed(
        self, uri: str, then: Callable[[Message], Message | None] | None, reply: Message
    ) -> None:
        if "result" in reply and self._instance.subscribed is self:
            self.uris[uri] = None
            self.release(uri)
        if then is not None:
            then(reply)

    def release(self, uri: str) -> None:
        """Unsubscribe, if no user of this process watches `uri` any more."""
        watches = self._instance.server.watches.by_uri.get(uri, ())
        if uri not in self.uris or any(w.session in self._instance.users for w in watches):
            return
        listen = self.uris.pop(uri)
        if listen is None:
            self._link.request("resources/unsubscribe", {"uri": uri})
        else:
            self.end_listen(listen)

    def close(self) -> None:
        waiting, self._unacknowledged = self._unacknowledged, {}
        for identifier in list(self._link.pending):
            self._link.forget(identifier)
        self._instance.alarms.cancel("listen again")
        for then in waiting.values():
            then({})


def _subscribe(call: Call, instance: Instance) -> None:
    assert instance.subscribed is not None
    instance.subscribed.add(call)


def untagged(params: Message) -> Message:
    """A notification's params, without the id of the upstream listen that it came on."""
    meta = dict(members_at(params, "_meta"))
    if meta.pop(revisions.SUBSCRIPTION_KEY, None) is None:
        return params
    rest = {key: value for key, value in params.items() if key != "_meta"}
    return rest | {"_meta": meta} if meta else rest


def subscribe(call: Call, server: Server, uri: str, prefix: str) -> None:
    session = call.session
    if prefix + uri in session.watches:
        call.succeed({})
        return
    session.check_room(len(session.watches), "subscriptions")
    watch = session.watches[prefix + uri] = Watch(session, server, uri, prefix)

    def finished(reply: Message) -> None:
        if envelope.error_code(reply) == codes.UNAVAILABLE and server.refusal is None:
            reply = envelope.result(None, {})  # It is between two starts; `restore` will ask it.
        if "error" in reply and session.watches.get(prefix + uri) is watch:
            session.watches.pop(prefix + uri).stop()
        call.finish(dict(reply))

    watch.start(finished)


def unsubscribe(call: Call) -> None:
    watch = call.session.watches.pop(text_at(call.params, "uri") or "", None)
    if watch is not None:
        if watch.pending is not None and watch.pending.instance is None:
            watch.pending.finish(envelope.result(None, {}))  # Its subscribe is owed an answer.
        watch.stop()
    call.succeed({})
