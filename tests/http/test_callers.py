"""Clients that are told apart by their processes, and what ends with those."""

import json
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.http.web import message, value
from tests.support.agent import LEGACY, META, MODERN
from tests.support.harness import alive, mock, recorded, until

WINDOW = str(Path(__file__).with_name("window.py"))
WHOAMI = {"name": "whoami", "arguments": {}}
OPENING = {
    "protocolVersion": LEGACY,
    "capabilities": {},
    "clientInfo": {"name": "a", "version": ""},
}
ENVELOPE = {
    META + "protocolVersion": MODERN,
    META + "clientCapabilities": {},
    META + "clientInfo": {"name": "editor", "version": "1"},
}


class Window:
    """Drives one client process."""

    def __init__(self, web, cleanup, python=sys.executable):
        self._web = web
        self.process = cleanup.enter_context(
            subprocess.Popen(
                [python, "-S", WINDOW], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        )
        cleanup.callback(self.process.kill)

    def post(self, body, headers, query="", keep=False):
        headers = self._web.headers | {"Accept": "application/json"} | headers
        request = *self._web.address, "/mcp/mock" + query, body, headers, keep
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def modern(self, query="", headers=None, keep=False):
        """The pid of the server that answers."""
        given = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/call", "Mcp-Name": "whoami"}
        body = message("tools/call", WHOAMI | {"_meta": ENVELOPE})
        return value(json.loads(self.post(body, given | (headers or {}), query, keep)[2]))["pid"]

    def open(self, query=""):
        session = {"Mcp-Session-Id": self.post(message("initialize", OPENING), {}, query)[1]}
        self.post(message("notifications/initialized", id=None), session, query)
        return session

    def legacy(self, session, query=""):
        return value(json.loads(self.post(message("tools/call", WHOAMI), session, query)[2]))["pid"]

    def exit(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def web(serve, record):
    return serve({"mock": mock("--record", record, scope="client")})


@pytest.fixture
def window(web, cleanup):
    return lambda **options: Window(web, cleanup, **options)


@pytest.fixture
def exits_are_seen(window):
    """Returns once the daemon has dealt with a later exit than those so far."""

    def wait():
        last = window()
        pid = last.modern()
        last.exit()
        until(lambda: not alive(pid))

    return wait


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_two_windows_with_one_url_and_one_name_get_a_process_each(serve, cleanup, host):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip(f"needs {host}")
    web = serve({"mock": mock(scope="client")}, http={"host": host})
    left, right = Window(web, cleanup), Window(web, cleanup)
    seen = {(left.modern(keep=keep), right.modern(keep=keep)) for keep in [False, True] * 10}
    ((one, other),) = seen
    assert one != other


@pytest.mark.parametrize("keep", [False, True])
def test_a_private_process_ends_with_its_window_and_no_sooner(window, keep):
    left, right = window(), window()
    gone, kept = left.modern(keep=keep), right.modern(keep=keep)
    left.process.kill()  # It is not reaped.
    until(lambda: not alive(gone))
    assert right.modern() == kept


def test_the_agent_parameter_outranks_the_process_and_outlasts_it(window, exits_are_seen):
    first = window()
    own, named = first.modern(), first.modern("?agent=a")
    session = first.open("?agent=a")
    in_session = first.legacy(session, "?agent=a")
    first.exit()
    exits_are_seen()
    assert own != named == window().modern("?agent=a")
    assert window().legacy(session, "?agent=a") == in_session


@pytest.mark.parametrize("agent", ["", "&agent=a"])
def test_two_folders_are_two_clients(serve, tmp_path, agent):
    web = serve({"mock": mock("--era", "modern")})
    able = {"extensions": {META + "tasks": {}}}
    mine, other = (
        web.modern(f"/mcp/mock?cwd={folder}{agent}", capabilities=able)
        for folder in (tmp_path, tmp_path.parent)
    )
    task = {"taskId": mine.begin_call("task", {"name": "t"}).reply()["result"]["taskId"]}
    assert "result" in mine.begin("tasks/get", task).reply()
    assert "error" in other.begin("tasks/get", task).reply()


@pytest.mark.parametrize(
    "sign", [{"X-Forwarded-For": "::1"}, {"Forwarded": "for=_a"}, {"Host": "localhost:1"}]
)
def test_the_workers_of_a_proxy_do_not_scatter_an_agent(window, exits_are_seen, sign):
    worker = window()
    pid = worker.modern(headers=sign)
    worker.exit()
    exits_are_seen()
    assert window().modern(headers=sign) == pid


@pytest.mark.skipif(sys.platform != "linux", reason="only there does a link rename a process")
def test_a_tunnel_that_leaves_no_sign_is_known_by_its_name(window, tmp_path):
    (tmp_path / "sshd").symlink_to(sys.executable)
    assert len({window(python=tmp_path / "sshd").modern() for _ in range(2)}) == 1


def test_scripts_that_leave_without_delete_lock_nobody_out(serve, workspace, cleanup):
    web = serve({"mock": mock(scope="client")}, limits={"clients": 16, "processes": 8})
    pids = set()
    for _ in range(65):
        script = Window(web, cleanup)
        pids.add(script.legacy(script.open()))
        script.exit()
    assert len(pids) == 65
    until(lambda: workspace.status()["clients"] == 0 and not any(map(alive, pids)))


def test_a_session_ends_with_the_last_process_that_used_it(window, exits_are_seen):
    opener, other = window(), window()
    session = opener.open()
    pid = opener.legacy(session)
    assert other.legacy(session) == pid
    opener.exit()
    exits_are_seen()
    assert other.legacy(session) == pid
    other.exit()
    until(lambda: not alive(pid))
    assert window().post(message("ping"), session)[0] == 404


def test_a_session_with_an_unknown_user_outlasts_its_opener(window, exits_are_seen):
    opener = window()
    session = opener.open()
    pid = opener.legacy(session)
    assert window().legacy(session | {"Via": "1.1 proxy"}) == pid
    opener.exit()
    exits_are_seen()
    assert window().legacy(session) == pid


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_shell_script_carries_a_session_from_curl_to_curl(web, exits_are_seen):
    def curl(body, *options):
        headers = [f"-H{name}: {text}" for name, text in web.headers.items()]
        command = ["curl", "-qs", "--noproxy", "*", web.url + "/mock", "-d", json.dumps(body)]
        printed = subprocess.check_output([*command, *headers, *options], text=True)
        exits_are_seen()
        return printed

    head = curl(message("initialize", OPENING), "-i").splitlines()
    session = "-H" + next(line for line in head if line.startswith("mcp-session-id"))
    curl(message("notifications/initialized", id=None), session)
    replies = [json.loads(curl(message("tools/call", WHOAMI), session)) for _ in range(2)]
    assert value(replies[0])["pid"] == value(replies[1])["pid"]


def test_abandoned_sessions_leave_room_on_the_socket(serve, workspace, cleanup):
    web = serve(limits={"clients": 4})
    running = Window(web, cleanup)
    session = running.open()
    for _ in range(8):
        script = Window(web, cleanup)
        assert script.open("?agent=script")["Mcp-Session-Id"]
        script.exit()
    assert workspace.agent().call("mock__echo") == {}
    assert running.legacy(session)


def test_a_request_is_run_although_its_sender_hangs_up_during_the_search(web, record):
    session = web.legacy()
    session.hold("never")
    body = json.dumps(message("notifications/cancelled", {"requestId": 1}, id=None))
    headers = web.headers | session.headers | {"Host": "{}:{}".format(*web.address)}
    head = "".join(f"{name}: {text}\r\n" for name, text in headers.items())
    with web.socket() as connection:
        connection.sendall(
            f"POST /mcp/mock HTTP/1.1\r\n{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()
        )
    until(lambda: recorded(record, "notifications/cancelled"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_caller_that_cannot_be_looked_up_for_now_is_not_taken_for_another(web, workspace, record):
    daemon, connection = psutil.Process(workspace.daemon.pid), web.socket()
    connection.sendall(b"OPTIONS /mcp HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert b" 200 " in connection.recv(1000)
    before = daemon.rlimit(psutil.RLIMIT_NOFILE)
    daemon.rlimit(psutil.RLIMIT_NOFILE, (3, before[1]))
    try:
        headers = web.headers | {"Host": "{}:{}".format(*web.address), "Content-Length": 0}
        head = "".join(f"{name}: {text}\r\n" for name, text in headers.items())
        connection.sendall(f"POST /mcp/mock HTTP/1.1\r\n{head}\r\n".encode())
        refusal = connection.makefile("rb").read()
    finally:
        daemon.rlimit(psutil.RLIMIT_NOFILE, before)
    assert refusal.startswith(b"HTTP/1.1 503")
    assert b"cannot tell which process is calling" in refusal
