"""From a save of the file to the change being applied."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import trio
from attrs import asdict
from loguru import logger

from quasard.config.spec import Config, ConfigError, Unusable
from quasard.config.watch import Watcher
from quasard.daemon import sources
from quasard.daemon.gate import Gate, Review
from quasard.daemon.http import HttpSwitch
from quasard.daemon.world import RealWorld
from quasard.host.environment import INTERPRETER_VARIABLES, user_environment
from quasard.host.notify import Notifier
from quasard.host.paths import Places
from quasard.routing.router import Router
from quasard.routing.servers.registry import Changes
from quasard.routing.servers.server import Server

# A save in place shows an empty or partial file for a moment, and that is not worth a complaint.
_SECOND_LOOK_SECONDS = 0.1
_GIT_POLL_SECONDS = 0.05


@contextmanager
def _logging_bugs() -> Iterator[None]:
    try:
        yield
    except Exception:  # noqa: BLE001 - The running servers are fine as they are.
        logger.exception("a reload hit a bug")


class Reloader:
    """Owns the configuration in force, the folder that it is for, and the last save's error."""

    def __init__(
        self,
        places: Places,
        world: RealWorld,
        router: Router,
        http: HttpSwitch,
        gate: Gate,
        watcher: Watcher,
        notifier: Notifier,
        inherited: Mapping[str, str] | None,
    ) -> None:
        self.config = Config({})
        self.rejection: str | None = None
        self._http_waits: str | None = None
        self._unsettled = False
        self._gate = gate
        self._http = http
        self._places = places
        self._world = world
        self._router = router
        self._watcher = watcher
        self._notifier = notifier
        self._inherited = inherited
        self._lock = trio.Lock()
        self._folder = _identity(places.workspace)

    @property
    def error(self) -> str | None:
        """Why the file as a whole is not in force as it was saved."""
        return self.rejection or self._http_waits

    async def run(self) -> None:
        put, get = trio.open_memory_channel[frozenset[str]](math.inf)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watcher.run, put.send_nowait)
            nursery.start_soon(self._outwait_git)
            async for changed in get:
                with _logging_bugs():
                    await self._saved(changed)

    async def _outwait_git(self) -> None:
        """The end of a git command changes no file that is watched."""
        while True:
            await self._world.until(lambda: self._unsettled)
            await trio.sleep(_GIT_POLL_SECONDS)
            self._unsettled = False
            with _logging_bugs():
                await self._saved(frozenset({self._places.config}))

    async def reload_on_signal(self) -> None:
        """Releases nothing, since a terminal that closes sends SIGHUP too."""
        with _logging_bugs():
            await self.reload()

    async def catch_up(self) -> None:
        """Call it before serving a client. The watcher hears late of a workspace that was moved."""
        if self._new_folder():
            with _logging_bugs():
                async with self._lock:
                    if not self._new_folder():
                        return
                    try:
                        self.apply(await self._review(self._world.environ, release=False))
                    except ConfigError:  # The watcher reports it.
                        self._follow_folder(Changes())

    def _new_folder(self) -> tuple[int, int] | None:
        """The folder at the workspace's path, if it is not the one that servers were started in."""
        now = None if self._places.is_users else _identity(self._places.workspace)
        return None if now == self._folder else now

    def _follow_folder(self, changes: Changes) -> None:
        registry = self._router.registry
        if (folder := self._new_folder()) is None or registry.shutting_down:
            return
        self._folder = folder
        logger.info("{} is another folder now, so its servers restart", self._places.workspace)
        fresh = {*changes.added, *changes.restarted}
        servers = registry.servers.values()
        stale = [each for each in servers if each.name not in fresh and not each.wanted.spec.remote]
        self._router.order(stale, Server.sources_changed)

    async def _saved(self, changed: frozenset[str]) -> None:
        for server in list(self._router.registry.servers.values()):
            if any(Watcher.key(*each) in changed for each in sources.globs(server.wanted.spec)):
                self._world.server_log(server.name).event("has changed files")
                self._router.order([server], Server.sources_changed)
        if self._places.config in changed or not changed.isdisjoint(self.config.inputs):
            try:
                async with self._lock:
                    self.apply(await self._review(self._world.environ, release=False))
            except ConfigError:
                await trio.sleep(_SECOND_LOOK_SECONDS)
                await self.reload(environ_too=False)

    async def preview(self, caller: Mapping[str, str] | None) -> dict[str, object]:
        """What `reload` would change. It changes nothing itself."""
        async with self._lock:
            environ = await self._read_environ(self._inherited_with(caller), record=False)
            try:
                review = await self._review(environ, release=True)
            except ConfigError as error:
                return _rejected(error)
            return _accepted(self._router.registry.compare(review.config.servers), review)

    async def reload(
        self,
        caller: Mapping[str, str] | None = None,
        *,
        environ_too: bool = True,
        release: bool = False,
    ) -> dict[str, object]:
        """`caller` is the environment of the person who asks. `release` approves what waits."""
        async with self._lock:
            self._notifier.reloading()
            try:
                inherited, environ = self._inherited_with(caller), self._world.environ
                if environ_too:
                    environ = await self._read_environ(inherited, record=True)
                review = await self._review(environ, release=release)
                self._inherited = inherited
                self._world.set_environ(environ)
                return _accepted(self.apply(review), review)
            except ConfigError as error:
                self.rejection = str(error)
                logger.error("{}; nothing was changed", error)
                self._world.changed()
                return _rejected(error)
            finally:
                if not self._router.registry.shutting_down:
                    self._notifier.ready()

    def _inherited_with(self, caller: Mapping[str, str] | None) -> Mapping[str, str] | None:
        if self._inherited is None or caller is None:
            return self._inherited
        # The shell that started the daemon has settled which `python` and `npx` are meant.
        newer = {name: text for name, text in caller.items() if name not in INTERPRETER_VARIABLES}
        return {**self._inherited, **newer}

    async def _read_environ(
        self, inherited: Mapping[str, str] | None, *, record: bool
    ) -> dict[str, str]:
        read = partial(user_environment, self._places, inherited=inherited, record=record)
        return await trio.to_thread.run_sync(read)

    async def _review(self, environ: Mapping[str, str], *, release: bool) -> Review:
        return await trio.to_thread.run_sync(partial(self._gate.review, environ, release=release))

    def apply(self, review: Review) -> Changes:
        registry, config = self._router.registry, review.config
        if registry.shutting_down:
            return Changes()
        self._gate.accept(review)
        before, self.config, self.rejection = self.config, config, None
        if review.released:
            logger.info("released: {}", ", ".join(review.released))
        if review.http_waits not in (None, self._http_waits):
            logger.warning("{}", review.http_waits)
        self._http_waits, self._unsettled = review.http_waits, review.unsettled
        self._world.settings.update(config.backoff, config.limits)
        changes = self._router.apply(config.servers, config.limits, config.environment)
        self._follow_folder(changes)
        globs = [each for s in registry.servers.values() for each in sources.globs(s.wanted.spec)]
        self._watcher.follow([self._places.config, *config.inputs], globs)
        self._http.configure(config)
        for what in ("added", "removed", "restarted", "updated"):
            if names := getattr(changes, what):
                logger.info("{}: {}", what, ", ".join(names))
        for name, entry in config.servers.items():
            is_news = before.servers.get(name) != entry
            if isinstance(entry, Unusable) and entry.state != "disabled" and is_news:
                logger.warning("{} is {}: {}", name, entry.state, entry.reason)
        for warning in set(config.warnings) - set(before.warnings):
            logger.warning("{}", warning)
        return changes


def _identity(folder: str) -> tuple[int, int] | None:
    try:
        status = os.stat(folder)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _accepted(changes: Changes, review: Review) -> dict[str, object]:
    warnings = list(review.config.warnings)
    return {"error": None, **asdict(changes), "released": review.released, "warnings": warnings}


def _rejected(error: ConfigError) -> dict[str, object]:
    return {"error": str(error), **asdict(Changes()), "released": [], "warnings": []}
