"""From a save of the file to the change being applied."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import trio
from attrs import asdict
from loguru import logger

from quasard.config.load import load
from quasard.config.spec import Config, ConfigError
from quasard.config.watch import Watcher
from quasard.daemon import sources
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


@contextmanager
def _logging_bugs() -> Iterator[None]:
    try:
        yield
    except Exception:  # noqa: BLE001 - The running servers are fine as they are.
        logger.exception("a reload hit a bug")


class Reloader:
    """Owns the configuration in force, and the error of the last save that was rejected."""

    def __init__(
        self,
        places: Places,
        world: RealWorld,
        router: Router,
        http: HttpSwitch,
        watcher: Watcher,
        notifier: Notifier,
        inherited: Mapping[str, str] | None,
    ) -> None:
        self.config = Config({})
        self.error: str | None = None
        self._http = http
        self._places = places
        self._world = world
        self._router = router
        self._watcher = watcher
        self._notifier = notifier
        self._inherited = inherited
        self._lock = trio.Lock()

    async def run(self) -> None:
        put, get = trio.open_memory_channel[frozenset[str]](math.inf)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watcher.run, put.send_nowait)
            async for changed in get:
                with _logging_bugs():
                    await self._saved(changed)

    async def reload_on_signal(self) -> None:
        with _logging_bugs():
            await self.reload()

    async def _saved(self, changed: frozenset[str]) -> None:
        for server in list(self._router.registry.servers.values()):
            if any(Watcher.key(*each) in changed for each in sources.globs(server.wanted.spec)):
                self._world.server_log(server.name).event("has changed files")
                self._router.order([server], Server.sources_changed)
        if self._places.config in changed or changed & self.config.inputs:
            try:
                async with self._lock:
                    self.apply(load(self._places.config, self._world.environ))
            except ConfigError:
                await trio.sleep(_SECOND_LOOK_SECONDS)
                await self.reload(environ_too=False)

    async def preview(self, caller: Mapping[str, str] | None) -> dict[str, object]:
        """What `reload` would change. It changes nothing itself."""
        async with self._lock:
            environ = await self._read_environ(self._inherited_with(caller), record=False)
            try:
                config = load(self._places.config, environ)
            except ConfigError as error:
                return _rejected(error)
            return _accepted(self._router.registry.compare(config.servers), config)

    async def reload(
        self, caller: Mapping[str, str] | None = None, *, environ_too: bool = True
    ) -> dict[str, object]:
        """`caller` is the environment of the person who asks."""
        async with self._lock:
            self._notifier.reloading()
            try:
                inherited, environ = self._inherited_with(caller), self._world.environ
                if environ_too:
                    environ = await self._read_environ(inherited, record=True)
                config = load(self._places.config, environ)
                self._inherited = inherited
                self._world.set_environ(environ)
                return _accepted(self.apply(config), config)
            except ConfigError as error:
                self.error = str(error)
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

    def apply(self, config: Config) -> Changes:
        registry = self._router.registry
        if registry.shutting_down:
            return Changes()
        before, self.config, self.error = self.config, config, None
        self._world.settings.update(config.backoff, config.limits)
        changes = self._router.apply(config.servers, config.limits, config.environment)
        globs = [each for s in registry.servers.values() for each in sources.globs(s.wanted.spec)]
        self._watcher.follow([self._places.config, *config.inputs], globs)
        self._http.configure(config)
        for what in ("added", "removed", "restarted", "updated"):
            if names := getattr(changes, what):
                logger.info("{}: {}", what, ", ".join(names))
        for name, reason in changes.invalid.items():
            if before.servers.get(name) != config.servers[name]:
                logger.warning("{} is invalid: {}", name, reason)
        for warning in set(config.warnings) - set(before.warnings):
            logger.warning("{}", warning)
        return changes


def _accepted(changes: Changes, config: Config) -> dict[str, object]:
    return {"error": None, **asdict(changes), "warnings": list(config.warnings)}


def _rejected(error: ConfigError) -> dict[str, object]:
    return {"error": str(error), **asdict(Changes()), "warnings": []}
