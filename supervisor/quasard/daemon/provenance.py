"""Tells the claims that git brought into a file from those that the user wrote.

Git keeps no record of who wrote a file, so this goes by content. A claim that is in no version that
git holds is the user's. So is one that the user staged or committed here, unless some other commit
had it first.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

from quasard.config.claims import UNREADABLE, Claims
from quasard.host.git import GitError, GitFile, blob_names

_NONE: Claims = frozenset()
_PATIENCE_SECONDS = 0.2
_STALE_LOCK_SECONDS = 5
# What a merge, a pick or a stash is bringing in. AUTO_MERGE is the result that git wrote.
_INCOMING = ("AUTO_MERGE", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD", "refs/stash")
_COMMITTED = re.compile(r"commit( \((initial|amend)\))?:")
_REBASING = re.compile(r"(rebase|pull)\b.*? \((start|pick|reword|edit|squash|fixup|continue)\):")
_CONFLICT = re.compile(
    rb"^<{7} .*?\n(.*?)(?:^\|{7} .*?)?^={7}\r?\n(.*?)^>{7} [^\n]*\n", re.MULTILINE | re.DOTALL
)


class Busy(Exception):
    """A git command is under way, and the answer depends on how it ends."""


@frozen
class Move:
    """One move of HEAD: where to, git's note of how, and the file's claims there."""

    commit: str
    note: str
    claims: Claims


def own_commits(claim: str, moves: Sequence[Move]) -> set[str]:
    """The commit by which the user put `claim` into HEAD, and its copies. Empty if git put it in.

    `moves` has the newest first.
    """
    own: set[str] = set()
    typed = False
    for position, move in enumerate(moves):
        rebasing = _REBASING.match(move.note)
        # A rebase takes the user's commits away and brings them back, so only its end counts.
        if not (rebasing and position):
            if claim not in move.claims:
                break
            typed = bool(_COMMITTED.match(move.note))
        if _COMMITTED.match(move.note) or (rebasing and rebasing[2] != "start"):
            own.add(move.commit)
    return own if typed else set()


def from_git(
    file: GitFile, data: bytes, new: Claims, cut: Callable[[bytes], Claims], *, unwatched: bool
) -> Claims:
    """Those of the `new` claims in `data` that git brought. It blocks; raises Busy or GitError.

    `cut` gives the claims of any version of the file. `unwatched` says that the file may have been
    written several times since it was last seen, which calls for a slower search.
    """
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        # Git writes a file before its index, and stores a blob before the index names it.
        stamp = file.stamp()
        if not file.is_busy(_STALE_LOCK_SECONDS):
            try:
                found = _Inquiry(file, data, cut).from_git(new, unwatched)
            except GitError:
                if file.git_works():
                    raise
                return _NONE
            if file.stamp() == stamp and not file.is_busy(_STALE_LOCK_SECONDS):
                return found
        if time.monotonic() > deadline:
            raise Busy
        time.sleep(0.005)


class _Inquiry:
    """Owns the claims of the blobs that have been read for one question."""

    def __init__(self, file: GitFile, data: bytes, cut: Callable[[bytes], Claims]) -> None:
        self._file = file
        self._data = data
        self._cut = cut
        self._claims: dict[str, Claims] = {}

    def from_git(self, new: Claims, unwatched: bool) -> Claims:
        file, index = self._file, self._file.staged()
        self._claims |= {each.blob: new for each in index if each.untouched}
        forms = {self._data, self._data.replace(b"\r\n", b"\n")}
        same = [name for data in forms for name in blob_names(data)]
        head, *others = self._at(["HEAD", *_INCOMING])
        blobs = file.blobs([head, *others, *same, *(each.blob for each in index)])
        stored = next((blobs[name] for name in same if name in blobs), None)
        if stored:
            self._claims[stored] = new
        at = self._claims_at([head, *others, *(each.blob for each in index)], blobs)
        # Mending a comma in the version that git checked out must not approve its entries.
        for name in (head, *(each.blob for each in index)):
            if UNREADABLE in at[name]:
                at[name] = self._claims[blobs[name]] = new

        committed = new & at[head]
        incoming = _NONE.union(
            *(at[name] for name in others), *(at[each.blob] for each in index if each.conflicted)
        )
        brought = (new & incoming) - committed
        staged = new & _NONE.union(*(at[each.blob] for each in index))
        unstaged = new - committed - staged - brought
        # Git has these very bytes, though nobody added them: a stash, or `restore --source`.
        if unstaged and stored and not file.is_copy(stored):
            brought |= unstaged

        moves = self._moves(new) if committed else []
        own = {claim: own_commits(claim, moves) for claim in committed}
        brought |= {claim for claim in committed if not own[claim]}
        # What looks like the user's work may be `git checkout BRANCH -- FILE` or a squashed merge.
        if doubtful := (new if unwatched else committed | staged) - brought:
            try:
                for commit, added in self._additions():
                    brought |= {c for c in added & doubtful if commit not in own.get(c, ())}
            except GitError:
                # A history that is huge or partly fetched must not hold up a plain edit.
                if doubtful - unstaged:
                    raise
        return brought

    def _moves(self, new: Claims) -> list[Move]:
        moves = self._file.moves()
        names = self._at(commit for commit, _ in moves)
        at = self._claims_at(names, self._file.blobs(names))
        return [
            Move(*move, new if UNREADABLE in at[name] else at[name])
            for move, name in zip(moves, names, strict=True)
        ]

    def _additions(self) -> list[tuple[str, Claims]]:
        """Each commit that changed the file, with the claims that neither of its parents had."""
        commits = self._file.commits("FETCH_HEAD")
        families = [self._at([commit, f"{commit}^", f"{commit}^2"]) for commit in commits]
        names = [name for family in families for name in family]
        at = self._claims_at(names, self._file.blobs(names))
        return [
            (commit, at[child] - at[first] - at[second])
            for commit, (child, first, second) in zip(commits, families, strict=True)
        ]

    def _at(self, commits: Iterable[str]) -> list[str]:
        name = self._file.name
        return [f"{commit}:{name}" for commit in commits]

    def _claims_at(self, names: list[str], blobs: dict[str, str]) -> dict[str, Claims]:
        unread = sorted(set(blobs.values()) - self._claims.keys())
        for blob, data in self._file.read(unread).items():
            sides = {_CONFLICT.sub(side, data) for side in (rb"\1", rb"\2")}
            self._claims[blob] = _NONE.union(*map(self._cut, sides))
        return {name: self._claims[blobs[name]] if name in blobs else _NONE for name in names}
