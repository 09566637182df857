"""Malformed, deep and oversize lines that the property tests are unlikely to generate."""

import pytest

from quasard.wire.framing import Framer
from quasard.wire.skim import skim
from tests.wire.oracles import deliver

REPLY = b'{"jsonrpc":"2.0","id":2,"result":%s}'
LIMIT = 10**7


@pytest.mark.parametrize("identifier", [b"01", b"1e", b"1.", b"1-2", b'"\t"', rb'"\x"', rb'"\u12"'])
def test_an_id_that_is_not_json_is_not_found(identifier):
    for line in b'{"id":%s,"method":"m"}', b'{"method":"m","params":{},"id":%s}':
        assert skim(line % identifier, line % identifier)[0] is None


@pytest.mark.parametrize(
    "line",
    [
        b'WARN query failed {"id": 2, "error": "timeout"}',
        b'{"jsonrpc":"2.0","method":"cut short","params":{"id":2,"result":"private"}',
    ],
)
def test_an_object_at_the_end_of_junk_is_not_taken_for_a_reply(line):
    assert deliver(line) == ({}, [], line + b"\n")


def test_a_reply_that_is_too_deep_fails_its_own_call():
    replies, _, _ = deliver(REPLY % (b"[" * 100_000 + b"]" * 100_000), LIMIT)
    assert {number: reply["error"]["code"] for number, reply in replies.items()} == {2: 1004}


@pytest.mark.parametrize("prefix", [b"", b"junk "])
@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc":"2.0","method":%s}' % (b"9" * 5000),
        b'{"jsonrpc":"2.0","id":%s,"result":1}' % (b"9" * 5000),
        b'{"jsonrpc":"2.0","id":3,"result":1,"error":%s}' % (b"9" * 5000),
        b'[{"jsonrpc":"2.0"},' * 600 + b"1" + b"]" * 600,
        b'{"id":' * 100_000,
    ],
    ids=["method", "id", "error", "batches in batches", "openings"],
)
def test_no_extreme_raises_or_loses_a_call(prefix, line):
    replies, others, _ = deliver(prefix + line, LIMIT)
    assert (replies.keys() - {3}, others) == (set(), [])


def test_the_framer_keeps_little_of_a_line_that_never_ends():
    framer = Framer(100_000)
    for _ in range(1000):
        assert framer.feed(b"x" * 65536) == []
    (line,) = framer.finish()
    assert (len(line.head), len(line.tail), line.size) == (4096, 4096, 65_536_000)
