"""Loads the file, and holds back what came from git until a person releases it."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping
from functools import partial

from attrs import evolve, field, frozen

from quasard.config import claims, load, recipe, variables
from quasard.config.claims import HTTP, Claims
from quasard.config.fields import Entry
from quasard.config.file_snapshot import snapshot_file
from quasard.config.spec import (
    Config,
    EntryError,
    Http,
    Inputs,
    ServerSpec,
    Unusable,
)
from quasard.daemon import provenance
from quasard.daemon.approvals import Approvals
from quasard.host import git
from quasard.host.paths import PROJECT_FOLDER, Places, home

_HTTP_LABEL = "quasar.http"


@frozen
class Review:
    """One reading of the file: what may be in force, and what was decided about its claims."""

    config: Config
    entries: Mapping[str, Entry] = field(repr=False)  # Those that do not wait.
    approved: Claims
    held: Claims
    released: list[str]
    http_waits: str | None  # The reason, if the listener's settings wait.
    unsettled: bool  # Git was at work, so the file must be reviewed again.


class Gate:
    """Owns the approvals, and the last entries and listener settings that were let through."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._approvals = Approvals(places)
        self._entries: Mapping[str, Entry] = {}
        self._http: Http | None = None
        self._unwatched = True

    def review(self, environ: Mapping[str, str], *, release: bool) -> Review:
        """Changes nothing, and may block on git. Raises ConfigError, as `load` does."""
        data = load.read(self._places.config)
        config = load.interpret(data, self._places.config, environ)
        contents = {p: c if isinstance(c, bytes) else None for p, c in config.inputs.items()}
        entries = claims.entries(data)
        inputs = {
            name: self._inputs(name, entry, environ) & contents.keys() if contents else set()
            for name, entry in entries.items()
        }
        judge = _Judge(self._approvals, environ, unwatched=self._unwatched)
        causes = self._causes(judge, data, entries, inputs, contents)

        released = []
        if release:
            released, causes = [name or _HTTP_LABEL for name in causes], {}
            judge.release()
        servers = dict(config.servers)
        for name, spec in config.servers.items():
            if isinstance(spec, ServerSpec) and name in causes:
                servers[name] = Unusable(name, "waiting", self._reason(causes[name]))
        http = self._http if HTTP in causes else config.http
        return Review(
            evolve(config, servers=servers, http=http),
            {name: entry for name, entry in entries.items() if name not in causes},
            frozenset(judge.approved),
            frozenset(judge.held),
            released,
            f"{_HTTP_LABEL} waits: {self._reason(causes[HTTP])}" if HTTP in causes else None,
            judge.unsettled,
        )

    def accept(self, review: Review) -> None:
        """Notes that `review` is now in force."""
        self._approvals.update(review.approved, review.held)
        self._entries, self._http = review.entries, review.config.http
        self._unwatched = review.unsettled

    def _inputs(self, name: str, entry: Entry, environ: Mapping[str, str]) -> set[str]:
        found: Inputs = {}
        expander = variables.Expander(self._places.workspace, home(), None, found)
        if name != HTTP:
            with contextlib.suppress(EntryError):
                recipe.expand(entry, expander, environ, {})
            return set(found)
        for value in entry.values():
            for text in value if isinstance(value, list) else [value]:
                with contextlib.suppress(EntryError):
                    expander.expand(str(text), _HTTP_LABEL, environ)
        return set(found)

    def _causes(
        self,
        judge: _Judge,
        data: bytes,
        entries: Mapping[str, Entry],
        inputs: Mapping[str, set[str]],
        contents: Mapping[str, bytes | None],
    ) -> dict[str, str]:
        """Why each entry that must wait does so."""
        for name, entry in entries.items():
            if name in self._entries and claims.only_narrows(self._entries[name], entry):
                judge.approved.add(claims.to_offer(name, entry))
        judge.file(self._places.config, data, claims.of_entries(entries), claims.of_config)
        causes = {}
        for name, entry in entries.items():
            if cause := judge.cause(claims.of_entries({name: entry}), "it"):
                causes[name] = cause

        known = self._approvals.approved
        for name, entry in entries.items():
            if name not in causes and claims.to_run(name, entry) not in known:
                # The user has just named these files, and so chosen them as they are.
                for path in inputs[name]:
                    if claims.to_read(path) not in known:
                        judge.approved |= claims.of_input(path, contents[path] or b"")
        found = {path: judge.input(path, contents[path]) for path in set().union(*inputs.values())}
        for name, paths in inputs.items():
            for path in paths:
                if cause := found[path]:
                    causes.setdefault(name, cause)
                judge.approved.add(claims.to_read(path))
        return causes

    def _reason(self, cause: str) -> str:
        config, workspace = self._places.config, self._places.workspace
        if config == os.path.join(workspace, PROJECT_FOLDER, "mcp.json"):
            return f"{cause}; read the change, then run `quasarctl reload` in {workspace}"
        command = shlex.join(["quasarctl", "reload", "--config", config])
        return f"{cause}; read the change, then run `{command}`"


