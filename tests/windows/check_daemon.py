"""quasarctl, the daemon and the bridge, from the installed launchers."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from quasard.host import lock
from quasard.host.paths import Places, launcher
from tests.support.agent import PATIENCE, Agent, Refused
from tests.support.harness import mock, until

[QUASARCTL] = launcher("quasarctl")
# What the official SDKs pass on to a server.
THIN = ("APPDATA", "PATH", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE")


class Project:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.config = folder / ".quasar" / "mcp.json"
        self.places = Places(str(self.config))
        self._cleanup = cleanup

    def write(self, **servers):
        self.config.parent.mkdir(exist_ok=True)
        self.config.write_text(json.dumps({"mcpServers": servers}, indent=1), "utf-8-sig")

    def ctl(self, *arguments, status=0):
        done = subprocess.run(
            [QUASARCTL, *arguments],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE * 2,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def status(self):
        return json.loads(self.ctl("status", "--json"))

    def tree(self, name):
        [pid] = next(row["pids"] for row in self.status()["servers"] if row["name"] == name)
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]

    def bridge(self, *server):
        process = subprocess.Popen(
            [QUASARCTL, "--config", self.config, "connect", *server],
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
            env={name: os.environ[name] for name in THIN},
        )
        self._cleanup.callback(lambda: print(process.stderr.read().decode(errors="replace")))
        self._cleanup.callback(process.kill)

        def write(data):
            process.stdin.write(data)
            process.stdin.flush()

        agent = Agent(process.stdout, write, process.stdin.close)
        agent.checked, agent.process = False, process
        return agent.open()


@pytest.fixture
def project(tmp_path, monkeypatch):
    for name in ("USERPROFILE", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "my pröject").mkdir()
    with contextlib.ExitStack() as cleanup:
        project = Project(tmp_path / "my pröject", cleanup)
        yield project
    project.ctl("down")
    log = Path(project.places.daemon_log)
    assert not log.exists() or "hit a bug" not in log.read_text("utf-8")


def all_end(processes):
    return not psutil.wait_procs(processes, PATIENCE)[1]


def test_a_new_users_first_commands(project):
    project.ctl("init")
    project.ctl("check")
    assert "toolbox" in project.ctl("up")
    assert {row["state"] for row in project.status()["servers"]} == {"ready"}
    assert "get_time" in project.ctl("tools")
    assert "42" in project.ctl("call", "calculator", "operation=multiply", "a=6", "b=7")
    assert "Echo: é" in project.ctl("call", "starter__echo", "message=é")
    assert project.ctl("socket").startswith("\\\\.\\pipe\\")
    assert "serves" in project.ctl("logs")
    project.ctl("restart")
    assert "quasarctl up" in project.ctl("service", "install", status=1)
    everything = [psutil.Process(project.status()["pid"]), *project.tree("toolbox")]
    project.ctl("down")
    assert all_end(everything)
    project.ctl("status", status=69)


def test_a_real_server_runs_through_npx(project):
    graph = project.folder / "a&b %OS%.json"
    # The batch file that npm would write jumps to a missing label, which ends it in Wine's cmd.
    commands = project.folder / "node_modules" / ".bin"
    commands.mkdir(parents=True)
    (commands / "memory").touch()
    (commands / "memory.cmd").write_text(f'@node "{os.environ["QUASAR_TEST_SERVER"]}" %*\n')
    env = {"MEMORY_FILE_PATH": str(graph)}
    entry = {"command": "npx", "args": ["--offline", "memory"], "env": env, "scope": "shared"}
    project.write(memory=entry)
    project.ctl("up")
    entity = {"name": "Zoë", "entityType": "person", "observations": []}
    writer, reader = project.bridge(), project.bridge("memory")
    writer.result(writer.begin_call("memory__create_entities", {"entities": [entity]}))
    assert reader.call("read_graph")["entities"] == [entity]
    assert graph.exists()

    tree = project.tree("memory")
    assert len(tree) > 1
    psutil.Process(project.status()["pid"]).kill()
    assert all_end(tree)


def test_bridges_start_one_daemon_and_get_their_own_answers(project):
    project.write(mock=mock())
    agents = [project.bridge("mock") for _ in range(4)]
    calls = [agent.begin_call("echo", {"n": n}, id=1) for n, agent in enumerate(agents)]
    answers = [agent.value(call) for agent, call in zip(agents, calls, strict=True)]
    assert answers == [{"n": n} for n in range(4)]
    assert len({agent.call("whoami")["pid"] for agent in agents}) == 1

    daemon = psutil.Process(project.status()["pid"])
    assert daemon not in psutil.Process(agents[0].process.pid).children(recursive=True)
    agents[0].close()
    assert (agents[0].process.wait(PATIENCE), agents[0].process.stderr.read()) == (0, b"")
    assert agents[1].call("echo", big="é\n\x1a" * 1_000_000) == {"big": "é\n\x1a" * 1_000_000}


def test_a_killed_server_and_a_killed_daemon_both_come_back(project):
    project.write(mock=mock())
    agent = project.bridge("mock")
    for victim in (lambda: agent.call("whoami")["pid"], lambda: project.status()["pid"]):
        pid, server = victim(), project.tree("mock")
        open_call = agent.hold("hold", key="never")
        psutil.Process(pid).kill()
        with pytest.raises(Refused):
            agent.result(open_call)
        assert all_end(server)
        assert agent.call("echo", a=1) == {"a": 1}


def test_saving_the_file_applies_it(project):
    project.write(old=mock())
    agent = project.bridge()
    pid = agent.call("old__whoami")["pid"]
    project.write(old=mock(), new=mock())
    until(lambda: "new__echo" in agent.tools())
    project.ctl("add", "added", "--", sys.executable, *mock()["args"])
    project.ctl("disable", "new")
    until(lambda: {name.split("__")[0] for name in agent.tools()} == {"old", "added"})
    assert agent.call("old__whoami")["pid"] == pid


def test_a_log_rotates_once_its_reader_lets_go(project):
    project.write(mock=mock())
    agent = project.bridge("mock")
    agent.call("stderr", data="first")
    path = Path(project.places.server_log("mock"))
    until(path.exists)
    with path.open("rb"):  # Windows will not rename an open file.
        agent.call("stderr", data="x" * 60_000, times=200)
    agent.call("stderr", data="the last line")
    until(lambda: "the last line" in project.ctl("logs", "mock", "-n", "1"))
    assert len(list(path.parent.iterdir())) > 1


def test_a_bad_file_is_reported(project):
    project.write()
    project.config.write_text("{")
    assert "mcp.json" in project.ctl("up", status=1)
    assert not lock.held(project.places.lock)
