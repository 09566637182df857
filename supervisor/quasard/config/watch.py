"""Reports changes to files, however they were saved.

A watch on a file is lost at the file's first atomic save, so only folders are watched. Their events
are only hints: a change is reported when a file's `stat` differs from the last one seen.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable

import trio
from watchfiles._rust_notify import RustNotify, WatchfilesRustInternalError

from quasard.config.file_snapshot import FileSnapshot, snapshot_file, snapshot_glob

# watchfiles collects events in the background, but must be polled for them, and each poll costs
# CPU. Saves come in bursts, so we poll often after one, and seldom otherwise.
_IDLE_SECONDS = 0.11
_ACTIVE_SECONDS = 0.01
_ACTIVE_FOR_SECONDS = 10
_QUIET_SECONDS = 0.005  # A save is over when no event has come for this long.
_LONGEST_BATCH_MS = 200
# A periodic check finds changes that give no event: on a network mount, or when an ancestor folder
# is moved.
_RECHECK_SECONDS = 5
_POLL_SECONDS = 0.5

Target = str | tuple[str, str]


class _Pause:
    """A stop event for `RustNotify.watch` that also sleeps, so that the sleep is interruptible."""

    def __init__(self, interrupt: threading.Event, first: float) -> None:
        self._interrupt = interrupt
        self._seconds = first

    def is_set(self) -> bool:
        seconds, self._seconds = self._seconds, _QUIET_SECONDS
        return self._interrupt.wait(seconds)


class Watcher:
    """Owns the last snapshot of each watched file and glob, and the thread that compares them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: dict[Target, FileSnapshot] = {}
        self._interrupt = threading.Event()
        self._stopping = False
        self._active_until = 0.0

    @staticmethod
    def key(folder: str, glob: str) -> str:
        """What `on_change` gets for this glob. No file has such a path."""
        return f"{folder}\0{glob}"

    def follow(self, files: Iterable[str], globs: Iterable[tuple[str, str]]) -> None:
        """Replaces what is watched. Each change after this returns is reported."""
        targets: list[Target] = [*files, *globs]
        snapshots = {target: _snapshot(target) for target in targets if target not in self._seen}
        with self._lock:
            if snapshots or self._seen.keys() != set(targets):
                self._seen = {
                    target: snapshots.get(target) or self._seen[target] for target in targets
                }
                self._interrupt.set()

    async def run(self, on_change: Callable[[frozenset[str]], None]) -> None:
        """Calls `on_change` in trio's thread, until cancelled."""

        def report(changed: frozenset[str]) -> None:
            trio.from_thread.run_sync(on_change, changed)

        self._stopping = False
        async with trio.open_nursery() as nursery:
            # The thread is never abandoned: if it returned from Rust while Python exits, the
            # process would abort.
            nursery.start_soon(trio.to_thread.run_sync, self._work, report)
            try:
                await trio.sleep_forever()
            finally:
                self._stopping = True
                self._interrupt.set()

    def _work(self, report: Callable[[frozenset[str]], None]) -> None:
        while True:
            self._interrupt.clear()
            if self._stopping:
                return
            folders = self._folders()
            try:
                with RustNotify(list(folders), False, False, 0, False, True) as notify:
                    self._listen(notify, folders, report)
            except (OSError, UnicodeError, WatchfilesRustInternalError):
                # Out of inotify instances or watches, or a folder has just gone.
                self._compare(self._seen, report)
                if self._folders() == folders:
                    self._interrupt.wait(_POLL_SECONDS)

    def _listen(
        self, notify: RustNotify, folders: dict[str, int], report: Callable[[frozenset[str]], None]
    ) -> None:
        """Returns when the folders must be watched anew."""
        candidates = list(self._seen)  # Anything may have changed while nothing was listening.
        recheck = time.monotonic() + _RECHECK_SECONDS
        while True:
            if candidates:
                self._compare(candidates, report)
                if self._folders() != folders:
                    return
            now = time.monotonic()
            pause = _ACTIVE_SECONDS if now < self._active_until else _IDLE_SECONDS
            events = notify.watch(_LONGEST_BATCH_MS, 0, 1, _Pause(self._interrupt, pause))
            candidates = []
            if isinstance(events, set):
                paths = {path for _, path in events}
                if not paths.isdisjoint(folders):
                    return  # A folder made again may have its old inode number, but has no watch.
                candidates = [
                    target
                    for target, seen in self._seen.items()
                    if any(map(seen.is_affected_by, paths))
                ]
            elif events != "timeout":
                return
            if now > recheck:
                recheck = now + _RECHECK_SECONDS
                candidates += [target for target in self._seen if isinstance(target, str)]

    def _folders(self) -> dict[str, int]:
        return {path: inode for seen in self._seen.values() for path, inode in seen.folders.items()}

    def _compare(self, targets: Iterable[Target], report: Callable[[frozenset[str]], None]) -> None:
        changed = set()
        for target in list(targets):
            before, now = self._seen.get(target), _snapshot(target)
            with self._lock:
                if before is None or now.incomplete or self._seen.get(target) is not before:
                    continue
                self._seen[target] = now
            if now.files != before.files:
                changed.add(target if isinstance(target, str) else self.key(*target))
        if changed and not self._stopping:
            self._active_until = time.monotonic() + _ACTIVE_FOR_SECONDS
            report(frozenset(changed))


def _snapshot(target: Target) -> FileSnapshot:
    return snapshot_file(target) if isinstance(target, str) else snapshot_glob(*target)
