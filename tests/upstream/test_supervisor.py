"""Backoff and hang detection, in virtual time."""

import itertools
import json
from types import SimpleNamespace

import pytest
import trio

from quasard.config.spec import Backoff, ServerSpec
from quasard.routing.processes.facts import Facts
from quasard.routing.processes.reports import Ended
from quasard.routing.processes.slot import Key
from quasard.upstream import backoff
from quasard.upstream.logfile import RotatedFile, ServerLog, StderrTail
from quasard.upstream.ports import Settings
from quasard.upstream.supervisor import ProcessSupervisor
from quasard.wire.codec import members
from quasard.wire.link import Exit, Link


class Scene:
    """The supervisor's `Process` and its server, in one."""

    pid = executable = None
    stderr_tail = StderrTail()
    backlog = 0

    def __init__(self, tmp_path):
        spec = ServerSpec("a", None, "", protocol="legacy")
        self.slot = SimpleNamespace(spec=spec, facts=Facts(), key=Key())
        self.busy = False
        self.lives = 0  # How long each process lasts.
        self.ping = {"result": {}}  # None is silence.
        self.starts, self.endings = [], []
        log = ServerLog("a", RotatedFile(str(tmp_path / "log"), lambda: 10_000))
        self.supervisor = ProcessSupervisor(self, self.dial, Settings(), log)
        self._delays, self._due = trio.open_memory_channel(1)

    async def run(self):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.supervisor.run)
            async for delay in self._due:
                await trio.sleep(delay)
                self.supervisor.retry(reset_backoff=False)

    async def dial(self, nursery):
        self.starts.append(trio.current_time())
        self.link = Link(self.hear)
        return self

    def hear(self, message):
        reply = self.ping if message["method"] == "ping" else {"result": {"tools": []}}
        if "id" in message and reply is not None:
            self.link.receive(members(json.dumps({"id": message["id"], **reply}).encode()))

    async def wait(self):
        await trio.sleep(self.lives + 0.001)
        return Exit("crashed", by_itself=False)

    async def close(self, *, spare_detached):
        return frozenset()

    def handle(self, report):
        if isinstance(report, Ended) and report.delay is not None:
            self.endings.append(report.exit.reason)
            self._delays.send_nowait(report.delay)

    @property
    def waits(self):
        return [after - before - self.lives for before, after in itertools.pairwise(self.starts)]


@pytest.fixture
async def scene(tmp_path, nursery):
    made = Scene(tmp_path)
    nursery.start_soon(made.run)
    return made


async def test_the_wait_doubles_from_a_quarter_second_to_a_minute_for_ever(scene, autojump_clock):
    await trio.sleep(3600)
    assert len(scene.waits) > 60
    for number, wait in enumerate(scene.waits):
        full = min(60, 0.25 * 2**number)
        assert 0.8 * full <= wait <= full + 0.01


def test_the_wait_has_jitter_and_never_overflows():
    assert backoff.delay(Backoff(), 100_000, 0) == 60 > backoff.delay(Backoff(), 100_000, 0.5)


async def test_a_healthy_run_is_followed_at_once_and_resets_the_count(scene, autojump_clock):
    await trio.sleep(300)
    scene.lives = 11
    await trio.sleep(120)
    assert scene.waits[-1] < 0.01
    scene.lives, scene.starts = 0, []
    await trio.sleep(12)
    assert scene.waits[0] < 0.26


async def test_stop_cancels_a_pending_restart_and_a_forced_retry_skips_the_wait(
    scene, autojump_clock
):
    await trio.sleep(300)
    starts = len(scene.starts)
    scene.supervisor.retry(reset_backoff=True)
    await trio.sleep(0.01)
    assert len(scene.starts) == starts + 1
    scene.supervisor.stop(spare_detached=False)
    await trio.sleep(3600)
    assert len(scene.starts) == starts + 1


@pytest.fixture
async def lasting(tmp_path):
    made = Scene(tmp_path)
    made.lives = 1e9
    return made


@pytest.mark.parametrize("ping", [{"result": {}}, {"error": {"code": -32601}}, None])
async def test_any_reply_is_life_and_one_that_never_replied_is_left_alone(
    lasting, nursery, ping, autojump_clock
):
    lasting.ping = ping
    nursery.start_soon(lasting.run)
    await trio.sleep(600)
    assert (len(lasting.starts), lasting.endings) == (1, [])


async def test_silence_ends_a_server_only_while_nobody_waits_for_it(
    lasting, nursery, autojump_clock
):
    nursery.start_soon(lasting.run)
    await trio.sleep(1)
    lasting.ping, lasting.busy = None, True
    await trio.sleep(86400)
    assert lasting.endings == []
    lasting.busy = False
    await trio.sleep(31)
    assert lasting.endings == ["stopped answering"]


async def test_a_jump_of_the_clock_during_a_probe_kills_nothing(lasting, nursery, autojump_clock):
    nursery.start_soon(lasting.run)
    await trio.sleep(1)
    lasting.ping = None
    await trio.sleep(15)
    (probe,) = lasting.link.pending
    autojump_clock.jump(8 * 3600)
    await trio.sleep(1)
    lasting.ping = {"result": {}}
    lasting.hear({"id": probe, "method": "ping"})
    await trio.sleep(600)
    assert lasting.endings == []
