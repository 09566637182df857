"""Waits, for a bounded time, until some servers' catalogs are as good as they will get."""

from collections.abc import Iterable
from functools import partial

from quasard.routing.client import Client
from quasard.routing.ports import Timer
from quasard.routing.runtime import Action, Stage
from quasard.routing.servers.catalog import Need
from quasard.routing.servers.server import Server
from quasard.wire.description import Kind

_RELIST_SECONDS = 2  # A server that is busy may not list at all.


class CatalogWait:
    """Owns one wait: the servers that are still missing, and its timers."""

    def __init__(self, client: Client, kind: Kind | None, then: Action) -> None:
        self._client = client
        self._kind = kind
        self._then = then
        self._checks: dict[Server, Action] = {}
        self._timers: list[Timer] = []
        self._waits_for_relist = True

    def begin(self, servers: Iterable[Server], *, optional: bool) -> None:
        """With `optional`, an answer is useful without these servers, so the wait is shorter."""
        runtime, longest = self._client.runtime, 0.0
        for server in servers:
            need = server.catalog.need(self._client, self._kind)
            if need and (seconds := self._patience(server, need, optional)) > 0:
                longest = max(longest, seconds)
                self._checks[server] = check = partial(self._check, server)
                server.add_waiter(check)
                runtime.defer(Stage.CALLS, check)
        if not self._checks:
            self._then()
            return
        self._timers.append(runtime.later(longest, self._end))
        self._timers.append(runtime.later(_RELIST_SECONDS, self._give_up_on_relists))

    def cancel(self) -> None:
        for timer in self._timers:
            timer.cancel()
        while self._checks:
            server, check = self._checks.popitem()
            server.remove_waiter(check)

    def _patience(self, server: Server, need: Need, optional: bool) -> float:
        runtime, since = self._client.runtime, server.catalog.unready_since()
        if not optional:
            return runtime.limits.list_wait_seconds + server.wanted.spec.start_seconds
        # A server that is stuck in its start must not cost every later list the whole wait.
        spent = runtime.now() - since if since is not None and need is not Need.PROCESS else 0
        return runtime.limits.list_wait_seconds - spent

    def _check(self, server: Server) -> None:
        client, check = self._client, self._checks.get(server)
        if check is None:
            return
        need = server.catalog.need(client, self._kind)
        if need is Need.ROOTS:
            client.roots_cache.fetch(lambda _: client.runtime.defer(Stage.CALLS, check), None)
        elif need is Need.PROCESS:
            server.pool.join(client, lambda _: self._done_with(server), to_call=False)
        elif need is None or (need is Need.RELIST and not self._waits_for_relist):
            self._done_with(server)

    def _give_up_on_relists(self) -> None:
        self._waits_for_relist = False
        for server in list(self._checks):
            self._check(server)

    def _done_with(self, server: Server) -> None:
        if server in self._checks:
            server.remove_waiter(self._checks.pop(server))
            if not self._checks:
                self._end()

    def _end(self) -> None:
        self.cancel()
        self._then()
