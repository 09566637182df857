"""Records the state of a file or of a glob's files, and the folders to watch for changes."""

from __future__ import annotations

import errno
import os
import re
from fnmatch import fnmatch

from attrs import Factory, define

MAX_FOLDERS = 4096  # For each glob. Each takes one of the user's inotify watches.
_MAX_LINKS = 40
_SKIPPED = frozenset({".git", "node_modules", ".venv", "__pycache__"})
_WILD = re.compile(r"[*?\[]")


@define
class FileSnapshot:
    """The `stat` of the matching files at one moment, and the folders that lead to them."""

    files: dict[str, tuple[int, ...]] = Factory(dict)
    folders: dict[str, int] = Factory(dict)  # Real paths, with their inode numbers.
    steps: set[str] = Factory(set)  # Every prefix of the path, symlinks included.
    listed: dict[str, set[str]] = Factory(dict)  # The patterns that each folder was searched for.
    # True if a folder could not be listed for lack of descriptors, so files may only seem gone.
    incomplete: bool = False

    def is_affected_by(self, path: str) -> bool:
        """Filters events, so that a log growing beside the sources does not cause a rescan."""
        folder, name = os.path.split(path)
        if path in self.steps:
            return True
        patterns = self.listed.get(folder)
        return patterns is not None and (
            any(fnmatch(name, pattern) for pattern in patterns) or os.path.isdir(path)
        )

    def note_file(self, path: str) -> None:
        try:
            now = os.stat(path)
        except OSError:
            return
        self.files[path] = (now.st_ino, now.st_size, now.st_mtime_ns, now.st_ctime_ns)

    def note_folder(self, path: str) -> None:
        try:
            self.folders[path] = os.stat(path).st_ino
        except OSError:
            return

    def follow_links(self, path: str, links: int = 0) -> str:
        """Resolve `path`. Notes the folder of each symlink, and the deepest existing folder."""
        path = os.path.abspath(path)
        steps = [path]
        while (parent := os.path.dirname(steps[-1])) != steps[-1]:
            steps.append(parent)
        for step in reversed(steps):
            self.steps.add(step)
            try:
                destination = os.readlink(step) if links < _MAX_LINKS else None
            except OSError:
                destination = None
            if destination is not None or step == path or not os.path.isdir(step):
                self.note_folder(os.path.dirname(step))
                if destination is None:
                    break
                rest = os.path.relpath(path, step)
                return self.follow_links(
                    os.path.join(os.path.dirname(step), destination, rest), links + 1
                )
        return path


def snapshot_file(path: str) -> FileSnapshot:
    snapshot = FileSnapshot()
    snapshot.follow_links(path)
    snapshot.note_file(path)
    return snapshot


def snapshot_glob(folder: str, glob: str) -> FileSnapshot:
    """`**` is any depth. A match that is a folder stands for all that is in it."""
    snapshot = FileSnapshot()
    drive_and_names = os.path.normpath(glob).split(os.sep)
    fixed = next(
        (index for index, name in enumerate(drive_and_names) if _WILD.search(name)),
        len(drive_and_names),
    )
    start = snapshot.follow_links(os.path.join(folder, os.sep.join(drive_and_names[:fixed])))
    if os.path.isfile(start):
        snapshot.note_file(start)
    pending = [(start, tuple(drive_and_names[fixed:]) or ("**",))]
    visited = set()
    while pending and len(snapshot.folders) < MAX_FOLDERS:
        place = pending.pop()
        if place not in visited:
            visited.add(place)
            pending += _list(snapshot, *place)
    return snapshot


def _list(
    snapshot: FileSnapshot, folder: str, names: tuple[str, ...]
) -> list[tuple[str, tuple[str, ...]]]:
    """Notes the matches in one folder. Returns the folders and patterns still to search."""
    try:
        with os.scandir(folder) as listing:
            entries = [(entry.name, entry.is_dir(), entry.is_symlink()) for entry in listing]
    except OSError as error:
        snapshot.incomplete |= error.errno in (errno.EMFILE, errno.ENFILE)
        return []
    snapshot.note_folder(folder)
    pattern, rest = names[0], names[1:]
    snapshot.listed.setdefault(folder, set()).update([] if rest else [pattern])
    onward = [(folder, rest)] if pattern == "**" and rest else []
    for name, is_folder, is_link in entries:
        # As in a shell, `*` passes over hidden names, and so over editors' swap files.
        hidden = name.startswith(".") and not pattern.startswith(".")
        passed_over = hidden or name in _SKIPPED or name.endswith("~")
        if name != pattern and (passed_over or not fnmatch(name, pattern)):
            continue
        path = os.path.join(folder, name)
        if is_folder and not is_link:
            onward.append((path, names if pattern == "**" else rest or ("**",)))
        elif not is_folder and not rest:
            snapshot.note_file(snapshot.follow_links(path) if is_link else path)
    return onward
