"""What a process has been asked to report: changes of its lists, and of resources."""

from collections.abc import Callable
from functools import partial

from quasard.routing.call import Call
from quasard.routing.ports import Timer
from quasard.routing.processes.lists import Lists
from quasard.routing.processes.reports import Signal
from quasard.routing.processes.slot import Slot
from quasard.routing.requests import Handler
from quasard.wire import codes, envelope, revisions
from quasard.wire.codec import Message, load, members_at
from quasard.wire.description import KINDS
from quasard.wire.envelope import Fault
from quasard.wire.link import Link, upstream_id

_AGAIN_SECONDS = 2


class Subscriptions:
    """Owns one connection's resource subscriptions and its open `subscriptions/listen`s."""

    def __init__(self, slot: Slot, link: Link, lists: Lists, send: Callable[[Call], None]) -> None:
        self.uris: dict[str, int | None] = {}  # With a modern server, the listen for each URI.
        self._slot = slot
        self._link = link
        self._lists = lists
        self._send = send
        self._listens: dict[int, Handler | None] = {}  # With its handler, until acknowledged.
        self._for_lists: int | None = None
        self._again: Timer | None = None

    def subscribe(self, call: Call) -> None:
        """Carry out an internal `resources/subscribe` in the era of the process."""
        uri = call.params["uri"]

        def granted(fields: Message) -> None:
            accepted = uri in (load(fields.get("resourceSubscriptions")) or ())
            if not accepted or call.outcome or self.uris.setdefault(uri, listen) != listen:
                self.end_listen(listen)
            declined = Fault(codes.METHOD_NOT_FOUND, "the server declined the subscription")
            call.finish(envelope.result(None, {}) if accepted else declined.reply())

        if uri in self.uris:
            call.finish(envelope.result(None, {}))
        elif self._link.modern:
            listen = self.listen({"resourceSubscriptions": [uri]}, granted)
        else:
            call.edit_reply(partial(self._note_reply, uri))
            self._send(call)

    def unsubscribe(self, uri: str) -> None:
        if (listen := self.uris.pop(uri)) is None:
            self._link.request("resources/unsubscribe", {"uri": uri})
        else:
            self.end_listen(listen)

    def follow_lists(self) -> None:
        declares = self._lists.description.declares
        areas = {kind.capability for kind in KINDS if declares(kind.capability, "listChanged")}
        if areas and self._link.modern:
            wanted = {f"{area}ListChanged": True for area in areas}
            self._for_lists = self.listen(wanted, lambda _: None)

    def listen(self, wanted: Message, then: Handler) -> int:
        """Open a listen on a modern server. `then` gets the filter that the server grants."""
        identifier = self._link.request(
            "subscriptions/listen", {"notifications": wanted}, lambda _: self.ended(identifier)
        )
        self._listens[identifier] = then
        return identifier

    def acknowledged(self, params: Message) -> None:
        identifier = upstream_id(members_at(params, "_meta").get(revisions.SUBSCRIPTION_KEY)) or 0
        if then := self._listens.get(identifier):
            self._listens[identifier] = None
            then(members_at(params, "notifications"))

    def end_listen(self, identifier: int) -> None:
        if identifier in self._listens:
            del self._listens[identifier]
            self._link.forget(identifier)
            self._link.cancel(identifier)

    def ended(self, identifier: int | None) -> None:
        """The server has ended a listen, by a reply or by a cancel."""
        if identifier not in self._listens:
            return
        self._link.forget(identifier)
        self.uris = {uri: listen for uri, listen in self.uris.items() if listen != identifier}
        if then := self._listens.pop(identifier):
            then({})
        elif self._again is None:
            self._again = self._slot.runtime.later(_AGAIN_SECONDS, self._listen_again)

    def close(self) -> None:
        listens, self._listens = self._listens, {}
        if self._again is not None:
            self._again.cancel()
        for then in filter(None, listens.values()):
            then({})

    def _note_reply(self, uri: str, reply: Message) -> Message:
        if "result" in reply:
            self.uris[uri] = None
        return reply

    def _listen_again(self) -> None:
        self._again = None
        if self._for_lists is not None and self._for_lists not in self._listens:
            self.follow_lists()
            for kind in KINDS:  # A change may have gone unreported in between.
                if self._lists.description.declares(kind.capability, "listChanged"):
                    self._lists.refresh(kind)
        self._slot.report(Signal.UNSUBSCRIBED)
