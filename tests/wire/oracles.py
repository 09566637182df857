"""What the wire code must do with any bytes, said in the plainest way.

The property tests and the fuzzers in tests/fuzz/ feed the same checks.
"""

import json

from msgspec import Raw

from quasard.upstream import inbox
from quasard.wire import codec, lines
from quasard.wire.framing import Framer, Oversize
from quasard.wire.link import Link
from quasard.wire.skim import skim

NOT_JSON = object()
OPEN_CALLS = (1, 2, 3)


class Members(dict):
    """An object, that knows whether a key was given twice."""

    def __init__(self, pairs):
        super().__init__(pairs)
        self.repeats = len(self) < len(pairs)


def parse(data):
    """Non-integers stay as they were spelled, so that NaN equals itself."""
    keep = {"parse_float": lambda text: (text,), "parse_constant": lambda text: (text,)}
    try:
        return json.loads(data.decode(errors="replace"), object_pairs_hook=Members, **keep)
    except ValueError:
        return NOT_JSON


def check_framer(stream, sizes, limit):
    """However the stream is cut into reads, the lines are those of `split`."""
    framer, found, at = Framer(limit), [], 0
    for size in [*sizes, len(stream)]:
        found += framer.feed(stream[at : at + size])
        at += size
        assert len(found) == stream.count(b"\n", 0, at), "a line was late, or early"
    found += framer.finish()
    assert framer.finish() == []
    expected = [line + b"\n" for line in stream.removesuffix(b"\n").split(b"\n")] if stream else []
    for line, wanted in zip(found, expected, strict=True):
        if len(wanted) - 1 <= limit:
            assert line == wanted
        else:
            assert line.size == len(wanted) - 1
            assert wanted.startswith(line.head)
            assert len(line.head) >= min(limit + 1, 4096)
            assert line.tail == wanted[-4096:]


def check_codec(line):
    """It accepts what the standard library does, and keeps each value's very bytes."""
    expected = parse(line)
    for split, kind in (codec.members, dict), (codec.elements, list):
        try:
            parts = split(line)
        except codec.Malformed:
            assert not isinstance(expected, kind)
            continue
        assert isinstance(expected, kind)
        written = codec.encode_line(parts)
        assert written.count(b"\n") == 1
        assert parse(written) == expected
        for part in parts.values() if kind is dict else parts:
            assert bytes(part) in line
            assert bytes(part) in written
            plain = json.loads(bytes(part).decode(errors="replace"))
            assert json.dumps(codec.load(part)) == json.dumps(plain)


def check_skim(line):
    """It may find nothing, but what it finds in a good message is true."""
    identifier, method, outcome = skim(line, line)
    if identifier is not None:
        assert isinstance(parse(identifier), str | int | tuple)
    message = parse(line)
    if isinstance(message, dict) and not message.repeats:
        assert identifier is None or parse(identifier) == message["id"]
        assert method is None or method.decode(errors="replace") == message["method"]
        assert outcome is None or parse(outcome) in message


def deliver(line, limit=10_000):
    """What a server's line causes: replies by call, its other messages, and what is logged."""
    replies, others = {}, []
    link = Link(codec.encode_line)
    link.attach(lambda method, message, _: others.append(method))
    for number in OPEN_CALLS:
        link.expect(lambda reply, number=number: replies.setdefault(number, reply))
    (framed,) = Framer(limit).feed(line.replace(b"\n", b" ") + b"\n")
    junk = inbox.deliver(link, framed, limit)
    assert link.pending == {*OPEN_CALLS} - replies.keys()
    return {n: parse(codec.encode_line(reply)) for n, reply in replies.items()}, others, junk


def check_inbox(line):
    """No line raises. A good reply reaches its own call, even behind junk or over the limit."""
    outcomes = [deliver(line), deliver(b"loading... " + line), deliver(line, len(line) // 2)]
    for replies, _, junk in outcomes:
        assert isinstance(junk, bytes)
        assert all(reply.keys() & {"result", "error"} for reply in replies.values())
    message = parse(line)
    if not isinstance(message, dict) or message.repeats or message.get("jsonrpc") != "2.0":
        return
    (whole, others, junk), (behind_junk, _, _), (cut, _, _) = outcomes
    identifier, kinds = message.get("id"), message.keys() & {"result", "error", "method"}
    if kinds in ({"result"}, {"error"}) and type(identifier) is int and identifier in OPEN_CALLS:
        assert (whole, others, junk) == ({identifier: message}, [], b"")
        assert behind_junk == whole or not line.startswith((b'{"jsonrpc"', b'{"id"'))
        assert cut.keys() <= {identifier}
    elif kinds == {"method"} and isinstance(message["method"], str):
        assert (whole, others, junk) == ({}, [message["method"]], b"")
        assert behind_junk == {}


def check_refusal(line):
    """The error for a line that cannot be read is itself good JSON."""
    for shown in line, Oversize(line[:40], line[-40:], len(line)):
        fault = lines.unreadable(shown, codec.Malformed("bad"), 10)
        identifier, _ = lines.identify(shown)
        assert parse(codec.encode_line(fault.reply(identifier)))["error"]["code"] == fault.code


def check_unread(line):
    """A call counts as unread, and is sent again, only if not one byte of it was read."""
    if parse(line) is not NOT_JSON:
        call = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": Raw(line)}
        written = codec.encode_line(call)
        assert lines.request_ids(written) == {7}
        starts = [at for at, byte in enumerate(written) if byte == ord("{")]
        assert not any(lines.request_ids(written[at:]) for at in [1, *starts[1:9]])


def check_line(line):
    line = line.replace(b"\n", b" ")
    for check in check_codec, check_skim, check_inbox, check_refusal, check_unread:
        check(line)
