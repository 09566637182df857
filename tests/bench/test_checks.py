"""The benchmark must not count a wrong reply, nor call a failure a success. Nothing is timed."""

import contextlib
import json
from xml.etree import ElementTree

import pytest

from bench import chart, load, page, report
from bench.client import Client
from bench.entrants import Direct
from bench.errors import Failed, WrongReply
from bench.results import Metric, Results, Target
from bench.run import Run
from bench.sections.payloads import time_message
from bench.sections.traffic import storm
from bench.server import OWN_TOOLS
from quasard.routing.processes import classify
from quasard.wire.codec import members_at

RATE = Metric("Calls", "Rate", "/s")


class Meddler:
    """A link to the real server, whose messages pass through `change`."""

    def __init__(self, link, change):
        self.fileno, self.send, self.close = link.fileno, link.send, link.close
        self._link, self._change = link, change

    def receive(self):
        return [new for message in self._link.receive() for new in self._change(message)]


@pytest.fixture
def client():
    with contextlib.closing(Direct()) as direct:
        yield Client(direct.dial()).handshake()


def swap(old, new):
    return lambda message: [message.replace(old, new)]


def calls(client):
    load.saturate([client], 0)


def drop_one_notice(message):
    return [] if json.loads(message).get("params", {}).get("progress") == 5 else [message]


@pytest.mark.parametrize(
    ("action", "change"),
    [
        (calls, swap(b"ticket ", b"ticket 9")),
        (calls, swap(b'"id":', b'"id":9')),
        (calls, swap(b'"content"', b'"other"')),
        (calls, lambda message: [message, message]),
        (calls, lambda message: [message[:-1]]),
        (lambda client: time_message(client, "result", 200_000), swap(b"42", b"43")),
        (lambda client: client.list_tools(OWN_TOOLS), swap(b'"produce"', b'"echo"')),
        (lambda client: storm(client, 10), drop_one_notice),
    ],
    ids=["text", "id", "shape", "twice", "cut", "payload", "list", "progress"],
)
def test_a_wrong_reply_is_caught(client, action, change):
    action(client)
    client.link = Meddler(client.link, change)
    with pytest.raises(WrongReply):
        action(client)


def test_an_error_is_no_call(client):
    client.link = Meddler(client.link, swap(b'"result"', b'"error"'))
    with pytest.raises(Failed):
        calls(client)


def test_quasar_may_share_the_server(client):
    client.ask("tools/list", {})
    tools = {tool["name"]: members_at(json.dumps(tool).encode()) for tool in client.wait()["tools"]}
    assert [name for name, tool in tools.items() if classify.reads(name, tool)] == list(tools)


def test_one_failed_round_misses_the_target():
    run = Run(quick=True, with_peers=False)
    target = Target(RATE, "Quasar", "twice", 2, ("mcp-hub", "fastmcp"))
    run.results.add(RATE, "Quasar", 100)
    assert target.verdict(run.results) == "not compared"
    run.results.add(RATE, "fastmcp", 50)
    assert target.verdict(run.results) == "met"
    run.results.fail(RATE, "Quasar", "a wrong reply")
    assert target.verdict(run.results) == "missed"
    assert "a wrong reply" in report.figures(run.results)
    assert "fastmcp 50/s, Quasar fails" in report.peer_wins(run.results)


def test_the_best_peer_sets_the_bound_and_is_drawn():
    results = Results()
    for name, rate in {"Quasar": 100, "fastmcp": 10, "mcp-hub": 51}.items():
        results.add(RATE, name, rate)
    assert Target(RATE, "Quasar", "twice", 2, ("fastmcp", "mcp-hub")).verdict(results) == "missed"
    bars = ElementTree.fromstring(chart.draw(results, [RATE])).findall("{*}g/{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 0.1, 0.51])


def test_the_page_has_a_place_for_each_part():
    parts = {name: f"new {name}" for name in ("machine", "targets", "wins", "figures")}
    filled = page.fill(page.PAGE.read_text("utf-8"), parts)
    assert all(filled.count(text) == 1 for text in parts.values())
    assert page.fill(filled, parts) == filled
