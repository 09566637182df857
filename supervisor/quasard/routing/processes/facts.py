"""What a server's behaviour shows about it. `servers/learned.py` turns evidence into facts."""

from enum import Enum

from attrs import frozen


class Evidence(Enum):
    """One thing that a process was seen to do."""

    TOOK_DISCOVER = "answered server/discover"
    REFUSED_DISCOVER = "took initialize but not server/discover"
    FAILED_ON_DISCOVER = "exited or failed on server/discover"
    DROPPED_DISCOVER = "stopped answering server/discover"
    TOOK_INITIALIZE = "answered initialize"
    REFUSED_INITIALIZE = "refused initialize"
    DIED_ON_INITIALIZE = "exited on initialize"
    ASKED_ROOTS = "asked for roots"
    ASKED_ROOTS_AT_START = "asked for roots as it started"
    ASKED_QUESTION = "asked for sampling or elicitation"
    DIED_ON_CANCEL = "exited right after a cancel"
    DIED_ON_PING = "exited on a ping"


@frozen
class Facts:
    """What is held to be true of a server. None means not known yet."""

    speaks_legacy: bool | None = None
    speaks_modern: bool | None = None
    asks_roots: bool = False
    asks_roots_at_start: bool = False
    asks_questions: bool = False
    dies_on_cancel: bool = False
    dies_on_ping: bool = False
