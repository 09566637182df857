"""Runs one process: spawn, handshake, list, check for hangs, and spawn again when told to."""

from __future__ import annotations

import json
import random
from collections.abc import Callable

import trio
from attrs import evolve
from loguru import logger

from quasard.routing.processes.facts import Evidence
from quasard.routing.processes.lifecycle import Event
from quasard.routing.processes.process import Process
from quasard.routing.processes.reports import Connected, Ended, Listed, Relisted
from quasard.routing.processes.slot import ANY_CLIENT
from quasard.upstream import backoff, discovery
from quasard.upstream.handshake import Handshake, Reply
from quasard.upstream.logfile import ServerLog
from quasard.upstream.ports import Connection, Dial, Settings, StartError
from quasard.wire import revisions
from quasard.wire.description import KINDS, Kind, Listing, ServerDescription
from quasard.wire.link import QUASAR_INFO, Exit, Link

_START_SLOT_SECONDS = 1  # Then the next may start too, so that a download holds nobody up.
_LONGEST_WAIT_SECONDS = 3600
_PROBE_WAITS = 3
_STOPPED = Exit("was stopped", by_itself=False)


class ProcessSupervisor:
    """Owns one child process or remote connection at a time, and the count of its crashes."""

    def __init__(self, process: Process, dial: Dial, settings: Settings, log: ServerLog) -> None:
        self.pid: int | None = None
        self.executable: str | None = None
        self._process = process
        self._slot = process.slot
        self._dial = dial
        self._settings = settings
        self._log = log
        self._connection: Connection | None = None
        self._handshake: Handshake | None = None
        self._ready_at: float | None = None
        self._first_ping: Reply | None = None
        self._outdated: set[Kind] = set()
        self._list_changed = trio.Event()
        self._retry = trio.Event()
        self._scope = trio.CancelScope()
        self._stopping = self._spare_detached = False
        self._crashes = 0
        self._deaths_on_probe = 0  # Since the last backoff.
        self._probe_next = True
        self._must_probe = False

    @property
    def backlog(self) -> int:
        return 0 if self._connection is None else self._connection.backlog

    def relist(self, kind: Kind) -> None:
        self._outdated.add(kind)
        self._list_changed.set()

    def retry(self, *, reset_backoff: bool) -> None:
        self._crashes = 0 if reset_backoff else self._crashes
        self._retry.set()

    def stop(self, *, spare_detached: bool) -> None:
        self._stopping, self._spare_detached = True, spare_detached
        self._scope.cancel()
        self._retry.set()

    async def run(self) -> None:
        exit = _STOPPED
        while not self._stopping:
            exit = await self._run_once()
            again = not self._stopping and self._died_on_wrong_era(exit)
            if self._stopping:
                break
            if again:
                self._process.handle(Event.RETRY)
                continue
            seconds = self._delay_after(exit)
            plan = "" if exit.needs_user else f"; starting it again in {seconds:.1f} s"
            self._log.event(exit.reason + plan, "WARNING")
            self._retry, self._deaths_on_probe, self._probe_next = trio.Event(), 0, True
            if not self._stopping:
                self._process.handle(Ended(exit, seconds))
                await self._retry.wait()
                exit = _STOPPED
        self._log.event(exit.reason if exit.by_itself else "stopped")
        self._process.handle(Ended(exit, None))

    def _died_on_wrong_era(self, exit: Exit) -> bool:
        """Whether the era that was tried may be to blame. The next try then comes at once."""
        slot, handshake = self._slot, self._handshake
        if handshake is None or not exit.by_itself:
            return False
        if handshake.probing:
            self._deaths_on_probe += 1
            # The death may be chance. Only a first start repeats the probe to find that out,
            # or a server that cannot start at all would be spawned three times in each round.
            self._probe_next = self._deaths_on_probe == 1 and not self._crashes
            return True
        if handshake.skipped_probe and slot.facts.speaks_modern:
            self._must_probe = True  # A server of the modern era alone may die on `initialize`.
            return True
        return False

    def _delay_after(self, exit: Exit) -> float:
        policy = self._settings.backoff
        lived = -1 if self._ready_at is None else trio.current_time() - self._ready_at
        if self._first_ping and not self._first_ping.message and exit.by_itself and lived < 1:
            self._process.handle(Evidence.DIED_ON_PING)
        self._crashes = 0 if lived >= policy.healthy_seconds else self._crashes + 1
        if exit.needs_user:
            return _LONGEST_WAIT_SECONDS
        asked_for = min(exit.retry_after, _LONGEST_WAIT_SECONDS)
        return max(asked_for, backoff.delay(policy, self._crashes, random.random()))

    async def _run_once(self) -> Exit:
        """One process, from its spawn until nothing is left of it."""
        self._handshake = self._ready_at = self._first_ping = None
        self._scope = scope = trio.CancelScope()
        exits: list[Exit] = []
        unread: frozenset[int] = frozenset()

        def end(exit: Exit) -> None:
            exits.append(exit)
            scope.cancel()

        try:
            async with trio.open_nursery() as background:
                try:
                    with scope:
                        await self._start_and_watch(background, end)
                finally:
                    self._process.handle(Event.EXITED)
                    if self._connection is not None:
                        unread = await self._connection.close(spare_detached=self._spare_detached)
                    background.cancel_scope.cancel()
        except Exception:  # noqa: BLE001 - Other servers must not go down with this one.
            logger.exception("the link to {} hit a bug", self._slot.spec.name)
            exits.append(Exit("was stopped by a bug in Quasar", by_itself=False))
        cause = self._connection.stderr_tail.likely_cause() if self._connection else ""
        self._connection = self.pid = None
        exit = exits[0] if exits else _STOPPED
        reason = self._log.masker.text(exit.reason)[:2000]
        if self._ready_at is None and exits and cause:
            reason += f" ({cause})"
        return evolve(exit, reason=reason, unread=unread)

    async def _start_and_watch(self, background: trio.Nursery, end: Callable[[Exit], None]) -> None:
        async def watch(connection: Connection) -> None:
            end(await connection.wait())

        await self._settings.starts.acquire()
        started = trio.Event()
        background.start_soon(self._free_start_slot, started)
        seconds = self._slot.spec.start_seconds
        async with trio.open_nursery() as nursery:
            try:
                with trio.fail_after(seconds):
                    self._connection = connection = await self._dial(background)
                    self.pid, self.executable = connection.pid, connection.executable
                    nursery.start_soon(watch, connection)
                    description = await self._open(connection.link)
            except StartError as error:
                end(Exit(str(error)))
            except trio.TooSlowError:
                end(Exit(f"was not ready within startSeconds ({seconds:g})", by_itself=False))
            else:
                started.set()
                self._ready_at = trio.current_time()
                pid = f", pid {self.pid}" if self.pid else ""
                self._log.event(f"ready (MCP {description.revision}{pid})")
                # The ping goes before any call, so that a death on a call is not blamed on it.
                if not self._slot.facts.dies_on_ping:
                    self._first_ping = _probe(connection.link)
                self._process.handle(Listed(description))
                nursery.start_soon(self._keep_lists, connection.link, description)
                await self._until_hung(connection.link)
                end(Exit("stopped answering", by_itself=False))

    async def _free_start_slot(self, started: trio.Event) -> None:
        try:
            with trio.move_on_after(_START_SLOT_SECONDS):
                await started.wait()
        finally:
            self._settings.starts.release()

    async def _open(self, link: Link) -> ServerDescription:
        slot, process = self._slot, self._process
        launch, era = slot.key.launch, None if slot.spec.protocol == "auto" else slot.spec.protocol
        declared = json.loads(slot.key.capabilities) if slot.key.capabilities else ANY_CLIENT
        link.declare(declared, launch.client_info or QUASAR_INFO)
        self._handshake = handshake = Handshake(link, launch, process.handle, slot.spec.remote)
        if launch.revision in revisions.LEGACY and era is None and not self._must_probe:
            description = await handshake.initialize_first()
        else:
            speaks_modern = slot.facts.speaks_modern if self._probe_next else False
            description = await handshake.run(era, speaks_modern)
        # Deaths count against the probe only now that the server has come up without it.
        for _ in range(
            self._deaths_on_probe if not (self._probe_next or description.modern) else 0
        ):
            process.handle(Evidence.FAILED_ON_DISCOVER)
        process.handle(Connected(link, description))
        for message in list(handshake.early):
            link.receive(message)
        lists: dict[Kind, Listing] = {}
        for kind in KINDS:
            if (listing := await self._read(link, description, kind)) is not None:
                lists[kind] = listing
        for kind in list(self._outdated):
            if (listing := await self._read(link, description, kind)) is not None:
                lists[kind] = listing
        return evolve(description, lists=lists)

    async def _read(self, link: Link, description: ServerDescription, kind: Kind) -> Listing | None:
        for _ in range(3):  # The list may change while it is being read.
            self._outdated.discard(kind)
            most = self._settings.limits.message_bytes
            listing = await discovery.read_list(link, description, kind, most)
            if kind not in self._outdated:
                break
        return listing

    async def _keep_lists(self, link: Link, description: ServerDescription) -> None:
        repeats = 0
        while True:
            while not self._outdated:
                self._list_changed, repeats = trio.Event(), 0
                await self._list_changed.wait()
            for kind in [kind for kind in KINDS if kind in self._outdated]:
                try:
                    listing = await self._read(link, description, kind)
                except StartError as error:
                    self._log.note(str(error))
                    listing = None
                self._process.handle(Relisted(kind, listing))
            if self._outdated:  # Some servers announce a change whenever they are listed.
                repeats += 1
                await trio.sleep(min(0.01 * 2 ** min(repeats, 16), 30))

    async def _until_hung(self, link: Link) -> None:
        """Returns when an idle server that has answered probes before answers no more."""
        if self._first_ping is None:
            await trio.sleep_forever()
        await self._first_ping.wait()
        rarely = 8 if self._slot.spec.remote else 1  # Probes count against someone's rate limit.
        while True:
            received = link.received
            await trio.sleep(self._settings.limits.probe_seconds * rarely)
            if link.received != received or self._process.busy:
                continue
            probe = _probe(link)
            # Several short waits, so that one jump of the clock cannot use them all up.
            for _ in range(_PROBE_WAITS):
                with trio.move_on_after(self._settings.limits.probe_seconds / _PROBE_WAITS):
                    await probe.wait()
                if link.received != received or self._process.busy:
                    link.forget(probe.id)
                    break
            else:
                return


def _probe(link: Link) -> Reply:
    return Reply(link, "server/discover" if link.modern else "ping", {})
