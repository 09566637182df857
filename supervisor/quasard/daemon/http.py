"""Turns the HTTP listener on and off as the file says. It is imported only when it is on."""

from __future__ import annotations

import trio
from loguru import logger

from quasard.config.spec import Config, Http
from quasard.daemon.world import RealWorld
from quasard.host.paths import Places
from quasard.routing.router import Router


class HttpSwitch:
    """Owns the listener's task, and its address or the reason why it has none."""

    def __init__(self, places: Places, world: RealWorld, router: Router) -> None:
        self.url: str | None = None
        self.token: str | None = None
        self.error: str | None = None
        self.starting = False
        self._places = places
        self._world = world
        self._router = router
        self._wanted: Http | None = None
        self._scope = trio.CancelScope()

    def configure(self, config: Config) -> None:
        if config.http != self._wanted or self.error is not None:
            self._wanted, self.starting = config.http, True
            self._scope.cancel()

    async def run(self) -> None:
        while True:
            self.url = self.token = self.error = None
            with trio.CancelScope() as self._scope:
                try:
                    async with trio.open_nursery() as nursery:
                        if self._wanted is not None:
                            await self._start(nursery, self._wanted)
                        self._settle()
                except Exception:  # noqa: BLE001 - The sockets work without it.
                    logger.exception("the HTTP listener hit a bug")
                    self.url, self.error = None, "the HTTP listener hit a bug; see `quasarctl logs`"
                    self._settle()
                await trio.sleep_forever()

    def _settle(self) -> None:
        self.starting = False
        self._world.changed()

    async def _start(self, nursery: trio.Nursery, settings: Http) -> None:
        from quasard.listeners.http.listener import serve_http

        try:
            self.url, self.token = await nursery.start(
                serve_http, settings, self._places, self._router, self._world.tap
            )
            logger.info("listening on {}", self.url)
        except OSError as error:
            where = f"{settings.host} port {settings.port}"
            self.error = f"quasar.http: cannot listen on {where}: {error.strerror or error}"
            logger.error("{}", self.error)
