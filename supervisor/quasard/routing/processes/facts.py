"""What a server's behaviour shows about it. `servers/learned.py` turns evidence into facts."""

from enum import Enum

from attrs import frozen


class Evidence(Enum):
    """One thing that a process was seen to do."""

    TOOK_DISCOVER = "answered server/discover"
    REFUSED_DISCOVER = "took initialize but not server/discover"
    FAILED_ON_DISCOVER = "exited or failed on server/discover"
    LISTED_READERS = "listed only tools that read"
    LISTED_WRITER = "listed a tool that may write"
    ASKED_ROOTS = "asked for roots"
    ASKED_ROOTS_AT_START = "asked for roots as it started"
    ASKED_QUESTION = "asked for sampling or elicitation"
    DIED_ON_CANCEL = "exited right after a cancel"
    DIED_ON_PING = "exited on a ping"
    SECOND_COPY_FAILED = "did not start beside a running copy"


@frozen
class Facts:
    """What is held to be true of a server. None means not known yet."""

    speaks_modern: bool | None = None
    only_reads: bool | None = None
    runs_twice: bool | None = None
    asks_roots: bool = False
    asks_roots_at_start: bool = False
    asks_questions: bool = False
    dies_on_cancel: bool = False
    dies_on_ping: bool = False
