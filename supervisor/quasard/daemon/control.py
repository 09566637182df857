"""What each of quasarctl's requests does."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Any

import trio

from quasard import __version__
from quasard.config.spec import Unusable
from quasard.daemon import status, tools
from quasard.daemon.http import HttpSwitch
from quasard.daemon.reload import Reloader
from quasard.daemon.world import RealWorld
from quasard.host.memory import tree_rss
from quasard.host.notify import Notifier
from quasard.host.paths import Places
from quasard.listeners.control import Caller, Method
from quasard.routing.router import Router
from quasard.routing.servers.plan import Startup
from quasard.routing.servers.server import Server
from quasard.wire import codes
from quasard.wire.envelope import Fault
from quasard.wire.tap import Direction

FAILED, NO_SUCH_SERVER = 1, 4
_TRACE_BYTES = 4096

Params = dict[str, Any]


class Control:
    """The methods of the control socket. It owns nothing but the daemon's start time."""

    def __init__(
        self,
        places: Places,
        world: RealWorld,
        router: Router,
        reloader: Reloader,
        http: HttpSwitch,
        notifier: Notifier,
        stop_asked: trio.Event,
    ) -> None:
        self._places = places
        self._world = world
        self._router = router
        self._registry = router.registry
        self._reloader = reloader
        self._http = http
        self._notifier = notifier
        self._stop_asked = stop_asked
        self._since = time.monotonic()

    def methods(self) -> dict[str, Method]:
        names = "version credential status start stop restart reload tools trace url shutdown"
        return {name: getattr(self, name) for name in names.split()}

    async def version(self, params: Params, caller: Caller) -> Params:
        return {
            "pid": os.getpid(),
            "version": __version__,
            "managed": self._notifier.managed,
            "stopping": self._registry.shutting_down,
        }

    async def credential(self, params: Params, caller: Caller) -> Params:
        """What a client shows on the agent socket, to prove that it could also use this one."""
        return {"credential": self._router.credential}

    async def status(self, params: Params, caller: Caller) -> Params:
        registry, reloader, name = self._registry, self._reloader, params.get("name")
        leaving = [each for each, server in registry.removed.items() if server.pool.processes]
        names = self._known([name]) if name else dict.fromkeys([*registry.entries, *leaving])
        rows = [status.row(registry, each) for each in self._router.status(names)]
        if name:
            rows[0] |= status.details(self._world, name, registry.servers.get(name))
            jobs = await self._world.jobs.list(name)
            rows[0]["jobs"] = [{"pid": j.pid, "command": self._world.mask(j.command)} for j in jobs]
        answer = {
            "pid": os.getpid(),
            "version": __version__,
            "config": self._places.config,
            "config_error": reloader.error or self._http.error,
            "socket": self._places.agent_socket,
            "uptime_seconds": round(time.monotonic() - self._since, 1),
            "warnings": list(reloader.config.warnings),
            "clients": len(self._router.clients),
            "http": {"url": url} if (url := self._http.url) else None,
            "servers": rows,
        }
        pids = [pid for row in rows for pid in row["pids"]]
        if pids and params.get("memory", True):
            sizes = await trio.to_thread.run_sync(tree_rss, pids)
            for row in rows:
                row["rss_bytes"] = sum(sizes.get(pid, 0) for pid in row["pids"])
        return answer

    async def start(self, params: Params, caller: Caller) -> Params:
        return await self._bring_up(params, lambda server: server.start(Startup.FORCED))

    async def restart(self, params: Params, caller: Caller) -> Params:
        self._known(params.get("names") or [])
        await self._reloader.reload(params.get("env"))
        return await self._bring_up(params, Server.restart)

    async def _bring_up(self, params: Params, order: Callable[[Server], None]) -> Params:
        registry, asked = self._registry, self._known(params.get("names") or [])
        if registry.shutting_down:
            raise Fault(FAILED, "the daemon is stopping")
        servers = self._servers(asked)
        # The order ends every backoff, so a process that is in one afterwards has failed anew.
        self._router.order(servers, order)
        failed: list[Params] = []
        waiting = list(servers)

        def settled() -> bool:
            for server in list(waiting):
                live = server.pool.live
                if lost := next((process for process in live if process.exit), None):
                    failed.append(self._failure(server.name, lost.backoff_text()))
                elif not server.pool.outdated and all(process.description for process in live):
                    waiting.remove(server)
            return bool(failed) or not waiting

        await self._world.until(settled)
        for name in asked or registry.entries:
            entry = registry.entries.get(name)
            if isinstance(entry, Unusable) and (asked or entry.state == "invalid"):
                failed.append(self._failure(name, f"{entry.state}: {entry.reason}"))
        done = [server.name for server in servers if server not in waiting]
        return {"servers": done, "failed": failed[0] if failed else None}

    def _failure(self, name: str, detail: str) -> Params:
        return {"name": name, "detail": detail, "stderr_tail": self._world.server_log(name).tail()}

    async def stop(self, params: Params, caller: Caller) -> Params:
        def stop(server: Server) -> None:
            text = f"{server.name} is stopped; `quasarctl start {server.name}` starts it"
            server.stop(Fault(codes.UNAVAILABLE, text))

        servers = self._servers(self._known(params.get("names") or []))
        self._router.order([] if self._registry.shutting_down else servers, stop)
        await self._world.until(lambda: not any(server.pool.outdated for server in servers))
        for server in servers:
            await self._world.jobs.end(server.name)
        return {"servers": [server.name for server in servers], "failed": None}

    async def reload(self, params: Params, caller: Caller) -> Params:
        action = self._reloader.preview if params.get("dry_run") else self._reloader.reload
        return await action(params.get("env"))

    async def tools(self, params: Params, caller: Caller) -> Params:
        names = self._known([params["name"]]) if params.get("name") else self._registry.entries
        return await tools.find(self._router, list(names), params)

    async def trace(self, params: Params, caller: Caller) -> Params:
        only = params.get("name") and self._known([params["name"]])[0]

        def listener(party: str, server: str | None, direction: Direction, line: bytes) -> None:
            if only and server != only:
                return
            # Masked with room to spare, so that the cut cannot leave half of a secret.
            text = self._world.mask(line[: 8 * _TRACE_BYTES].decode(errors="replace").rstrip())
            if len(text) > _TRACE_BYTES:
                text = f"{text[:_TRACE_BYTES]}… ({len(line)} bytes)"
            event = {"time": time.time(), "party": party, "server": server, "direction": direction}
            caller.notify("trace", event | {"message": text})

        self._world.tap.listeners.append(listener)
        caller.cleanup.callback(self._world.tap.listeners.remove, listener)
        return {}

    async def url(self, params: Params, caller: Caller) -> Params:
        http = self._http
        await self._world.until(lambda: not http.starting)
        if http.url is None:
            off = 'the HTTP listener is off; add "quasar": {"http": {"port": 8931}} to the file'
            raise Fault(FAILED, http.error or off)
        return {"url": http.url, "token": http.token, "servers": list(self._registry.servers)}

    async def shutdown(self, params: Params, caller: Caller) -> Params:
        self._stop_asked.set()
        return {}

    def _servers(self, names: list[str]) -> list[Server]:
        """Those of the named entries that can run. No names means all."""
        servers = self._registry.servers
        return [servers[name] for name in names or self._registry.entries if name in servers]

    def _known(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in self._registry.entries:
                known = {"known": list(self._registry.entries)}
                raise Fault(NO_SUCH_SERVER, f"no such server: {name}", known)
        return names
