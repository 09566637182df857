"""What a supervisor tells its `Process`, and what a process tells its `Server`."""

from enum import Enum
from typing import Literal, NamedTuple

from quasard.routing.call import Call
from quasard.routing.client import Client
from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.lifecycle import Event
from quasard.routing.roots import Roots
from quasard.wire.codec import Message
from quasard.wire.description import Kind, Listing, ServerDescription
from quasard.wire.link import Exit, Link


class Connected(NamedTuple):
    """The handshake is done. The description has no lists yet."""

    link: Link
    description: ServerDescription


class Listed(NamedTuple):
    """The first lists have been read."""

    description: ServerDescription


class Relisted(NamedTuple):
    """A list was read again. `listing` is None if the server would not give it."""

    kind: Kind
    listing: Listing | None


class Ended(NamedTuple):
    """Nothing is left of the process. `delay` is its backoff, or None if it was told to stop."""

    exit: Exit
    delay: float | None


class ListChanged(NamedTuple):
    """A list was replaced. `announced` tells that the server sent `list_changed` for it."""

    kind: Kind
    announced: bool


class Unread(NamedTuple):
    """A dead process provably never read these calls."""

    calls: list[Call]


class AskedQuestion(NamedTuple):
    """The process asked for sampling or elicitation. `client` is None if it is not known whom."""

    client: Client | None


class ToldRoots(NamedTuple):
    """A shared process was told the roots of `client`, or nobody's."""

    client: Client | None
    roots: Roots


class StateLost(NamedTuple):
    """A private process that had state has died, and its client has not been told."""

    reason: str


class ResourceUpdated(NamedTuple):
    """The server sent `notifications/resources/updated`."""

    message: Message


class Signal(Enum):
    """A report that carries nothing."""

    WAIT_OVER = "some work, a pause or a ping has ended"
    UNSUBSCRIBED = "the server has ended a subscription"


SupervisorReport = (
    Connected | Listed | Relisted | Ended | Evidence | Literal[Event.EXITED, Event.RETRY]
)
ProcessReport = (
    Connected | Listed | ListChanged | Ended | Evidence | Unread | Signal
    | AskedQuestion | ToldRoots | StateLost | ResourceUpdated
)  # fmt: skip
