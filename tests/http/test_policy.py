"""Deadlines and bounds in virtual time, and the request reader on any bytes. No I/O."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from quasard.config.spec import Http, Limits
from quasard.host.owners import Ends, Owner
from quasard.listeners.http.callers import Callers, Source
from quasard.listeners.http.connection import TICK_SECONDS, Connection
from quasard.listeners.http.endpoint import Endpoint
from quasard.listeners.http.guard import Guard
from quasard.listeners.http.requests import Reader
from quasard.wire.tap import Tap
from tests.http.web import message
from tests.support.agent import META, MODERN
from tests.support.simulation import World, spec

CALL = message("tools/call", {"name": "work"})


def request(body=None, verb="POST", path="/mcp/one", **headers):
    data = b"" if body is None else json.dumps(body).encode()
    headers |= {"host": "localhost", "content-type": "application/json"}
    lines = [f"{name.replace('_', '-')}: {text}\r\n" for name, text in headers.items() if text]
    return (
        f"{verb} {path} HTTP/1.1\r\n{''.join(lines)}content-length: {len(data)}\r\n\r\n".encode()
        + data
    )


class Wire:
    """A connection, and its channel."""

    backlog = 0

    def __init__(self, stage, pid):
        def guess(ends):
            stage.lookups += 1
            return Owner(pid, 0, "agent")

        self.ended = False
        self._written = b""
        ends = pid and Ends(("127.0.0.1", 1), ("127.0.0.1", 80))
        source = Source(stage.callers, ends, guess, None)
        self.connection = Connection(stage.world.router, stage.endpoint, self, source, self.close)
        self.say = self.connection.receive

    def write(self, data):
        self._written += data

    def close(self):
        self.ended = True
        self.connection.closed()

    def read(self):
        taken, self._written = self._written, b""
        return taken

    def statuses(self):
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+)", self.read())]


class Stage:
    def __init__(self):
        self.world = World(spec("one"))
        self.world.settle()
        self.router = self.world.router
        guard = Guard(Http(0), None, exposed=False)
        self.endpoint = Endpoint(self.router, Tap(), guard, lambda response: response.whole(200))
        self.watched, self.lookups = [], 0
        self.callers = Callers(self.router, self.watched.append)
        self._wires = []

    def connect(self, data=b"", pid=None):
        self._wires.append(wire := Wire(self, pid))
        wire.say(data)
        return wire

    def session(self, pid=None):
        """Its header."""
        opening = self.connect(request(message("initialize")), pid).read().decode()
        header = {"mcp_session_id": re.search(r"mcp-session-id: (\w+)", opening)[1]}
        self.connect(request(message("notifications/initialized", id=None), **header), pid)
        return header

    def has(self, header):
        return self.connect(request(message("ping", id=2), **header)).statuses() == [200]

    def wait(self, seconds):
        for _ in range(seconds // TICK_SECONDS):
            self.world.pass_time(TICK_SECONDS)
            for wire in self._wires:
                if not wire.ended:
                    wire.connection.tick()
            self.endpoint.age(TICK_SECONDS)

    def answer(self):
        (process,) = self.world.processes
        (call,) = process.read()
        process.say(id=call["id"], result={"content": []})
        self.world.pass_time(0)


@pytest.fixture
def stage():
    return Stage()


def test_a_connection_that_says_nothing_is_closed(stage):
    wire = stage.connect()
    stage.wait(10)
    assert not wire.ended
    stage.wait(5)
    assert wire.ended


@pytest.mark.parametrize("used", [False, True])
def test_a_head_that_trickles_gains_no_time(stage, used):
    wire = stage.connect(request(message("initialize")) if used else b"")
    stage.wait(300 if used else 0)
    wire.read()
    wire.say(b"POST /mcp HTTP/1.1\r\n")
    for _ in range(3):
        assert wire.statuses() == []
        wire.say(b"a: b\r\n")
        stage.wait(5)
    assert wire.statuses() == [408]
    for _ in range(3):
        wire.say(b"more")
        stage.wait(5)
    assert wire.ended


def test_a_body_may_be_slow_but_may_not_stop(stage):
    whole = request(message("initialize"))
    slow, stopped = stage.connect(whole[:-5]), stage.connect(whole[:-5])
    for byte in whole[-5:]:
        stage.wait(60)
        slow.say(bytes([byte]))
    assert (slow.statuses(), stopped.statuses()) == ([200], [408])
    stage.wait(600)
    assert not slow.ended
    stage.wait(5)
    assert slow.ended


def test_a_header_or_a_trailer_that_never_ends_is_refused(stage):
    head = b"POST /mcp HTTP/1.1\r\nhost: localhost\r\n"
    for start in head + b"a: ", head + b"transfer-encoding: chunked\r\n\r\n0\r\na: ":
        wire = stage.connect(start)
        for _ in range(10):
            wire.say(b"x" * 16_384)
        assert wire.statuses() == [431]


def test_a_long_call_is_kept_alive_and_keeps_its_session(stage):
    wire = stage.connect(request(CALL, **stage.session()))
    stage.wait(40)
    assert wire.read() == b""
    stage.wait(5)
    assert b"text/event-stream" in wire.read()
    stage.wait(7200)
    assert wire.read().count(b":\n\n") == 7200 // 15
    stage.answer()
    assert wire.read().endswith(b'{"content": []}}\n\n\r\n0\r\n\r\n')


def test_a_session_expires_when_idle_and_sooner_if_it_lost_its_stream(stage):
    def alive():
        return len(stage.router.clients)

    _, listening, lost = stage.session(), stage.session(), stage.session()
    stage.connect(request(verb="GET", **listening))
    stage.connect(request(verb="GET", **lost)).close()
    stage.wait(300)
    assert alive() == 3
    stage.wait(5)
    assert alive() == 2
    assert stage.connect(request(message("ping"), **lost)).statuses() == [404]
    stage.wait(3295)
    assert alive() == 2
    stage.wait(5)
    assert alive() == 1
    assert stage.connect(request(message("ping"), **listening)).statuses() == [200]


def test_abandoned_sessions_make_way_before_they_shut_others_out(stage):
    stage.router.runtime.configure(Limits(clients=8))
    working = stage.session()
    stage.connect(request(CALL, **working)).close()
    listening, running, carried = stage.session(), stage.session(pid=1), stage.session()
    stage.connect(request(verb="GET", **listening))
    for _ in range(300):
        stage.session()
        assert stage.has(carried)
        assert len(stage.router.clients) <= 7
    assert all(map(stage.has, (working, listening, running)))
    stage.wait(65)
    assert len(stage.router.clients) == 6
    assert stage.has(working)


def test_a_process_that_keeps_reconnecting_loses_only_its_earlier_sessions(stage):
    stage.router.runtime.configure(Limits(clients=8))
    other, again = stage.session(pid=1), [stage.session(pid=2) for _ in range(20)]
    assert [stage.has(each) for each in (other, again[0], again[-1])] == [True, False, True]


def test_a_process_is_looked_up_once_for_a_connection_and_only_if_that_matters(stage):
    unowned, wire = stage.session(), stage.connect(pid=1)
    wire.say(request(verb="GET", path="/metrics"))
    wire.say(request(message("initialize"), path="/mcp/one?agent=a"))
    wire.say(request(message("ping"), **unowned))
    assert (wire.statuses(), stage.lookups) == ([200] * 3, 0)
    wire.say(request(message("initialize")) * 2)
    assert (wire.statuses(), stage.lookups) == ([200] * 2, 1)


def test_a_session_outlasts_its_process_while_a_child_holds_the_connection(stage):
    first = stage.connect(request(message("initialize")), pid=1)
    header = {"mcp_session_id": re.search(r"mcp-session-id: (\w+)", first.read().decode())[1]}
    assert not stage.watched
    first.close()
    inherited = stage.connect(request(message("ping"), **header), pid=1)
    stage.callers.exited(*stage.watched)
    assert stage.router.clients
    inherited.close()
    assert not stage.router.clients


def test_what_waits_for_a_stream_is_bounded(stage):
    header = stage.session()
    (session,) = stage.router.clients
    for number in range(1000):
        session.notify({"method": "note", "params": {"n": number}})
    kept = re.findall(rb'"n":(\d+)', stage.connect(request(verb="GET", **header)).read())
    assert list(map(int, kept)) == list(range(744, 1000))


def test_requests_sent_ahead_wait_their_turn_up_to_a_bound(stage):
    header = stage.session()
    wire = stage.connect(request(CALL, **header))
    for _ in range(300):
        wire.say(request(message("ping"), **header))
    assert wire.read() == b""
    stage.answer()
    assert wire.statuses() == [200] * 258 + [429]


def gist(reader):
    return [(r.method, r.target, r.headers, r.body, r.refusal) for r in reader.ready]


@given(st.lists(st.tuples(st.binary(), st.booleans(), st.booleans()), max_size=4), st.data())
def test_requests_read_the_same_however_the_bytes_are_cut(parts, data):
    stream = b""
    for body, chunked, upgrade in parts:
        stream += b"POST /mcp?a=b HTTP/1.1\r\nName:  a value \r\n"
        stream += b"Connection: upgrade\r\nUpgrade: h2c\r\n" * upgrade
        if chunked:
            chunk = b"%x\r\n%s\r\n" % (len(body), body) if body else b""
            stream += b"Transfer-Encoding: chunked\r\n\r\n%s0\r\nName: late\r\n\r\n" % chunk
        else:
            stream += b"Content-Length: %d\r\n\r\n%s" % (len(body), body)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    whole, cut = Reader(lambda _: 10**6), Reader(lambda _: 10**6)
    whole.feed(stream)
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        cut.feed(stream[start:end])
    assert gist(cut) == gist(whole)
    assert [(r.body, r.headers["name"]) for r in cut.ready] == [(p[0], "a value") for p in parts]


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
)
ENVELOPE = st.fixed_dictionaries(
    {META + "protocolVersion": st.just(MODERN), META + "clientCapabilities": st.just({})},
    optional={META + "clientInfo": JUNK, META + "logLevel": JUNK},
)
METHODS = st.sampled_from(["initialize", "ping", "tools/list", "notifications/cancelled"])
PARAMS = st.fixed_dictionaries({}, optional={"_meta": ENVELOPE | JUNK, "requestId": JUNK})
MESSAGES = st.fixed_dictionaries(
    {}, optional={"id": JUNK, "method": METHODS | JUNK, "params": PARAMS | JUNK, "result": JUNK}
)


@given(st.lists(st.tuples(MESSAGES | st.lists(MESSAGES, max_size=3), st.booleans()), max_size=5))
def test_any_post_gets_exactly_one_response_and_leaves_nothing(posts):
    stage = Stage()
    header, wire = stage.session(), stage.connect()
    for body, modern in posts:
        method = body.get("method") if isinstance(body, dict) else None
        repeated = method if method in ("initialize", "ping", "tools/list") else None
        headers = {"mcp_protocol_version": MODERN, "mcp_method": repeated} if modern else header
        wire.say(request(body, **headers))
        stage.wait(10)
        assert len(wire.statuses()) == 1
    stage.wait(3605)
    assert not stage.router.clients
