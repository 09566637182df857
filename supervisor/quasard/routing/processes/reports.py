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


class Claimed(NamedTuple):
    """A legacy process was told `roots`, or asked a question if they are None, for `client`."""

    client: Client | None
    roots: Roots | None


class ResourceUpdated(NamedTuple):
    """The server sent `notifications/resources/updated`."""

    message: Message


class Signal(Enum):
    """A report that carries nothing."""

    UNBLOCKED = "work or a pause has ended"
    UNSUBSCRIBED = "the server has ended a subscription"


SupervisorReport = (
    Connected | Listed | Relisted | Ended | Evidence | Literal[Event.EXITED, Event.RETRY]
)
ProcessReport = (
    Connected | Listed | ListChanged | Ended | Evidence | Unread | Claimed | ResourceUpdated
) | Signal
