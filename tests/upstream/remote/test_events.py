"""The reader of server-sent events."""

import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from quasard.upstream.remote.events import Event, EventParser
from quasard.wire.framing import Oversize
from quasard.wire.lines import identify

WORDS = st.text("abé:{}\u2028", min_size=1, max_size=8).map(str.encode)
EVENTS = st.lists(st.tuples(WORDS, st.lists(WORDS, min_size=1, max_size=3), WORDS), max_size=5)


def read(stream, size, limit=1000):
    events = EventParser(limit)
    chunks = (stream[at : at + size] for at in range(0, len(stream), size))
    return [event for chunk in chunks for event in events.feed(chunk)]


@given(EVENTS, st.sampled_from([b"\n", b"\r", b"\r\n"]), st.integers(1, 40), st.booleans())
def test_events_are_the_same_however_the_stream_is_cut(events, newline, size, marked):
    lines = []
    for kind, data, name in events:
        lines += [b"event: " + kind, b": note", *(b"data:" + d for d in data), b"id: " + name, b""]
    stream = b"\xef\xbb\xbf" * marked + b"".join(line + newline for line in lines)
    assert read(stream, size) == [Event(kind, b" ".join(data), name) for kind, data, name in events]


@given(st.lists(st.sampled_from([b"data:", b"id:", b"retry:", b"\n", b"\r", b"\0", b"9" * 30])))
def test_any_bytes_give_only_events_within_the_limit(parts):
    for event in read(b"".join(parts), 7, limit=40):
        assert isinstance(event.data, Oversize) or len(event.data) <= 40


def test_only_a_whole_event_moves_the_point_to_resume_from():
    events = EventParser(100)
    assert events.feed(b"id: 1\nretry: 250\n\nid: 2\ndata: half") == []
    assert (events.last_id, events.retry_seconds) == (b"1", 0.25)
    events.restart()
    assert events.feed(b"data: whole\n\n") == [Event(b"message", b"whole")]


def test_the_limit_is_exact():
    [fits, over] = read(b"data: %b\n\ndata: %b\n\n" % (b"x" * 100, b"x" * 101), 9, limit=100)
    assert (fits.data, over.data.size) == (b"x" * 100, 101)


def test_an_event_past_the_limit_costs_no_memory_and_keeps_its_id():
    for filler in b"x" * 65536, b"x" * 1000 + b"\ndata: ":
        events = EventParser(100_000)
        tracemalloc.start()
        events.feed(b'data: {"result":"')
        for _ in range(10_000_000 // len(filler)):
            events.feed(filler)
        large, after = events.feed(b'","id":7}\n\ndata: next\n\n')
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 1_000_000
        assert (bytes(identify(large.data)[0]), after.data) == (b"7", b"next")
