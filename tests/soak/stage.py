"""The servers, the daemon, and all that is done to them."""

import contextlib
import itertools
import json
import math
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import trio

from quasard.client import launch
from quasard.client.blocking import Disconnected, NoDaemon, RpcError
from tests.soak import findings
from tests.soak.links import TOKEN
from tests.support.harness import alive, until
from tests.upstream.remote.mock_remote import MockRemote

LOCAL = {
    "spared-legacy": (["legacy"], {}),
    "spared-modern": (["modern"], {}),
    "shared": (["legacy"], {"scope": "shared"}),
    "dual": (["dual"], {}),
    "project": (["modern"], {"scope": "project"}),
    "lazy": (["legacy"], {"lazy": True, "idleSeconds": 0.2}),
    "stubborn": (["legacy", "stubborn"], {}),
}
REMOTE = {"remote-legacy": "legacy", "remote-modern": "modern", "remote-sse": "sse"}
SERVERS = [*LOCAL, *REMOTE]
SPARED = SERVERS[:2]  # These are only reloaded and restarted, which must lose no call.
EXPOSED = SERVERS[2:]
ASKING = ("shared", "project")
# All of the above only read, or have a scope that shares them. These keep a value, and have none.
KEEPING_LOCAL = {
    "keeping-spared": (["dual", "keeping"], {}),
    "keeping-legacy": (["legacy", "keeping"], {}),
    "keeping-modern": (["modern", "keeping"], {}),
}
KEEPING = [*KEEPING_LOCAL, "keeping-remote"]
SPARED_KEEPING = KEEPING[0]
SETTINGS = {
    "backoff": {"firstSeconds": 0.05, "maxSeconds": 0.5},
    "limits": {"queueBytes": 2**20, "drainSeconds": 10},
    "http": {"port": 0, "token": TOKEN},
}


class Remote(MockRemote):
    def __init__(self, kind, tools=("echo",)):
        super().__init__(kind)
        self.tools = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]

    def handle_error(self, request, address):
        # A call that is cancelled, or a daemon that is killed, may leave a request without a body.
        if not isinstance(sys.exception(), json.JSONDecodeError):
            super().handle_error(request, address)


class KeepingRemote(Remote):
    """Has a value for each session."""

    def __init__(self):
        super().__init__("legacy", ("echo", "get_value", "set_value"))
        self.values = {}

    def _outcome(self, request):
        if request.rpc == "tools/call":
            session = request.headers["mcp-session-id"]
            request.arguments["found"] = self.values.get(session)
            if request.params["name"] == "set_value":
                self.values[session] = request.arguments["token"]
        return super()._outcome(request)


class Stage:
    def __init__(self, workspace, script, patience):
        self.workspace, self.patience = workspace, patience
        self.quasard = [sys.executable, "-P", Path(__file__).with_name(script)]
        self.findings = findings.Findings()
        self.record = workspace.folder / "ran"
        self.record.touch()
        self.folders = [str(workspace.folder), str(workspace.config.parent)]
        self.remotes = {name: Remote(kind) for name, kind in REMOTE.items()}
        self.remotes[KEEPING[-1]] = KeepingRemote()
        self.entries = {name: {"url": remote.url} for name, remote in self.remotes.items()}
        for name, (arguments, fields) in (LOCAL | KEEPING_LOCAL).items():
            script = ["-S", str(Path(__file__).with_name("server.py")), str(self.record)]
            self.entries[name] = {"command": sys.executable, "args": script + arguments, **fields}
        self.edits = map(str, itertools.count())
        self.daemon = self.url = None
        self.last_outage = -math.inf  # When there last was no daemon: infinite while there is none.
        self.orders = {}  # Those being carried out, each with the servers that it makes forget.
        self.last_order = dict.fromkeys(KEEPING, -math.inf)
        self.file_is_whole = trio.Lock()  # Held to break the file, and to rely on it.
        self.seen_shared = set()

    @contextlib.contextmanager
    def asking_to_forget(self, names):
        """The order must have taken effect by the end of the block."""
        self.orders[order := object()] = names
        yield
        del self.orders[order]
        self.last_order |= dict.fromkeys(names, trio.current_time())

    def was_asked_to_forget(self, name, since):
        return self.last_order[name] >= since or any(name in each for each in self.orders.values())

    def save(self, **instead):
        self.workspace.write(self.entries | instead, **SETTINGS)

    async def control(self, method, **params):
        """None if there is no daemon to ask."""
        with contextlib.suppress(NoDaemon, Disconnected, RpcError):
            return await trio.to_thread.run_sync(partial(self.workspace.control, method, **params))
        return None

    async def start(self):
        self.save()
        command = [*self.quasard, "--config", self.workspace.config, "--background"]
        self.workspace.daemon = await trio.to_thread.run_sync(subprocess.Popen, command)
        await self.find_daemon()

    async def stop(self):
        await trio.to_thread.run_sync(launch.stop, self.workspace.places)
        await trio.to_thread.run_sync(self.workspace.daemon.wait)

    async def find_daemon(self):
        with trio.fail_after(60):
            while True:
                status = await self.control("status", memory=False)
                if status and status["http"] and status["http"]["url"]:
                    break
                await trio.sleep(0.02)
        self.daemon, self.url = psutil.Process(status["pid"]), status["http"]["url"]
        self.last_outage = trio.current_time()

    async def gauge(self):
        self.daemon.send_signal(signal.SIGUSR1)
        path = Path.home() / "gauge"
        await trio.to_thread.run_sync(until, path.exists)
        found = json.loads(path.read_text())
        path.unlink()
        return found

    async def see_gone(self, find):
        """Waits until `find` gives no process. Those that stay are counted, and then ended."""
        with trio.move_on_after(self.patience):
            while any(alive(process.pid) for process in find()):  # noqa: ASYNC110
                await trio.sleep(0.05)
        for process in find():
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.is_running() and alive(process.pid):
                    self.findings.breach(findings.LEFT, process.cmdline())
                    process.kill()

    def runs(self):
        remote = (call["token"] for each in self.remotes.values() for call in each.ran)
        return [*self.record.read_text().split(), *remote]

    async def make_trouble(self, faults, dice, pause, end):
        """Each fault in a shuffled turn, so that a short run has them all."""
        while True:
            for fault in dice.sample(faults, len(faults)):
                wake = trio.current_time() + dice.uniform(0, 2 * pause)
                if wake > end:
                    return
                await trio.sleep_until(wake)
                self.findings.faults[fault.__name__.replace("_", " ")] += 1
                await fault(self, dice)

    async def look(self):
        """The servers' rows in `status`."""
        rows = (await self.control("status", memory=False) or {"servers": []})["servers"]
        self.seen_shared |= {row["name"] for row in rows if row["scope"] in ("shared", "project")}
        return rows

    async def some_process(self, dice, names=EXPOSED):
        pids = [pid for row in await self.look() if row["name"] in names for pid in row["pids"]]
        if not pids:
            raise psutil.NoSuchProcess(0)
        return psutil.Process(dice.choice(pids))


