"""The process at the other end of a TCP connection, by each system's method."""

import contextlib
import os
import socket
import subprocess
import sys

import psutil
import pytest
import trio
import trio.testing

from quasard.host import owners

CLIENT = """
import os, socket, sys
held = [socket.create_connection((sys.argv[1], sys.argv[2])) for _ in range(int(sys.argv[3]))]
if sys.argv[4:]:
    os.fork()
print(flush=True)
sys.stdin.read()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is Linux's method")


@pytest.fixture
def connect():
    """Starts a client, and gives it with the ends of its connections."""
    with contextlib.ExitStack() as stack:

        def start(host="127.0.0.1", dialled=None, count=1, forks=False):
            try:
                if ":" in (dialled or host):
                    socket.create_server(("::1", 0), family=socket.AF_INET6).close()
            except OSError:
                pytest.skip("needs IPv6")
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            server = stack.enter_context(socket.create_server((host, 0), family=family))
            arguments = [dialled or host, str(server.getsockname()[1]), str(count), *["f"] * forks]
            client = stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-S", "-c", CLIENT, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                )
            )
            accepted = [stack.enter_context(server.accept()[0]) for _ in range(count)]
            client.stdout.readline()
            return client, *map(owners.loopback_ends, accepted)

        yield start


@pytest.fixture(params=["own", "table", "processes"])
def finder(request, monkeypatch):
    """Windows reads the table and macOS asks each process. psutil can do both on Linux."""
    if request.param != "own":
        if sys.platform != "linux":
            pytest.skip("only Linux can use the methods of the others")
        monkeypatch.setattr(owners, "_socket_link", lambda ends: None)
    if request.param == "processes":
        monkeypatch.setattr(owners, "_from_table", lambda ends: owners._from_processes(ends, []))
    return owners.Finder()


@pytest.mark.parametrize(
    "route", [("127.0.0.1",), ("::1",), ("127.0.0.1", "::ffff:127.0.0.1")], ids=str
)
async def test_each_connection_leads_to_its_process(finder, connect, route):
    for client, ends in connect(*route), connect(*route):
        owner = await finder.find(ends)
        assert (owner.pid, owner.program) == (client.pid, psutil.Process(client.pid).name())


async def test_a_connection_whose_process_has_gone_has_no_owner(finder, connect):
    client, ends = connect()
    client.communicate()
    assert await finder.find(ends) is None


async def test_a_burst_takes_two_searches(connect, monkeypatch):
    finder, (client, *many), found, searches = owners.Finder(), connect(count=100), [], []
    search = finder._search
    monkeypatch.setattr(finder, "_search", lambda ends: searches.append(ends) or search(ends))

    async def find(ends):
        found.append((await finder.find(ends)).pid)

    async with trio.open_nursery() as nursery:
        for ends in many:
            nursery.start_soon(find, ends)
    assert found == [client.pid] * 100
    assert len(searches) <= 2


@on_linux
async def test_a_known_process_is_recognised_without_a_search_and_no_other_is(connect):
    finder, (_, first, *later), (_, strangers) = owners.Finder(), connect(count=40), connect()
    owner = await finder.find(first)
    assert {finder.guess(ends) for ends in later} == {owner}
    assert finder.guess(strangers) is None


@on_linux
async def test_a_forked_child_is_not_taken_for_the_owner(connect):
    client, ends = connect(forks=True)
    assert (await owners.Finder().find(ends)).pid == client.pid


@pytest.mark.parametrize("polled", [False, True])
async def test_an_exit_is_seen_and_a_reused_pid_counts_as_one(connect, monkeypatch, polled):
    if polled:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    client, ends = connect()
    owner = await owners.Finder().find(ends)
    with trio.fail_after(20):
        await owners.wait_exit(owner._replace(started=owner.started - 1))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(owners.wait_exit, owner)
            await trio.testing.wait_all_tasks_blocked()
            assert nursery.child_tasks
            client.kill()
