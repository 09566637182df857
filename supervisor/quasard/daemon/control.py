"""What each of quasarctl's requests does."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import trio

from quasard import __version__
from quasard.config.spec import Unusable
from quasard.daemon import status, tools
from quasard.host.memory import tree_rss
from quasard.listeners.control import Caller, Method
from quasard.routing import report
from quasard.routing.server import Server
from quasard.wire import codes
from quasard.wire.envelope import Fault
from quasard.wire.tap import Direction

if TYPE_CHECKING:
    from quasard.daemon.life import Daemon

FAILED, NO_SUCH_SERVER = 1, 4
_TRACE_BYTES = 4096

Params = dict[str, Any]


class Control:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._router = daemon.router
        self._world = daemon.world
        self._since = time.monotonic()

    def methods(self) -> dict[str, Method]:
        names = "version status start stop restart reload tools trace url shutdown"
        return {name: getattr(self, name) for name in names.split()}

    async def version(self, params: Params, caller: Caller) -> Params:
        return {
            "pid": os.getpid(),
            "version": __version__,
            "managed": self._daemon.notifier.managed,
            "stopping": self._router.shutting_down,
        }

    async def status(self, params: Params, caller: Caller) -> Params:
        router, reloader, name = self._router, self._daemon.reloader, params.get("name")
        leaving = [
            n for n, s in router.departing.items() if s.processes and n not in router.entries
        ]
        rows = status.rows(router, self._known([name]) if name else [*router.entries, *leaving])
        if name:
            rows[0] |= status.details(self._world, name, router.servers.get(name))
        answer = {
            "pid": os.getpid(),
            "version": __version__,
            "config": self._daemon.places.config,
            "config_error": reloader.error or self._daemon.http.error,
            "socket": self._daemon.places.agent_socket,
            "uptime_seconds": round(time.monotonic() - self._since, 1),
            "warnings": list(reloader.config.warnings),
            "clients": len(router.sessions),
            "http": {"url": url} if (url := self._daemon.http.url) else None,
            "servers": rows,
        }
        pids = [pid for row in rows for pid in row["pids"]]
        if pids and params.get("memory", True):
            sizes = await trio.to_thread.run_sync(tree_rss, pids)
            for row in rows:
                row["rss_bytes"] = sum(sizes.get(pid, 0) for pid in row["pids"])
        return answer

    async def start(self, params: Params, caller: Caller) -> Params:
        def start(server: Server) -> None:
            server.start(forced=True)
            for instance in server.instances.values():
                if instance.ending is not None:
                    instance.process.hurry()

        return await self._bring_up(params, start)

    async def restart(self, params: Params, caller: Caller) -> Params:
        self._known(params.get("names") or [])
        await self._daemon.reloader.reload(caller=params.get("env"))
        return await self._bring_up(params, lambda server: server.restart(forced=True))

    async def _bring_up(self, params: Params, order: Callable[[Server], None]) -> Params:
        router, asked = self._router, self._known(params.get("names") or [])
        if router.shutting_down:
            raise Fault(FAILED, "the daemon is stopping")
        servers = [router.servers[n] for n in asked or router.entries if n in router.servers]
        old = {id(i.ending): i.ending for server in servers for i in server.instances.values()}
        for server in servers:
            order(server)

        failed: list[Params] = []
        waiting = list(servers)

        def settled() -> bool:
            for server in list(waiting):
                live = server.instances.values()
                if ended := next((i for i in live if i.ending and id(i.ending) not in old), None):
                    failed.append(self._failure(server.name, server.backoff_text(ended)))
                elif not server.draining and all(i.offer is not None for i in live):
                    waiting.remove(server)
            return bool(failed) or not waiting

        await self._world.until(settled)
        for name in asked or router.entries:
            entry = router.entries.get(name)
            if isinstance(entry, Unusable) and (asked or entry.state == "invalid"):
                failed.append(self._failure(name, f"{entry.state}: {entry.reason}"))
        done = [server.name for server in servers if server not in waiting]
        return {"servers": done, "failed": failed[0] if failed else None}

    def _failure(self, name: str, detail: str) -> Params:
        return {"name": name, "detail": detail, "stderr_tail": self._world.server_log(name).tail()}

    async def stop(self, params: Params, caller: Caller) -> Params:
        router, asked = self._router, self._known(params.get("names") or [])
        servers = [router.servers[n] for n in asked or router.entries if n in router.servers]
        for server in servers if not router.shutting_down else ():
            text = f"{server.name} is stopped; `quasarctl start {server.name}` starts it"
            server.stop(Fault(codes.UNAVAILABLE, text), router.limits.drain_seconds)
        await self._world.until(
            lambda: all(report.running_state(s)[0] != "stopping" for s in servers)
        )
        return {"servers": [server.name for server in servers], "failed": None}

    async def reload(self, params: Params, caller: Caller) -> Params:
        dry_run = bool(params.get("dry_run"))
        return await self._daemon.reloader.reload(caller=params.get("env"), dry_run=dry_run)

    async def tools(self, params: Params, caller: Caller) -> Params:
        names = self._known([params["name"]]) if params.get("name") else list(self._router.entries)
        return await tools.find(self._router, names, params)

    async def trace(self, params: Params, caller: Caller) -> Params:
        only = params.get("name") and self._known([params["name"]])[0]

        def hear(party: str, server: str | None, direction: Direction, line: bytes) -> None:
            if only and server != only:
                return
            # Masked with room to spare, so that the cut cannot leave half of a secret.
            text = self._world.mask(line[: 8 * _TRACE_BYTES].decode(errors="replace").rstrip())
            if len(text) > _TRACE_BYTES:
                text = f"{text[:_TRACE_BYTES]}… ({len(line)} bytes)"
            event = {"time": time.time(), "party": party, "server": server, "direction": direction}
            caller.notify("trace", event | {"message": text})

        self._world.tap.listeners.append(hear)
        caller.cleanup.callback(self._world.tap.listeners.remove, hear)
        return {}

    async def url(self, params: Params, caller: Caller) -> Params:
        http = self._daemon.http
        await self._world.until(lambda: not http.starting)
        if http.url is None:
            off = 'the HTTP listener is off; add "quasar": {"http": {"port": 8931}} to the file'
            raise Fault(FAILED, http.error or off)
        return {"url": http.url, "token": http.token, "servers": list(self._router.servers)}

    async def shutdown(self, params: Params, caller: Caller) -> Params:
        self._daemon.stop_asked.set()
        return {}

    def _known(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in self._router.entries:
                known = {"known": list(self._router.entries)}
                raise Fault(NO_SUCH_SERVER, f"no such server: {name}", known)
        return names
