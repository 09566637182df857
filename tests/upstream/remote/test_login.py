"""`login`, `logout`, and the tokens in between."""

import hashlib
import json
import os
import shlex
import signal
import stat
import subprocess
import sys
import threading
from pathlib import Path

import httpx2
import psutil
import pytest

from quasard.upstream.remote.logins import LoginStore
from quasard.wire import codes
from tests.support.harness import QUASARCTL, Workspace, mock, until
from tests.upstream.remote.authority import Authority
from tests.upstream.remote.helpers import QUICK, kinds, reason, refusal
from tests.upstream.remote.mock_remote import MockRemote

BROWSER = shlex.join([sys.executable, str(Path(__file__).with_name("browser.py")), "%s"])
SECRET = "s3cret: with & signs"


@pytest.fixture
def authority(remote, serving, workspace):
    workspace.write({"it": {"url": remote.url}})
    return serving(Authority(remote))


@pytest.fixture
def store(workspace, remote):
    return LoginStore(workspace.places, remote.url)


def log_in(workspace, *options, code=0, input=""):
    done = workspace.ctl("login", "it", *options, env={"BROWSER": BROWSER}, input=input)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


def edit(store, **changes):
    record = json.loads(Path(store.path).read_text())
    record["login"] |= changes
    Path(store.path).write_text(json.dumps(record))


@kinds()
def test_one_login_wakes_the_server_for_every_agent(workspace, authority, store):
    workspace.up()
    assert "quasarctl login it" in reason(workspace)
    shown = log_in(workspace)
    assert [workspace.agent("it").call("echo", n=n) for n in range(2)] == [{"n": 0}, {"n": 1}]
    assert stat.S_IMODE(os.stat(store.path).st_mode) == 0o600
    assert stat.S_IMODE(os.stat(os.path.dirname(store.path)).st_mode) == 0o700
    written = [workspace.log(), workspace.log("it"), str(workspace.status()), shown.stdout]
    assert not any(token in text for token in authority.issued for text in written)


def test_calls_at_expiry_share_one_refresh_even_across_daemons(
    workspace, remote, authority, tmp_path
):
    def wait_for_all(request):
        if request.path == "/token":
            until(lambda: len(remote.got("tools/call")) >= 10)

    log_in(workspace)
    with Workspace(tmp_path / "second") as second:
        agents = [each.up({"it": {"url": remote.url}}).agent("it") for each in (workspace, second)]
        authority.hook = wait_for_all
        authority.access.clear()
        calls = [(a, a.begin_call("echo", {"n": n})) for a in agents for n in range(5)]
        assert [agent.value(call)["n"] for agent, call in calls] == 2 * list(range(5))
        assert (len(authority.grants("refresh_token")), len(remote.ran)) == (1, 10)
        # The SDK, and the pydantic that it brings, would double the daemon's memory.
        mapped = [each.path for each in psutil.Process(second.daemon.pid).memory_maps()]
        assert not any("pydantic" in path for path in mapped)
        second.control("shutdown")
        second.daemon.wait()
        workspace.control("shutdown")


def test_a_token_is_replaced_before_it_is_refused(workspace, remote, authority, store):
    log_in(workspace)
    agent = workspace.up().agent("it")
    edit(store, issued_at=0, expires_at=1)
    agent.call("echo")
    [call] = remote.got("tools/call")
    assert call.headers["authorization"] == f"Bearer {authority.issued[2]}"
    assert store.read().refresh_token == authority.issued[3]


@pytest.mark.parametrize(
    "fail", [lambda r: r.drop(), lambda r: r.reply(503), lambda r: r.reply(403, b"<html>")]
)
def test_tokens_outlast_an_outage_of_the_authorization_server(workspace, authority, store, fail):
    log_in(workspace)
    agent, before = workspace.up(**QUICK).agent("it"), store.read()
    authority.hook = fail
    authority.access.clear()
    error = refusal(agent)
    assert (error.code, "could not renew its login" in str(error)) == (codes.UNAVAILABLE, True)
    assert store.read() == before
    authority.hook = lambda _: None
    until(lambda: workspace.row("it")["state"] == "ready")
    assert agent.call("echo") == {}