class _Judge:
    """Owns the verdicts of one review."""

    def __init__(
        self, approvals: Approvals, environ: Mapping[str, str], *, unwatched: bool
    ) -> None:
        self.approved: set[str] = set()
        self.held: set[str] = set()
        self.unsettled = False
        # Claims that git gave no answer about, with the cause. They wait, but are not recorded.
        self._open: dict[str, str] = {}
        self._approvals = approvals
        self._environ = environ
        self._unwatched = unwatched

    def input(self, path: str, data: bytes | None) -> str | None:
        if data is None:
            return None
        found = claims.of_input(path, data)
        self.file(path, data, found, partial(claims.of_input, path))
        # The path is not shown, since one that was built from variables may hold a secret.
        return self.cause(found, "its envFile or ${file:}")

    def file(self, path: str, data: bytes, found: Claims, cut: Callable[[bytes], Claims]) -> None:
        record = self._approvals
        self.approved |= found & record.approved if record.exists else found
        self.held |= (found & record.held) - self.approved
        new = found - self.approved - self.held
        try:
            links, redirected = self._links(path, ask=bool(new))
            real = os.path.realpath(path)
            self.held |= new if redirected else self._from_git(real, data, new, cut)
            self.approved |= (new - self.held) | links
        except provenance.Busy:
            self.unsettled = True
            self._open |= dict.fromkeys(new, "git is still at work, and may have changed {}")
        except git.GitError as error:
            self._open |= dict.fromkeys(new, f"git cannot tell who changed {{}} ({error})")

    def cause(self, found: Claims, what: str) -> str | None:
        if found & self.held:
            return f"git changed {what}"
        unanswered = (self._open[claim] for claim in found if claim in self._open)
        return next((text.replace("{}", what, 1) for text in unanswered), None)

    def release(self) -> None:
        self.approved |= self.held | self._open.keys()
        self.held, self._open, self.unsettled = set(), {}, False

    def _links(self, path: str, *, ask: bool) -> tuple[Claims, bool]:
        """The claims of the symlinks on the way to `path`, and whether git brought a new one.

        Such a link can lead to any file, also to one that git has never seen.
        """
        every: Claims = frozenset()
        redirected = False
        for link in snapshot_file(path).steps:
            try:
                target = os.fsencode(os.readlink(link))
            except OSError:
                continue
            cut = partial(claims.of_link, link)
            every |= cut(target)
            if ask and self._from_git(link, target, cut(target) - self._approvals.approved, cut):
                redirected = True
        return every, redirected

    def _from_git(
        self, path: str, data: bytes, new: Claims, cut: Callable[[bytes], Claims]
    ) -> Claims:
        if not new or (file := git.track(path, self._environ)) is None:
            return frozenset()
        return provenance.from_git(file, data, new, cut, unwatched=self._unwatched)
