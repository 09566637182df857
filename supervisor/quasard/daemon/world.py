"""Gives routing real processes, real time and a disk."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial

import trio
from loguru import logger

from quasard.config.spec import Command, EntryError, ServerSpec
from quasard.daemon import sources
from quasard.daemon.store import Store
from quasard.daemon.timers import Timers
from quasard.host.paths import Places
from quasard.host.system import Spawner
from quasard.routing.instance import Instance
from quasard.routing.memory import Memory
from quasard.upstream import stdio
from quasard.upstream.logfile import RotatedFile, ServerLog
from quasard.upstream.ports import Connection, Settings, StartError
from quasard.upstream.supervisor import ProcessSupervisor
from quasard.wire.tap import Tap

_SAVE_SECONDS = 0.05


class RealWorld:
    def __init__(
        self, places: Places, settings: Settings, spawner: Spawner, nursery: trio.Nursery
    ) -> None:
        self.now: Callable[[], float] = time.perf_counter
        self.environ: dict[str, str] = {}
        self.settings = settings
        self.tap = Tap()
        self._places = places
        self._spawner = spawner
        self._nursery = nursery
        self._store = Store(places)
        self._logs: dict[str, ServerLog] = {}
        self._sources: dict[str, str] = {}
        self._unsaved: dict[str, tuple[ServerSpec, Memory]] = {}
        self._recalled: dict[str, Memory] = {}
        self._watchers = trio.lowlevel.ParkingLot()
        timers = Timers()
        self.later = timers.later
        nursery.start_soon(timers.run)

    def launch(self, instance: Instance) -> ProcessSupervisor:
        log = self.server_log(instance.spec.name)
        keeper = ProcessSupervisor(instance, partial(self._dial, instance, log), self.settings, log)
        self._nursery.start_soon(self._keep, keeper)
        return keeper

    async def _keep(self, keeper: ProcessSupervisor) -> None:
        try:
            await keeper.run()
        except Exception:  # noqa: BLE001 - Other servers must not go down with this one.
            logger.exception("a server's keeper hit a bug")

    async def _dial(self, instance: Instance, log: ServerLog, nursery: trio.Nursery) -> Connection:
        try:
            target = instance.spec.recipe.resolve(instance.key.folder, dict(instance.key.variables))
        except EntryError as error:
            raise StartError(f"could not be started: {error}") from None
        log.masker.add(target.secrets)
        if isinstance(target, Command):
            return await stdio.spawn(
                nursery,
                target,
                self.environ,
                spawner=self._spawner,
                settings=self.settings,
                log=log,
                tap=self.tap,
            )
        from quasard.upstream.remote.dial import dial  # Most daemons never need HTTP.

        return await dial(
            nursery,
            target,
            environ=self.environ,
            places=self._places,
            settings=self.settings,
            log=log,
            tap=self.tap,
        )

    def server_log(self, name: str) -> ServerLog:
        if name not in self._logs:
            file = RotatedFile(
                self._places.server_log(name), lambda: self.settings.limits.log_bytes
            )
            self._logs[name] = ServerLog(name, file)
        return self._logs[name]

    def mask(self, text: str) -> str:
        for log in self._logs.values():
            text = log.masker.text(text)
        return text

    def log(self, server: str, text: str) -> None:
        self.server_log(server).note(text)

    def recall(self, spec: ServerSpec) -> Memory:
        self._save(spec.name)
        self._sources[spec.name] = state = sources.state(spec)
        self._recalled[spec.name] = memory = self._store.read(spec, state)
        return memory

    def remember(self, spec: ServerSpec, memory: Memory) -> None:
        # A process that is draining has learned about settings that are gone.
        if memory is self._recalled.get(spec.name):
            if spec.name not in self._unsaved:
                self.later(_SAVE_SECONDS, partial(self._save, spec.name))
            self._unsaved[spec.name] = spec, memory

    def save_all(self) -> None:
        for name in list(self._unsaved):
            self._save(name)

    def _save(self, name: str) -> None:
        if name in self._unsaved:
            spec, memory = self._unsaved.pop(name)
            self._store.write(spec, self._sources[name], memory, self.server_log(name).masker)

    def token(self) -> str:
        return os.urandom(16).hex()

    def changed(self) -> None:
        if self._watchers:
            self._watchers.unpark_all()

    async def next_change(self) -> None:
        await self._watchers.park()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self.next_change()
