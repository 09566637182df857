"""Defers updates of `ReplayState` until the state is needed, and shares it between two threads.

A bridge wakes for one line at a time, with cold CPU caches, so the same work costs several times
less when it is done for many lines in a row.
"""

from __future__ import annotations

import _thread

from quasard.client.replay_state import ReplayState

_MAX_ENTRIES = 256
_MAX_DEFERRED_BYTES = 16 * 1024


class PendingLines:
    """Owns the lines that are not yet applied to the `ReplayState`, and the lock on that state.

    `with pending as state` applies them, and gives the state to one thread at a time.
    """

    def __init__(self) -> None:
        # Whether the agent sent them, and one or more whole lines.
        self._entries: list[tuple[bool, bytes]] = []
        self._state = ReplayState()
        self._lock = _thread.allocate_lock()
        self.latest_requests: list[bytes] = []  # The ids in the agent's last entry.

    def add(self, from_agent: bool, lines: bytes) -> None:
        self._entries.append((from_agent, lines))
        if len(self._entries) > _MAX_ENTRIES or len(lines) > _MAX_DEFERRED_BYTES:
            with self:
                pass

    def __enter__(self) -> ReplayState:
        self._lock.acquire()
        state, due = self._state, self._entries[:]
        del self._entries[: len(due)]  # The other thread may have added one since.
        for from_agent, data in due:
            lines = [data]
            if data.find(b"\n") != len(data) - 1:
                lines = [line + b"\n" for line in data.split(b"\n")[:-1]]
            if from_agent:
                self.latest_requests = [key for line in lines for key in state.from_agent(line)]
            else:
                for line in lines:
                    state.from_daemon(line)
        return state

    def __exit__(self, *_: object) -> None:
        self._lock.release()
