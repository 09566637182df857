"""A server's whole tree ends with it, and nothing else does."""

import contextlib
import errno
import os
import resource
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from quasard.host import memory, system
from quasard.host.commands import SpawnError
from quasard.host.posix import janitor, processes
from tests.host.tools import alive, child_of, eventually, read_lines, script
from tests.support.harness import until

# Every process in it ignores TERM and the end of input, and prints its pid once it is in place.
STUBBORN = """
trap "" TERM HUP
report='echo $$; exec sleep 600'
sh -c "sh -c '$report'; :" &          # under a wrapper, as with npx
(setsid sh -c "$report" &)            # outside the session, and without a parent
(env -i /bin/sh -c "$report" &)       # without the tree id, and without a parent
setsid env -i /bin/sh -c "$report" &  # outside the session, and without the tree id
eval "$report"
"""
MEMBERS = 5

DAEMON = """
import os, sys, trio
from quasard.host import paths, system
async def main():
    async with system.running(paths.Places(sys.argv[1])) as spawner:
        child = await spawner.spawn("sh", ["-c", sys.argv[2]], os.environ, "/")
        await child.channel.pump(lambda data: os.write(1, data))
        await child.stop()
trio.run(main)
"""


@pytest.fixture
def watch():
    """Turns pids into processes, and kills those that a failing test leaves."""
    watched = []

    def watch(pids):
        found = [psutil.Process(int(pid)) for pid in pids]
        watched.extend(found)
        return found

    yield watch
    for process in watched:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def daemon(places, watch):
    """A process that runs the stubborn tree as a daemon would: it, and that tree."""
    command = [sys.executable, "-c", DAEMON, places.config, STUBBORN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        yield process, watch(process.stdout.readline() for _ in range(MEMBERS))
        process.kill()


def janitor_of(pid):
    for child in psutil.Process(pid).children():
        with contextlib.suppress(psutil.Error):
            if child.cmdline()[-1:] == ["janitor"]:
                return child
    return None


def kill_with_its_janitor(process):
    process.send_signal(signal.SIGSTOP)
    janitor_of(process.pid).kill()
    process.kill()
    process.wait()


async def test_stop_ends_a_stubborn_tree_and_spares_its_neighbour(spawner, watch):
    async with child_of(spawner, "cat") as neighbour:
        async with child_of(spawner, "sh", "-c", STUBBORN) as child:
            tree = watch(await read_lines(child.channel, MEMBERS))
        assert not any(map(alive, tree))
        assert await child.wait() == -signal.SIGKILL
        neighbour.channel.write(b"still here\n")
        assert await read_lines(neighbour.channel, 1) == ["still here"]


@pytest.mark.skipif(not shutil.which("npx"), reason="needs Node")
async def test_killing_npx_does_not_leave_its_node(spawner, tmp_path, watch):
    server = "process.on('SIGTERM', () => {}); setInterval(() => {}, 1e6); console.log('up')"
    script(tmp_path / "node_modules/.bin/server", f"#!/usr/bin/env node\n{server}")
    async with child_of(spawner, "npx", "--offline", "server", cwd=str(tmp_path)) as child:
        assert await read_lines(child.channel, 1) == ["up"]
        tree = watch(each.pid for each in psutil.Process(child.pid).children(recursive=True))
        os.kill(child.pid, signal.SIGKILL)
        await child.wait()
        assert any(map(alive, tree))
    assert not any(map(alive, tree))


async def test_a_tree_is_ended_despite_a_shortage_of_descriptors(spawner, watch, monkeypatch):
    def run_out():
        monkeypatch.setattr(processes, "_pids", pids)
        raise OSError(errno.EMFILE, "Too many open files")

    pids = processes._pids
    async with child_of(spawner, "sh", "-c", "sleep 600 & echo $!") as child:
        [left] = watch(await read_lines(child.channel, 1))
        await child.wait()
        monkeypatch.setattr(processes, "_pids", run_out)
    assert not alive(left)


async def test_the_end_of_input_comes_first(spawner, monkeypatch):
    monkeypatch.setattr("quasard.host.posix.children.INPUT_SECONDS", 600)
    async with child_of(spawner, "sh", "-c", "cat; echo saved; echo noted >&2") as child:
        await child.stop()
        assert await child.wait() == 0
        assert await read_lines(child.channel, 1) == ["saved"]
        assert await child.stderr.receive_some() == b"noted\n"


async def test_term_comes_second_and_reaches_a_stopped_process(spawner, monkeypatch):
    monkeypatch.setattr("quasard.host.posix.children.INPUT_SECONDS", 0)
    monkeypatch.setattr("quasard.host.posix.children.SIGNAL_SECONDS", 600)
    async with child_of(spawner, "sh", "-c", "trap 'exit 7' TERM; kill -STOP $$") as child:
        await eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
    assert await child.wait() == 7


async def test_a_dead_servers_tree_gets_no_grace(spawner, watch, monkeypatch):
    """Its exit is seen although its children hold stdout open, and no restart waits for them."""
    monkeypatch.setattr("quasard.host.posix.children.INPUT_SECONDS", 600)
    monkeypatch.setattr("quasard.host.posix.children.SIGNAL_SECONDS", 600)
    forks = "trap '' TERM; sleep 600 & echo $!; setsid sleep 600 & echo $!; read line; exit 3"
    async with child_of(spawner, "sh", "-c", forks) as child:
        tree = watch(await read_lines(child.channel, 2))
        child.channel.write(b"\n")
        assert await child.wait() == 3
        assert all(map(alive, tree))
    assert not any(map(alive, tree))


async def test_stop_cannot_be_cancelled(spawner):
    async with child_of(spawner, "cat") as child:
        with trio.CancelScope() as scope:
            scope.cancel()
            await child.stop()
        assert not psutil.pid_exists(child.pid)


async def test_exactly_the_unread_input_comes_back(spawner):
    rest = b"two\n" + b"x" * 1_000_000
    async with child_of(spawner, "sh", "-c", "read line") as child:
        child.channel.write(b"one\n" + rest)
        await child.wait()
        child.channel.write(b"late\n")
        assert await child.stop() == rest + b"late\n"
        assert await child.stop() == b""


async def test_many_trees_share_their_looks_at_the_process_table(spawner, monkeypatch):
    looks = []
    table = processes.Table
    monkeypatch.setattr(processes, "Table", lambda **given: looks.append(1) or table(**given))
    async with contextlib.AsyncExitStack() as stack:
        children = [await stack.enter_async_context(child_of(spawner, "true")) for _ in range(60)]
        for child in children:
            await child.wait()
        async with trio.open_nursery() as nursery:
            for child in children:
                nursery.start_soon(child.stop)
    assert len(looks) < 20


async def test_no_descriptor_or_record_is_left(spawner, places):
    before = psutil.Process().num_fds()
    async with child_of(spawner, "cat"):
        pass
    with pytest.raises(SpawnError, match="null byte"):
        await spawner.spawn("cat", ["\0"], os.environ, "/")
    assert psutil.Process().num_fds() <= before
    assert not any(files for _, _, files in os.walk(places.state))


async def test_memory_counts_the_whole_tree(spawner):
    hog = "import sys; held = b'x' * 50_000_000; print(flush=True); sys.stdin.read()"
    async with (
        child_of(spawner, "sh", "-c", '"$@"; :', "sh", sys.executable, "-c", hog) as big,
        child_of(spawner, "cat") as small,
    ):
        await read_lines(big.channel, 1)
        sizes = memory.tree_rss([big.pid, small.pid])
    assert sizes[small.pid] < 50_000_000 < sizes[big.pid]
    assert memory.tree_rss([big.pid]) == {big.pid: 0}


async def test_leaving_ends_a_child_that_nobody_stopped(places, watch):
    async with system.running(places) as spawner:
        child = await spawner.spawn("sh", ["-c", STUBBORN], os.environ, "/")
        tree = watch(await read_lines(child.channel, MEMBERS))
        child.channel.close()
    assert not any(map(alive, tree))
    assert janitor_of(os.getpid()) is None
    await child.stop()
    await child.stderr.aclose()


def test_children_inherit_neither_a_raised_limit_nor_ignored_signals(places, watch):
    starter = ["sh", "-c", 'trap "" HUP QUIT TERM; ulimit -Sn 300; exec "$@"', "sh"]
    command = [*starter, sys.executable, "-c", DAEMON, places.config, "echo $$; exec sleep 600"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
        [server] = watch([daemon.stdout.readline()])
        assert resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)[0] > 300
        assert resource.prlimit(server.pid, resource.RLIMIT_NOFILE)[0] == 300
        with open(f"/proc/{server.pid}/status") as status:
            ignored = int(dict(line.split(":", 1) for line in status)["SigIgn"], 16)
        assert ignored & 0x7FFF == 0  # Signals 1 to 15.
        server.kill()


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_nothing_outlives_a_killed_daemon(daemon, places, kill):
    process, tree = daemon
    tree.append(janitor_of(process.pid))
    kill(process.pid, signal.SIGKILL)
    until(lambda: not any(map(alive, tree)))
    assert os.listdir(f"{places.state}/trees") == []


def test_a_killed_janitor_is_replaced(daemon):
    process, tree = daemon
    first = janitor_of(process.pid)
    first.kill()
    tree.append(until(lambda: (now := janitor_of(process.pid)) != first and now))
    assert all(map(alive, tree))
    process.kill()
    until(lambda: not any(map(alive, tree)))


async def test_the_next_daemon_sweeps_when_the_janitor_died_too(daemon, places):
    process, tree = daemon
    kill_with_its_janitor(process)
    assert all(map(alive, tree))
    async with system.running(places):
        assert not any(map(alive, tree))


@pytest.mark.parametrize("just_died", [True, False])
async def test_a_stranger_with_a_recorded_pid_is_spared(places, watch, just_died):
    stranger = await trio.lowlevel.open_process(["sleep", "600"], start_new_session=True)
    [seen] = watch([stranger.pid])
    started = processes.read_process(stranger.pid).started

    registry = janitor.TreeRegistry.create(places.state)
    registry.add(stranger.pid, started - 1)
    await janitor.sweep(registry, just_died=just_died)
    assert alive(seen)

    registry = janitor.TreeRegistry.create(places.state)
    registry.add(stranger.pid, started)
    await janitor.sweep(registry, just_died=just_died)
    assert await stranger.wait() == -signal.SIGTERM


async def test_an_old_record_proves_nothing_about_a_session_without_its_leader(places, watch):
    leaves = ["sh", "-c", "sleep 600 >/dev/null & echo $$ $!"]
    done = await trio.run_process(leaves, capture_stdout=True, start_new_session=True)
    leader, member = done.stdout.split()
    [stranger] = watch([member])
    registry = janitor.TreeRegistry.create(places.state)
    registry.add(int(leader), 1)
    await janitor.sweep(registry, just_died=False)
    assert alive(stranger)