def test_a_private_session_that_begins_during_an_outage_recovers(workspace, remote, authority):
    log_in(workspace)
    agent = workspace.up({"it": {"url": remote.url, "scope": "client"}}, **QUICK).agent("it")
    authority.hook = lambda request: request.drop()
    authority.access.clear()
    assert "could not renew its login" in str(refusal(agent))
    authority.hook = lambda _: None
    until(lambda: workspace.row("it")["state"] == "ready")
    assert agent.call("echo") == {}


def test_a_refresh_under_way_is_stored_though_the_daemon_stops(workspace, authority, store):
    log_in(workspace)
    agent, go_on = workspace.up().agent("it"), threading.Event()
    authority.hook = lambda _: go_on.wait()
    authority.access.clear()
    call = agent.begin_call("echo")
    until(lambda: authority.grants("refresh_token"))
    agent.notify("notifications/cancelled", requestId=call)
    workspace.daemon.terminate()
    until(lambda: "stopping" in workspace.log())
    go_on.set()
    workspace.daemon.wait()
    assert list(authority.refresh) == [store.read().refresh_token]


def test_a_revoked_login_parks_the_server(workspace, remote, authority):
    log_in(workspace)
    agent = workspace.up(**QUICK).agent("it")
    authority.access.clear()
    authority.refresh.clear()
    assert "no longer accepts its login: run `quasarctl login it`" in str(refusal(agent))
    assert workspace.ctl("start", "it").returncode == 1
    assert len(authority.grants("refresh_token")) == 1
    log_in(workspace)
    assert agent.call("echo") == {}
    assert len(remote.ran) == 1


def test_a_call_that_needs_more_fails_alone_until_the_next_login(workspace, remote, authority):
    authority.needs["hold"] = "write"
    remote.release.set()
    log_in(workspace)
    agent = workspace.up().agent("it")
    assert "allows more: run `quasarctl login it`" in str(refusal(agent, "hold"))
    assert agent.call("echo") == {}
    log_in(workspace)
    assert agent.call("hold") == {}
    assert set(list(authority.access.values())[-1]) == {"read", "write"}


def test_a_token_goes_to_its_own_url_only(workspace, remote, authority, store, serving):
    log_in(workspace)
    other = serving(MockRemote())
    Path(LoginStore(workspace.places, other.url).path).write_bytes(Path(store.path).read_bytes())
    workspace.up({"it": {"url": other.url}, "near": {"url": remote.url + "/other"}})
    near = [seen for seen in remote.seen if seen.path.endswith("/other")]
    assert near
    assert {seen.headers["authorization"] for seen in other.seen + near} == {None}


def test_the_first_format_opens_and_others_do_not(workspace, remote, store):
    client = {"id": "c", "kind": "dynamic"}
    login = {"client": client, "issuer": "i", "token_endpoint": "t", "revocation_endpoint": None}
    login |= {"resource": None, "scopes": [], "access_token": "a", "refresh_token": None}
    login |= {"issued_at": 1, "expires_at": None}
    workspace.places.prepare()
    path = Path(store.path)
    path.parent.mkdir()
    server = hashlib.sha256(remote.url.encode()).hexdigest()
    for number, opens in (1, True), (2, False):
        path.write_text(json.dumps({"format": number, "server": server, "login": login}))
        assert (store.read() is not None) == opens
    path.write_text("{")
    assert store.read() is None


def test_logout_revokes_and_the_server_asks_again(workspace, authority, store):
    log_in(workspace)
    workspace.up()
    assert workspace.ctl("logout", "it").stdout == "Logged out of it.\n"
    assert (authority.refresh, os.path.exists(store.path)) == ({}, False)
    assert "needs a login" in reason(workspace)
    assert workspace.ctl("logout", "it").stdout == "There was no login for it.\n"


