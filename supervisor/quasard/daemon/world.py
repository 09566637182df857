"""Gives routing real processes, real time and a disk."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from functools import partial

import trio
from loguru import logger

from quasard.config.environment import lasting
from quasard.config.secrets import secrets_among
from quasard.config.spec import Command, EntryError
from quasard.daemon.store import Store
from quasard.daemon.timers import Timers
from quasard.host.paths import Places
from quasard.host.system import Spawner
from quasard.host.variables import join_paths
from quasard.listeners.origins import inode_of
from quasard.routing.processes.process import Process
from quasard.routing.processes.slot import Slot
from quasard.upstream import stdio
from quasard.upstream.logfile import RotatedFile, ServerLog
from quasard.upstream.ports import Connection, Settings, StartError
from quasard.upstream.supervisor import ProcessSupervisor
from quasard.wire.tap import Tap


class RealWorld:
    """Owns the servers' logs, their base environment, and the tasks that wait for a change."""

    def __init__(
        self, places: Places, environ: dict[str, str], spawner: Spawner, nursery: trio.Nursery
    ) -> None:
        self.now: Callable[[], float] = time.perf_counter
        self.date: Callable[[], float] = time.time
        self.environ = environ
        self.settings = Settings()
        self.tap = Tap()
        self._places = places
        self._spawner = spawner
        self.jobs = spawner.jobs
        self._nursery = nursery
        self._logs: dict[str, ServerLog] = {}
        self._watchers = trio.lowlevel.ParkingLot()
        timers = Timers()
        self.later = timers.later
        self.store = Store(places, timers, lambda name: self.server_log(name).masker)
        self.load, self.save = self.store.load, self.store.save
        nursery.start_soon(timers.run)

    def set_environ(self, environ: dict[str, str]) -> None:
        self.environ = environ

    def launch(self, process: Process) -> ProcessSupervisor:
        log = self.server_log(process.slot.spec.name)
        dial = partial(self._dial, process.slot, log)
        supervisor = ProcessSupervisor(process, dial, self.settings, log)
        self._nursery.start_soon(self._supervise, supervisor)
        return supervisor

    async def _supervise(self, supervisor: ProcessSupervisor) -> None:
        try:
            await supervisor.run()
        except Exception:  # noqa: BLE001 - Other servers must not go down with this one.
            logger.exception("a server's supervisor hit a bug")

    async def _dial(self, slot: Slot, log: ServerLog, nursery: trio.Nursery) -> Connection:
        launch = slot.key.launch
        if launch.inode is not None and inode_of(launch.folder) not in (None, launch.inode):
            where = f"{launch.folder} is no longer the folder that its agent started in"
            raise StartError(f"could not be started: {where}; restart the agent")
        try:
            target = slot.spec.recipe.resolve(launch.folder, dict(launch.variables))
        except EntryError as error:
            raise StartError(f"could not be started: {error}") from None
        log.masker.add(target.secrets | secrets_among(launch.variables))
        if isinstance(target, Command):
            return await stdio.spawn(
                nursery,
                target,
                _environ_for(slot, self.environ),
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

    def end_jobs(self, server: str) -> None:
        self._nursery.start_soon(self.jobs.end, server)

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

    def log(self, server: str, text: str, *, verbose: bool = False) -> None:
        if verbose:
            logger.debug("{} {}", server, text)
        else:
            self.server_log(server).note(text)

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


def _environ_for(slot: Slot, base: dict[str, str]) -> dict[str, str]:
    """The daemon's environment, with the agent's variables on top and the agent's PATH first."""
    launch = slot.key.launch
    # The daemon's own terminal is not the agent's, so what names it is wrong for the process.
    if slot.spec.scope != "shared" and (launch.inherits or not slot.private):
        base = dict(lasting(base.items()))
    own = dict(launch.variables) if launch.inherits else {}
    if own.get("PATH") and base.get("PATH"):
        own["PATH"] = join_paths(own["PATH"], base["PATH"])
    return base | own