async def a_server_is_killed(stage, dice):
    with contextlib.suppress(psutil.NoSuchProcess):
        (await stage.some_process(dice)).kill()


async def a_server_freezes(stage, dice):
    with contextlib.suppress(psutil.NoSuchProcess):
        process = await stage.some_process(dice)
        process.suspend()
        await trio.sleep(dice.uniform(0, 1))
        dice.choice([process.resume, process.kill])()


async def a_server_is_stopped_and_started(stage, dice):
    names = [dice.choice(EXPOSED)]
    await stage.control("stop", names=names)
    await trio.sleep(dice.uniform(0, 0.3))
    await stage.control("start", names=names)


async def servers_are_restarted(stage, dice):
    await stage.control("restart", names=dice.sample(SERVERS, 2))


async def entries_are_changed(stage, dice):
    for name in dice.sample(SERVERS, 2):
        stage.entries[name]["headers" if name in REMOTE else "env"] = {"Edit": next(stage.edits)}
    stage.save()


async def an_entry_is_disabled_or_spoiled(stage, dice):
    name = dice.choice(EXPOSED)
    stage.save(**{name: stage.entries[name] | dice.choice([{"disabled": True}, {"scope": "no"}])})
    await trio.sleep(dice.uniform(0.1, 0.5))
    stage.save()


async def the_file_is_broken(stage, dice):
    async with stage.file_is_whole:
        text = stage.workspace.config.read_text()
        stage.workspace.config.write_text(text[: dice.randrange(len(text))])
        await trio.sleep(dice.uniform(0.1, 0.5))
        stage.save()


async def a_remote_server_fails(stage, dice):
    remote = stage.remotes[dice.choice(list(REMOTE))]

    def run_and_hang_up(request):
        if request.rpc == "tools/call":
            remote.ran.append(request.arguments)
        request.drop()

    remote.hook = dice.choice([run_and_hang_up, lambda request: request.reply(503)])
    await trio.sleep(dice.uniform(0, 0.5))
    if dice.random() < 0.5:  # As if it had restarted.
        remote.push(None)
        remote.sessions.clear()
    remote.seen.clear()
    remote.hook = lambda _: None


async def a_private_process_is_killed(stage, dice):
    with contextlib.suppress(psutil.NoSuchProcess):
        (await stage.some_process(dice, KEEPING[1:])).kill()


async def a_private_server_is_restarted(stage, dice):
    with stage.asking_to_forget(names := [dice.choice(KEEPING)]):
        await stage.control("restart", names=names)


async def a_private_entry_is_changed(stage, dice):
    name = dice.choice(KEEPING)
    async with stage.file_is_whole:
        with stage.asking_to_forget([name]):
            field = "headers" if name in stage.remotes else "env"
            stage.entries[name][field] = {"Edit": next(stage.edits)}
            stage.save()
            with trio.fail_after(60):
                while await stage.control("reload", keep_env=True) is None:  # noqa: ASYNC110
                    await trio.sleep(0.02)


async def _end_daemon(stage, end):
    """The bridges start the next one."""
    tree = [stage.daemon, *stage.daemon.children(recursive=True)]
    stage.last_outage, stage.url = math.inf, None
    end()
    await stage.see_gone(lambda: tree)
    await stage.find_daemon()


async def the_daemon_is_killed(stage, _):
    await _end_daemon(stage, stage.daemon.kill)


async def the_daemon_is_terminated(stage, _):
    with stage.asking_to_forget(KEEPING):
        await _end_daemon(stage, stage.daemon.terminate)


SERVER_FAULTS = [
    *(a_server_is_killed, a_server_is_killed, a_server_freezes, a_remote_server_fails),
    *(a_server_is_stopped_and_started, servers_are_restarted),
]
FILE_FAULTS = [entries_are_changed, an_entry_is_disabled_or_spoiled, the_file_is_broken]
KEEPING_FAULTS = [
    *[a_private_process_is_killed] * 6,
    *(a_private_server_is_restarted, a_private_entry_is_changed),
]
DAEMON_FAULTS = [the_daemon_is_killed, the_daemon_is_terminated]
