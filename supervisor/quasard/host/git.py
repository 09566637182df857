"""Reads what a git repository knows about one file, and runs nothing that the repository names."""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence

from attrs import frozen

from quasard.host.environment import session_only
from quasard.host.paths import home

_TIMEOUT_SECONDS = 5
_MOST_COMMITS = 500
_LARGEST_BLOB = 4 * 1024 * 1024
# No command used here hashes or checks out a file, so none runs a filter. Reading the index would
# still run the file system monitor, and a partial clone would fetch with the repository's ssh.
_OPTIONS = ("--no-pager", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_VARIABLES = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
}
_INDEX_ENTRY = re.compile(rb"\d+ (\w+) (\d)\t[^\0]*\0.*?mtime: (\d+):(\d+).*?size: (\d+)", re.S)
_BLOB = re.compile(rb"([0-9a-f]+) blob (\d+)")

if sys.platform == "win32":
    _PROGRAM, _FLAGS = "git.exe", subprocess.CREATE_NO_WINDOW
else:
    _PROGRAM, _FLAGS = "git", 0


class GitError(Exception):
    """Git gave no answer. The text says why, and quotes nothing from the repository."""


@frozen
class Staged:
    """One version of a file in the index."""

    blob: str
    conflicted: bool
    # Whether the file is as git last saw it, which holds also if a filter made it unlike the blob.
    untouched: bool


def blob_names(data: bytes) -> list[str]:
    """What a blob with this content is called, under each of git's hashes."""
    blob = b"blob %d\0%b" % (len(data), data)
    return [hashlib.sha1(blob, usedforsecurity=False).hexdigest(), hashlib.sha256(blob).hexdigest()]


def track(path: str, environ: Mapping[str, str]) -> GitFile | None:
    """None if no repository surrounds `path`, or no git is installed. It starts no process."""
    root = os.path.dirname(path)
    while (folder := _git_folder(root)) is None:
        root, child = os.path.split(root)
        if not child:
            return None
    env = session_only(environ)
    for place in os.pathsep.join((environ.get("PATH", ""), env["PATH"])).split(os.pathsep):
        program = os.path.join(place, _PROGRAM)
        # A checkout can put a `git` into a folder of its own that is on PATH, as with direnv.
        planted = root != home() and os.path.realpath(program).startswith(root + os.sep)
        if os.path.isabs(program) and not planted and os.access(program, os.X_OK):
            return GitFile(path, root, folder, program, env | _VARIABLES)
    return None


def _git_folder(root: str) -> str | None:
    folder = os.path.join(root, ".git")
    if os.path.isfile(folder):  # A linked worktree or a submodule.
        try:
            with open(folder, "rb") as file:
                named = file.readline(4096).removeprefix(b"gitdir: ").rstrip(b"\r\n")
        except OSError:
            return None
        folder = os.path.join(root, os.fsdecode(named))
    return folder if os.path.isfile(os.path.join(folder, "HEAD")) else None


@frozen
class GitFile:
    """A path in a work tree, tracked or not. It owns nothing. Its questions raise GitError."""

    _path: str
    _root: str
    _folder: str
    _program: str
    _env: Mapping[str, str]

    @property
    def name(self) -> str:
        return os.path.relpath(self._path, self._root).replace(os.sep, "/")

    def is_busy(self, stale_seconds: float) -> bool:
        """Whether a git command is under way. A lock left by a crash counts only for a while."""
        times = (self._modified(name) for name in ("index.lock", "HEAD.lock"))
        return any(abs(time.time() - each / 1e9) < stale_seconds for each in times)

    def stamp(self) -> list[int]:
        """Changes when git finishes a step, after which earlier answers no longer fit together."""
        return [self._modified(name) for name in ("index", "HEAD", "logs/HEAD", "reftable")]

    def git_works(self) -> bool:
        """macOS has a `git` that only offers to install one."""
        try:
            return self._run("version").startswith(b"git version")
        except GitError:
            return False

    def staged(self) -> list[Staged]:
        listing = self._run("ls-files", "--stage", "--debug", "-z", "--", self.name)
        try:
            now = os.lstat(self._path)
        except OSError as error:
            raise GitError(error.strerror) from None
        seen = (*divmod(now.st_mtime_ns, 10**9), now.st_size)
        return [
            Staged(blob.decode(), stage != b"0", tuple(map(int, stat)) == seen)
            for blob, stage, *stat in _INDEX_ENTRY.findall(listing)
        ]

    def is_copy(self, blob: str) -> bool:
        """Whether the index has this content under other names only."""
        rows = self._run("ls-files", "--stage", "-z").split(b"\0")
        wanted = blob.encode()
        names = {os.fsdecode(row.partition(b"\t")[2]).lower() for row in rows if wanted in row}
        return bool(names) and self.name.lower() not in names

    def moves(self) -> list[tuple[str, str]]:
        """Each commit that HEAD was moved to, and git's note of how, newest first."""
        options = ("--no-show-signature", "--encoding=UTF-8", "--format=%H %gs", "-z")
        log = self._run("log", "--walk-reflogs", *options, f"-{_MOST_COMMITS}", "HEAD", "--")
        rows = (row.partition(" ") for row in log.decode(errors="replace").split("\0") if row)
        return [(commit, note) for commit, _, note in rows]

    def commits(self, *tips: str) -> list[str]:
        """The latest commits that changed the file, on any branch and behind these tips."""
        options = ("--ignore-missing", "--full-history", f"-{_MOST_COMMITS}", "--all")
        return self._run("rev-list", *options, *tips, "--", self.name).decode().split()

    def blobs(self, names: Sequence[str]) -> dict[str, str]:
        """The blob that each name, such as `HEAD:file`, stands for, if there is one."""
        rows = self._run("cat-file", "--batch-check", lines=names).splitlines()
        if len(rows) != len(names):
            raise GitError("the file's name has a line break")
        found = zip(names, map(_BLOB.fullmatch, rows), strict=True)
        return {
            name: row[1].decode() for name, row in found if row and int(row[2]) <= _LARGEST_BLOB
        }

    def read(self, blobs: Sequence[str]) -> dict[str, bytes]:
        output = self._run("cat-file", "--batch", lines=blobs) if blobs else b""
        contents, position = {}, 0
        for blob in blobs:
            if (header := _BLOB.match(output, position)) is None:
                raise GitError("an object is missing")
            start = header.end() + 1
            contents[blob] = output[start : start + int(header[2])]
            position = start + int(header[2]) + 1
        return contents

    def _modified(self, name: str) -> int:
        try:
            return os.stat(os.path.join(self._folder, name)).st_mtime_ns
        except OSError:
            return 0

    def _run(self, *words: str, lines: Iterable[str] = ()) -> bytes:
        # The folder is named, since git's own search would also accept a bare repository that
        # someone has committed, with its config.
        places = (f"--git-dir={self._folder}", f"--work-tree={self._root}")
        try:
            done = subprocess.run(
                [self._program, *_OPTIONS, *places, *words],
                input=b"".join(os.fsencode(line) + b"\n" for line in lines),
                capture_output=True,
                cwd=self._root,
                env=self._env,
                timeout=_TIMEOUT_SECONDS,
                creationflags=_FLAGS,
            )
        except subprocess.TimeoutExpired:
            raise GitError(f"`git {words[0]}` took more than {_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise GitError(error.strerror) from None
        if done.returncode:
            raise GitError(f"`git {words[0]}` ended with status {done.returncode}")
        return done.stdout
