"""The daemon, from its first listener to its last process."""

from __future__ import annotations

import gc
from collections.abc import AsyncIterator, Mapping
from functools import partial

import trio
from loguru import logger

from quasard import __version__
from quasard.config.spec import Config
from quasard.config.watch import Watcher
from quasard.daemon import status
from quasard.daemon.control import Control
from quasard.daemon.http import HttpSwitch
from quasard.daemon.reload import Reloader
from quasard.daemon.world import RealWorld
from quasard.host import system
from quasard.host.lock import Lock
from quasard.host.notify import Notifier
from quasard.host.paths import Places
from quasard.listeners.agent import serve_agent
from quasard.listeners.control import serve_control
from quasard.routing.router import Router

_DRAIN_SECONDS = 5
_STOP_SECONDS = 15  # Within what systemd and launchd are told to allow.
_LOCK_SECONDS = 5


class Daemon:
    """Owns the daemon's long-running tasks, and the request to stop them."""

    def __init__(
        self,
        places: Places,
        world: RealWorld,
        watcher: Watcher,
        notifier: Notifier,
        inherited: Mapping[str, str] | None,
    ) -> None:
        self.places = places
        self.world = world
        self.notifier = notifier
        self.router = Router(world)
        self.http = HttpSwitch(places, world, self.router)
        self.reloader = Reloader(
            places, world, self.router, self.http, watcher, notifier, inherited
        )
        self.stop_asked = trio.Event()

    async def run(self, config: Config, lock: Lock, signals: AsyncIterator[str]) -> None:
        places, router = self.places, self.router
        async with trio.open_nursery() as nursery:
            self.reloader.apply(config)
            control = Control(
                places, self.world, router, self.reloader, self.http, self.notifier, self.stop_asked
            )
            commands = partial(serve_control, control.methods())
            await nursery.start(system.serve, places.control_socket, commands)
            # Only now, or a bridge could find no control socket and count as sandboxed.
            agents = partial(serve_agent, router, self.world.tap)
            await nursery.start(system.serve, places.agent_socket, agents)
            nursery.start_soon(self.http.run)
            nursery.start_soon(self.reloader.run)
            nursery.start_soon(self._handle_signals, signals, nursery)
            nursery.start_soon(self._keep_lock, lock)
            if self.notifier.managed:
                nursery.start_soon(self._report_status)
            if self.notifier.watchdog_seconds is not None:
                nursery.start_soon(self._feed_watchdog, self.notifier.watchdog_seconds)
            self.notifier.ready()
            logger.info(
                "Quasar {} serves {} on {}", __version__, places.config, places.agent_socket
            )
            gc.freeze()  # Collections then skip the modules, which keeps them short.

            await self.stop_asked.wait()
            await self._shut_down()
            nursery.cancel_scope.cancel()

    async def _shut_down(self) -> None:
        router = self.router
        logger.info("stopping")
        self.notifier.stopping()
        router.shut_down(min(_DRAIN_SECONDS, router.runtime.limits.drain_seconds))
        with trio.move_on_after(_STOP_SECONDS):
            await self.world.until(lambda: not any(s.pool.processes for s in router.registry.all))
        self.world.store.flush()
        with trio.move_on_after(1):
            while any(each.peer.backlog for each in router.clients):  # noqa: ASYNC110
                await trio.sleep(0.01)

    async def _handle_signals(self, signals: AsyncIterator[str], nursery: trio.Nursery) -> None:
        async for meaning in signals:
            if meaning == "reload":
                nursery.start_soon(self.reloader.reload_on_signal)
            else:
                self.stop_asked.set()

    async def _keep_lock(self, lock: Lock) -> None:
        """Someone may delete the state folder, and a second daemon would then start beside us."""
        while True:
            await trio.sleep(_LOCK_SECONDS)
            try:
                if not lock.renew():
                    logger.error("another daemon has taken over {}", self.places.config)
                    self.stop_asked.set()
            except OSError:
                continue  # The listener is about to make the folder again.

    async def _report_status(self) -> None:
        said = None
        while True:
            if (line := status.summary(self.router, self.reloader.error)) != said:
                self.notifier.status(said := line)
            await self.world.next_change()
            await trio.sleep(0.2)

    async def _feed_watchdog(self, seconds: float) -> None:
        while True:
            self.notifier.alive()
            await trio.sleep(seconds)