def test_logout_forgets_even_what_it_cannot_revoke(workspace, authority, store):
    log_in(workspace)
    authority.stop()
    done = workspace.ctl("logout", "it")
    assert (done.returncode, store.read()) == (0, None)
    assert "were not revoked" in done.stderr


def test_a_refusal_in_the_browser_keeps_the_old_login(workspace, authority, store):
    log_in(workspace)
    before, authority.agrees = store.read(), False
    assert "access_denied" in log_in(workspace, code=1).stderr
    assert store.read() == before


def test_a_client_that_the_person_registered_is_remembered(workspace, authority):
    authority.registers, authority.clients["mine"] = False, SECRET
    assert "--client-id" in log_in(workspace, code=1).stderr
    log_in(workspace, "--client-id", "mine", "--client-secret", input=SECRET + "\n")
    log_in(workspace, "--scope", "one two")
    assert list(authority.access.values()) == [["read"], ["one", "two"]]
    authority.access.clear()
    assert workspace.up().agent("it").call("echo") == {}


def test_the_person_may_choose_the_issuer_and_the_way_back(workspace, remote, authority, serving):
    chosen = serving(Authority(remote))
    remote.hook = authority.guard
    assert "must look like" in log_in(workspace, "--redirect-uri", "https://x/", code=2).stderr
    taken = f"http://127.0.0.1:{chosen.port}/back"
    assert "in use" in log_in(workspace, "--redirect-uri", taken, code=1).stderr
    log_in(workspace, "--issuer", chosen.origin, "--redirect-uri", "http://127.0.0.1:0/back")
    [grant] = chosen.grants("authorization_code")
    assert (grant["redirect_uri"].endswith("/back"), authority.issued) == (True, [])


def test_client_credentials_need_no_person(workspace, authority):
    authority.clients["robot"] = SECRET
    options = "--client-id", "robot", "--client-credentials"
    assert "invalid_client" in log_in(workspace, *options, input="wrong", code=1).stderr
    log_in(workspace, *options, input=SECRET)
    authority.access.clear()
    assert workspace.up().agent("it").call("echo") == {}
    assert not any("/authorize" in seen.path for seen in authority.seen)


@pytest.fixture
def waiting(workspace, authority):
    """`login --no-browser`, once it has printed its address."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*QUASARCTL, "login", "it", "--no-browser"]
    with subprocess.Popen(command, cwd=workspace.folder, text=True, **pipes) as process:
        process.address = next(line for line in process.stdout if line.startswith("http")).strip()
        yield process
        process.kill()


def test_without_a_browser_the_answer_is_pasted(waiting, store):
    answer = httpx2.get(waiting.address).headers["location"]
    assert httpx2.get(answer.replace("state=", "state=x")).status_code == 404
    output, _ = waiting.communicate(f" {answer} \n")
    assert (waiting.returncode, "Logged in" in output) == (0, True)
    assert store.read() is not None


def test_an_interrupted_login_ends_quietly(waiting):
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() != 0
    assert "Traceback" not in waiting.stderr.read()


def test_what_cannot_be_logged_in_to_is_named(workspace, remote, serving):
    gone = serving(MockRemote())
    gone.stop()
    workspace.write(
        {
            "local": mock(),
            "keyed": {"url": remote.url, "headers": {"authorization": "x"}},
            "open": {"url": remote.url},
            "gone": {"url": gone.url + "?key=a-long-secret"},
        }
    )
    for name, code, text in [
        ("local", 1, "only a url has a login"),
        ("keyed", 1, "Authorization header"),
        ("open", 1, "publishes no OAuth metadata"),
        ("gone", 1, "connection refused"),
        ("opne", 4, "Did you mean 'open'"),
    ]:
        done = workspace.ctl("login", name)
        assert (done.returncode, text in done.stderr) == (code, True), done.stderr
        assert "127.0.0.1" not in done.stderr


def test_the_missing_extra_is_named(workspace, authority, tmp_path):
    (tmp_path / "mcp.py").write_text("raise ModuleNotFoundError(name='mcp')")
    done = workspace.ctl("login", "it", env={"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, "needs the extra `oauth`" in done.stderr) == (1, True)
