"""Detached jobs outlive a server that exits cleanly, and nothing else does."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import trio

from quasard.host import system
from quasard.host.jobs import short_command
from quasard.host.posix import processes, traits
from quasard.upstream import stdio
from quasard.upstream.logfile import RotatedFile, ServerLog
from quasard.wire.tap import Tap
from tests.host.test_children import janitor_of, kill_with_its_janitor
from tests.host.tools import alive, eventually, read_lines, script
from tests.support.harness import until

needs_node = pytest.mark.skipif(not shutil.which("npx"), reason="needs Node")

# Runs each line of its input. WORK prints its pid once it is in place.
SERVER = """
export WORK='echo $$; exec sleep 600'
echo $$
while read -r line; do eval "$line"; done
"""
HELPER = 'sh -c "$WORK" &'
NOHUP = 'nohup sh -c "$WORK" &'
SETSID = 'setsid sh -c "$WORK" &'
BARE_JOBS = ['setsid env -i /bin/sh -c "$WORK" &', '(nohup env -i /bin/sh -c "$WORK" &)']

DAEMON = """
import os, sys, trio
from quasard.host import paths, system
from tests.host.tools import read_lines
async def main():
    async with system.running(paths.Places(sys.argv[1])) as spawner:
        child = await spawner.spawn("sh", ["-c", sys.argv[2]], os.environ, "/")
        await read_lines(child.channel, 1)
        child.note_answer()
        pids = []
        for line in sys.argv[3:]:
            child.channel.write(line.encode() + b"\\n")
            pids += await read_lines(child.channel, 1)
        await child.stop(spare_detached=True)
        print(*pids, flush=True)
        await trio.sleep_forever()
