"""Keeps one process alive: start, handshake, list, watch, and start again."""

from __future__ import annotations

import random
from collections.abc import Callable

import trio
from attrs import evolve
from loguru import logger

from quasard.upstream import backoff, discovery
from quasard.upstream.handshake import Handshake, Reply
from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Connection, Dial, Owner, Settings, StartError
from quasard.wire.description import KINDS, Kind, Listing, ServerDescription
from quasard.wire.link import Exit, Link

_TURN_SECONDS = 1  # Then the next may start too, so that a download holds nobody up.
_PERSON_SECONDS = 3600
_PROBE_WAITS = 3
_STOPPED = Exit("was stopped", by_itself=False)


class ProcessSupervisor:
    def __init__(self, owner: Owner, dial: Dial, settings: Settings, log: ServerLog) -> None:
        self.pid: int | None = None
        self.executable: str | None = None
        self._owner = owner
        self._dial = dial
        self._settings = settings
        self._log = log
        self._connection: Connection | None = None
        self._handshake: Handshake | None = None
        self._ready_at: float | None = None
        self._first_ping: Reply | None = None
        self._outdated: set[Kind] = set()
        self._news = trio.Event()
        self._scope = trio.CancelScope()
        self._stopping = False
        self._crashes = 0
        self._probe = True
        self._probe_killed_it = False

    @property
    def backlog(self) -> int:
        return 0 if self._connection is None else self._connection.backlog

    def relist(self, kind: Kind) -> None:
        self._outdated.add(kind)
        self._news.set()

    def hurry(self) -> None:
        self._crashes = 0
        self._news.set()

    def stop(self) -> None:
        self._stopping = True
        self._scope.cancel()

    async def run(self) -> None:
        ending = _STOPPED
        while not self._stopping:
            ending = await self._live()
            if self._stopping:
                break
            died_on_probe = bool(self._handshake and self._handshake.probing and ending.by_itself)
            self._probe_killed_it = died_on_probe
            if died_on_probe:
                self._probe = False
                continue
            seconds = self._delay_after(ending)
            plan = "" if ending.needs_user else f"; starting it again in {seconds:.1f} s"
            self._log.event(ending.reason + plan, "WARNING")
            self._news, self._scope = trio.Event(), trio.CancelScope()
            self._owner.lost(ending, seconds)
            ending = _STOPPED
            with self._scope, trio.move_on_after(seconds):
                await self._news.wait()
            if not self._stopping:
                self._owner.starting()
        self._log.event("stopped")
        self._owner.gone(ending)

    def _delay_after(self, ending: Exit) -> float:
        policy = self._settings.backoff
        lived = -1 if self._ready_at is None else trio.current_time() - self._ready_at
        if self._first_ping and not self._first_ping.message and ending.by_itself and lived < 1:
            self._owner.facts.dies_on_ping = True
        self._crashes = 0 if lived >= policy.healthy_seconds else self._crashes + 1
        if ending.needs_user:
            return _PERSON_SECONDS
        asked_for = min(ending.retry_after, _PERSON_SECONDS)
        return max(asked_for, backoff.delay(policy, self._crashes, random.random()))

    async def _live(self) -> Exit:
        """One process, from its spawn until nothing is left of it."""
        self._handshake = self._ready_at = self._first_ping = None
        self._scope = scope = trio.CancelScope()
        endings: list[Exit] = []
        unread: frozenset[int] = frozenset()

        def end(ending: Exit) -> None:
            endings.append(ending)
            scope.cancel()

        try:
            async with trio.open_nursery() as background:
                try:
                    with scope:
                        await self._attend(background, end)
                finally:
                    self._owner.closing()
                    if self._connection is not None:
                        unread = await self._connection.close()
                    background.cancel_scope.cancel()
        except Exception:  # noqa: BLE001 - Other servers must not go down with this one.
            logger.exception("the link to {} hit a bug", self._owner.spec.name)
            endings.append(Exit("was stopped by a bug in Quasar", by_itself=False))
        self._connection = self.pid = None
        ending = endings[0] if endings else _STOPPED
        reason = self._log.masker.text(ending.reason)[:2000]
        if self._ready_at is None and endings and (last_words := self._log.last_words()):
            reason += f" ({last_words})"
        return evolve(ending, reason=reason, unread=unread)

    async def _attend(self, background: trio.Nursery, end: Callable[[Exit], None]) -> None:
        async def watch(connection: Connection) -> None:
            end(await connection.wait())

        await self._settings.turns.acquire()
        started = trio.Event()
        background.start_soon(self._give_up_turn, started)
        seconds = self._owner.spec.start_seconds
        async with trio.open_nursery() as nursery:
            try:
                with trio.fail_after(seconds):
                    self._log.begin_run()
                    self._connection = connection = await self._dial(background)
                    self.pid, self.executable = connection.pid, connection.executable
                    nursery.start_soon(watch, connection)
                    offer = await self._open(connection.link)
            except StartError as error:
                end(Exit(str(error)))
            except trio.TooSlowError:
                end(Exit(f"was not ready within startSeconds ({seconds:g})", by_itself=False))
            else:
                started.set()
                self._ready_at = trio.current_time()
                self._log.event(
                    f"ready (MCP {offer.revision}" + (f", pid {self.pid})" if self.pid else ")")
                )
                # Ahead of any call, so that a death on this is not mistaken for a death on that.
                if not self._owner.facts.dies_on_ping:
                    self._first_ping = _probe(connection.link)
                self._owner.ready(offer)
                nursery.start_soon(self._keep_lists, connection.link, offer)
                await self._until_hung(connection.link)
                end(Exit("stopped answering", by_itself=False))

    async def _give_up_turn(self, started: trio.Event) -> None:
        try:
            with trio.move_on_after(_TURN_SECONDS):
                await started.wait()
        finally:
            self._settings.turns.release()

    async def _open(self, link: Link) -> ServerDescription:
        owner = self._owner
        link.capabilities = owner.capabilities
        self._handshake = Handshake(link, owner.facts, remote=owner.spec.remote)
        opening = await self._handshake.run(owner.era, probe=self._probe)
        if self._probe_killed_it and not opening.modern:
            owner.facts.speaks_modern = False
        self._probe = True
        owner.connected(link, opening)
        while self._handshake.unheard:
            link.on_message(*self._handshake.unheard.pop(0), None)
        lists: dict[Kind, Listing] = {}
        for kind in KINDS:
            if (listing := await self._read(link, opening, kind)) is not None:
                lists[kind] = listing
        for kind in list(self._outdated):
            if (listing := await self._read(link, opening, kind)) is not None:
                lists[kind] = listing
        return evolve(opening, lists=lists)

    async def _read(self, link: Link, opening: ServerDescription, kind: Kind) -> Listing | None:
        for _ in range(3):  # It may change while it is being read.
            self._outdated.discard(kind)
            most = self._settings.limits.message_bytes
            listing = await discovery.read_list(link, opening, kind, most)
            if kind not in self._outdated:
                break
        return listing

    async def _keep_lists(self, link: Link, offer: ServerDescription) -> None:
        restless = 0
        while True:
            while not self._outdated:
                self._news, restless = trio.Event(), 0
                await self._news.wait()
            for kind in [kind for kind in KINDS if kind in self._outdated]:
                try:
                    listing = await self._read(link, offer, kind)
                except StartError as error:
                    self._log.note(str(error))
                    listing = None
                self._owner.relisted(kind, listing)
            if self._outdated:  # Some announce a change whenever they are listed.
                restless += 1
                await trio.sleep(min(0.01 * 2 ** min(restless, 16), 30))

    async def _until_hung(self, link: Link) -> None:
        """Returns when an idle server that has answered probes before answers no more."""
        if self._first_ping is None:
            await trio.sleep_forever()
        await self._first_ping.wait()
        rarely = 8 if self._owner.spec.remote else 1  # Probes count against someone's rate limit.
        while True:
            heard = link.heard
            await trio.sleep(self._settings.limits.probe_seconds * rarely)
            if link.heard != heard or self._owner.busy:
                continue
            probe = _probe(link)
            # Several short waits, so that one jump of the clock cannot use them all up.
            for _ in range(_PROBE_WAITS):
                with trio.move_on_after(self._settings.limits.probe_seconds / _PROBE_WAITS):
                    await probe.wait()
                if link.heard != heard or self._owner.busy:
                    link.forget(probe.id)
                    break
            else:
                return


def _probe(link: Link) -> Reply:
    return Reply(link, "server/discover" if link.modern else "ping", {})
