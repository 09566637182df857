"""The states of a process, and the events that lead from one to the next."""

from enum import StrEnum, auto


class State(StrEnum):
    """Where a process is in its life."""

    STARTING = auto()  # Spawning, and the handshake.
    LISTING = auto()  # Reading its first lists. It may already ask and notify.
    READY = auto()
    CLOSING = auto()  # It has exited. What it wrote before may still arrive.
    BACKOFF = auto()
    DRAINING = auto()  # It finishes its work, and is given no new calls.
    STOPPING = auto()
    GONE = auto()


class Event(StrEnum):
    """What happens to a process."""

    CONNECTED = auto()
    LISTED = auto()
    EXITED = auto()
    LOST = auto()  # Nothing is left of it, and nobody asked it to stop.
    RETRY = auto()
    DRAIN = auto()
    QUIET = auto()  # A drain has no work left to wait for.
    OVERDUE = auto()  # A drain has run out of time.
    GONE = auto()


TRANSITIONS = {
    (State.STARTING, Event.CONNECTED): State.LISTING,
    (State.STARTING, Event.EXITED): State.CLOSING,
    (State.STARTING, Event.DRAIN): State.STOPPING,
    (State.LISTING, Event.LISTED): State.READY,
    (State.LISTING, Event.EXITED): State.CLOSING,
    (State.LISTING, Event.DRAIN): State.STOPPING,
    (State.READY, Event.EXITED): State.CLOSING,
    (State.READY, Event.DRAIN): State.DRAINING,
    (State.CLOSING, Event.LOST): State.BACKOFF,
    # A death while the server's era is being found out is no crash, and has no backoff.
    (State.CLOSING, Event.RETRY): State.STARTING,
    (State.CLOSING, Event.DRAIN): State.STOPPING,
    (State.BACKOFF, Event.RETRY): State.STARTING,
    (State.BACKOFF, Event.DRAIN): State.STOPPING,
    (State.DRAINING, Event.QUIET): State.STOPPING,
    (State.DRAINING, Event.OVERDUE): State.STOPPING,
    (State.DRAINING, Event.EXITED): State.STOPPING,
    # The supervisor notices a stop only when it next waits, and may finish a step before that.
    (State.STOPPING, Event.CONNECTED): State.STOPPING,
    (State.STOPPING, Event.LISTED): State.STOPPING,
    (State.STOPPING, Event.EXITED): State.STOPPING,
    (State.STOPPING, Event.GONE): State.GONE,
}

LEAVING = frozenset({State.DRAINING, State.STOPPING, State.GONE})