trio.run(main)
"""


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """A busy machine must not turn a clean exit into TERM."""
    monkeypatch.setattr("quasard.host.posix.children.INPUT_SECONDS", 30)
    monkeypatch.setattr("quasard.host.posix.children._INPUT_SECONDS_WITH_JOBS", 30)


@pytest.fixture
def watch():
    """Turns a pid into a process, and kills it if a failing test leaves it."""
    watched = []
    yield lambda pid: watched.append(psutil.Process(int(pid))) or watched[-1]
    for process in watched:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def serving(spawner, watch):
    @contextlib.asynccontextmanager
    async def serving(*launcher, name="shell", text=SERVER, command=None, cwd="/"):
        """A server that has answered. Its agent leaves at the end of the block."""

        async def start(line):
            child.channel.write(line.encode() + b"\n")
            return watch(*await read_lines(child.channel, 1))

        program, *args = command or [*launcher, "sh", "-c", text]
        child = await spawner.spawn(program, args, os.environ, cwd, name=name)
        try:
            server = watch(*await read_lines(child.channel, 1))
            child.note_answer()
            await next_tick()
            yield SimpleNamespace(child=child, process=server, start=start)
        finally:
            await child.stop(spare_detached=True)
            child.channel.close()
            await trio.aclose_forcefully(child.stderr)

    return serving


async def next_tick():
    """Start times are coarse, and a process that ties with the first answer counts as earlier."""
    answered = traits.now()
    await eventually(lambda: int(traits.now()) > answered)


async def listed(spawner, name="shell"):
    return [job.pid for job in await spawner.jobs.list(name)]


def records(places):
    return [name for _, _, names in os.walk(f"{places.state}/trees") for name in names]


@pytest.mark.parametrize("line", [NOHUP, SETSID, f"({NOHUP})", f"({SETSID})", *BARE_JOBS])
async def test_a_job_lives_on_until_it_is_ended(spawner, serving, line):
    async with serving() as server:
        job = await server.start(line)
        helpers = [await server.start(HELPER), await server.start(f"({HELPER})")]
    assert not any(map(alive, helpers))
    await eventually(lambda: job.name() == "sleep")
    assert await spawner.jobs.list("shell") == [(job.pid, "sleep 600")]
    await spawner.jobs.end("shell")
    assert not alive(job)
    assert await listed(spawner) == []


async def test_jobs_are_kept_by_the_name_of_their_server(spawner, serving):
    jobs = []
    for name in ["one", "other", "one"]:
        async with serving(name=name) as server:
            jobs.append(await server.start(NOHUP))
    assert await listed(spawner, "one") == [jobs[0].pid, jobs[2].pid]
    with trio.CancelScope() as scope:
        scope.cancel()
        await spawner.jobs.end("one")
    assert list(map(alive, jobs)) == [False, True, False]


async def test_descendants_belong_to_their_job_even_if_they_ignore_term(
    spawner, serving, monkeypatch
):
    monkeypatch.setattr("quasard.host.posix.jobs.SIGNAL_SECONDS", 0.01)
    async with serving() as server:
        below = await server.start(
            """nohup sh -c 'trap "" TERM; env --default-signal=HUP sh -c "$WORK"; :' &"""
        )
    job = below.parent()
    assert await listed(spawner) == [job.pid]
    await spawner.jobs.end("shell")
    assert not alive(job)
    assert not alive(below)


async def test_a_job_that_later_forks_and_exits_is_followed(spawner, serving, watch, tmp_path):
    os.mkfifo(go := tmp_path / "go")
    async with serving() as server:
        forks = f"echo $$; read x <{go}; sleep 600 & echo $! >{tmp_path}/pid"
        first = await server.start(f"nohup env -i /bin/sh -c '{forks}' &")
    await trio.Path(go).write_text("\n")
    await eventually(lambda: not alive(first))
    second = watch((tmp_path / "pid").read_text())
    assert await listed(spawner) == [second.pid]
    await spawner.jobs.end("shell")
    assert not alive(second)


async def test_nothing_is_spared_unless_that_is_asked(serving):
    async with serving() as server:
        job = await server.start(SETSID)
        await server.child.stop()
    assert not alive(job)


@pytest.mark.parametrize("last", ["exit 1", "kill -KILL $$"])
async def test_nothing_is_spared_after_an_unclean_exit(serving, last):
    async with serving(text=SERVER + last) as server:
        job = await server.start(SETSID)
    assert not alive(job)


async def test_nothing_is_spared_after_an_exit_that_nobody_asked_for(serving):
    async with serving() as server:
        job = await server.start(SETSID)
        server.child.channel.write(b"exit 0\n")
        assert await server.child.wait() == 0
    assert not alive(job)


async def test_nothing_is_spared_after_term(serving, monkeypatch):
    monkeypatch.setattr("quasard.host.posix.children._INPUT_SECONDS_WITH_JOBS", 0)
    async with serving(text=f"trap 'exit 0' TERM; {SERVER} wait") as server:
        job = await server.start(SETSID)
    assert await server.child.wait() == 0
    assert not alive(job)


async def test_a_server_with_jobs_gets_longer_to_exit(serving, monkeypatch):
    monkeypatch.setattr("quasard.host.posix.children.INPUT_SECONDS", 0)
    async with serving(text=SERVER + "sleep 0.1") as server:
        job = await server.start(NOHUP)
    assert alive(job)


async def test_an_end_during_the_stop_does_not_miss_its_jobs(spawner, serving, tmp_path):
    os.mkfifo(go := tmp_path / "go")
    async with serving(text=f"{SERVER} echo leaving; read x <{go}") as server:
        job = await server.start(NOHUP)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(lambda: server.child.stop(spare_detached=True))
            assert await read_lines(server.child.channel, 1) == ["leaving"]
            nursery.start_soon(trio.Path(go).write_text, "\n")
            await spawner.jobs.end("shell")
            assert not alive(job)


@pytest.mark.parametrize(
    ("launcher", "line"),
    [
        (["sh", "-c", '"$@"; :', "sh"], NOHUP),
        (["setsid", "--wait"], NOHUP),
        (["setsid", "--wait"], SETSID),
        (["nohup"], SETSID),
        (["sh", "-c", 'nohup "$@"; :', "sh"], SETSID),
    ],
)
async def test_what_a_helper_inherits_from_a_launcher_makes_it_no_job(serving, launcher, line):
    async with serving(*launcher) as server:
        helper, job = await server.start(HELPER), await server.start(line)
    assert not alive(helper)
    assert alive(job)


@pytest.mark.parametrize("detach", ["setsid", "nohup"])
@pytest.mark.parametrize("streams", ["<&3", "</dev/null"])
async def test_a_server_that_outlasts_its_launcher_is_no_job(serving, detach, streams):
    launcher = f"exec 3<&0; {detach} sh -c 'echo $$; exec sleep 600' {streams} & cat >/dev/null"
    async with serving(text=launcher) as server:
        pass
    assert await server.child.wait() == 0
    assert not alive(server.process)


async def test_a_server_behind_a_relay_is_no_job(serving):
    relay = "(: | setsid sh -c 'echo $$; exec sleep 600' | cat) & cat >/dev/null"
    async with serving(text=relay) as server:
        pass
    assert not alive(server.process)


async def test_a_job_may_start_before_the_first_answer(serving):
    async with serving(text="nohup sh -c 'echo $$; exec sleep 600' & cat") as early:
        pass
    assert alive(early.process)


@needs_node
async def test_node_behind_npx_leaves_its_detached_child(spawner, serving, tmp_path):
    server = """#!/usr/bin/env node
    require('readline').createInterface({input: process.stdin}).on('line', line => {
        const options = {detached: line == 'job', stdio: 'inherit'};
        const work = ['sh', '-c', 'echo $$; exec sleep 600'];
        require('child_process').spawn(line == 'nohup' ? line : 'env', work, options).unref();
    });
    console.log(String(process.pid));"""
    script(tmp_path / "node_modules/.bin/server", server)
    async with serving(command=["npx", "--offline", "server"], cwd=str(tmp_path)) as server:
        helper, *jobs = [await server.start(kind) for kind in ("helper", "job", "nohup")]
    assert not alive(helper)
    assert sorted(await listed(spawner)) == sorted(job.pid for job in jobs)


@pytest.mark.parametrize(
    "program",
    [
        pytest.param(
            "node -e 'console.log(String(process.pid)); setInterval(() => {}, 1e6)'",
            marks=needs_node,
        ),
        f"{sys.executable} -c 'import os, signal; signal.signal(1, print);"
        " print(os.getpid(), flush=True); signal.pause()'",
    ],
    ids=["node", "handler"],
)
async def test_a_program_that_undoes_nohup_is_still_a_job(serving, program):
    async with serving() as server:
        job = await server.start(f"(nohup {program} &)")
        helper = await server.start(f"{program} &")
        assert traits.on_hangup(job.pid) != "ignore"
    assert alive(job)
    assert not alive(helper)


async def test_a_job_that_holds_the_pipes_neither_delays_the_close_nor_dies(
    spawner, nursery, watch, tmp_path, monkeypatch
):
    monkeypatch.setattr(stdio, "_LAST_OUTPUT_SECONDS", 600)
    os.mkfifo(go := tmp_path / "go")
    flood = "head -c 300000 /dev/zero"
    work = f"echo $$ >pid; read x <go; cat && {flood} && {flood} >&2 && exec sleep 600"
    answer = json.dumps({"jsonrpc": "2.0", "method": "notifications/hello"})
    text = (
        f"echo '{answer}'; until [ -e start ]; do sleep 0.01; done; exec 3<&0;"
        f"setsid sh -c '{work}' <&3 & cat; echo last out; echo last error >&2"
    )
    log = ServerLog("shell", RotatedFile(str(tmp_path / "log"), lambda: 2**20))
    connection = await stdio.spawn(
        nursery,
        SimpleNamespace(command="sh", args=["-c", text], env={}, cwd=str(tmp_path)),
        os.environ,
        spawner=spawner,
        settings=SimpleNamespace(limits=SimpleNamespace(message_bytes=2**20)),
        log=log,
        tap=Tap(),
    )
    try:
        await eventually(lambda: connection.link.received)
        await next_tick()
        (tmp_path / "start").touch()
        (pid := tmp_path / "pid").touch()
        job = watch(await eventually(pid.read_text))
    finally:
        await connection.close(spare_detached=True)
    assert await listed(spawner) == [job.pid]
    await trio.Path(go).write_text("\n")
    await eventually(lambda: job.name() == "sleep")
    logged = (tmp_path / "log").read_text()
    assert "last out" in logged
    assert "last error" in logged


async def test_the_servers_last_output_is_kept_from_the_jobs_reader(serving):
    async with serving(text=SERVER + "echo saved; echo noted >&2") as server:
        await server.start(NOHUP)
        await server.child.stop(spare_detached=True)
        assert await read_lines(server.child.channel, 2) == ["saved"]
        assert [data async for data in server.child.stderr] == [b"noted\n"]


async def test_nothing_is_kept_of_a_job_that_has_exited(spawner, serving, places, monkeypatch):
    monkeypatch.setattr("quasard.host.posix.jobs._LOOK_SECONDS", 0.01)
    before = psutil.Process().num_fds()
    async with serving():
        pass
    async with serving() as server:
        job = await server.start(NOHUP)
    assert records(places)
    job.kill()
    await eventually(lambda: not spawner.jobs._trees)
    assert records(places) == []
    assert psutil.Process().num_fds() <= before


async def test_the_daemons_end_ends_jobs_even_without_its_records(places, watch):
    async with system.running(places) as spawner:
        text = f"{SERVER.splitlines()[1]}; {BARE_JOBS[0]} cat"
        child = await spawner.spawn("sh", ["-c", text], os.environ, "/")
        job = watch(*await read_lines(child.channel, 1))
        await child.stop(spare_detached=True)
        child.channel.close()
        await child.stderr.aclose()
        assert alive(job)
        shutil.rmtree(f"{places.state}/trees")
    assert not alive(job)


@pytest.fixture
def daemon(places, watch, pytestconfig):
    """A daemon that was started under nohup, and the jobs that it spared."""
    command = ["nohup", sys.executable, "-c", DAEMON, places.config, SERVER, SETSID, *BARE_JOBS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=pytestconfig.rootpath) as process:
        try:
            jobs = [watch(pid) for pid in process.stdout.readline().split()]
            assert list(map(alive, jobs)) == [True] * 3
            yield process, jobs
        finally:
            process.kill()


def test_the_janitor_ends_jobs(daemon, places):
    process, jobs = daemon
    jobs.append(janitor_of(process.pid))
    process.kill()
    until(lambda: not any(map(alive, jobs)))
    assert records(places) == []


async def test_the_next_daemon_ends_jobs(daemon, places):
    process, jobs = daemon
    kill_with_its_janitor(process)
    assert all(map(alive, jobs))
    async with system.running(places):
        assert not any(map(alive, jobs))


def test_the_clock_agrees_with_start_times():
    before = int(traits.now())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        assert before <= processes.read_process(child.pid).started <= traits.now()


def test_a_command_is_never_cut_inside_an_argument():
    assert short_command(["curl", "-H", "token " + "s" * 200, "url"]) == "curl -H …"
    assert short_command(["sh", "-c", "one\ntwo"]) == "sh -c …"
