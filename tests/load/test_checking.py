import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trioflow_load.checking import BadStream, StreamCheck
from trioflow_load.tally import Tally, percentile_ms

HEARTBEAT = b'event: flow_heartbeat\ndata: {"eventType":"flow_heartbeat"}\n\n'


def frame(seq, name="flow_token", frame_id=None, **fields):
    event = {
        "eventType": name,
        "seq": seq,
        "processInstId": "a",
        "timestamp": 1,
        "text": "合同\u2028\n\nid: 9",
    }
    data = json.dumps(event | fields, ensure_ascii=False)
    return f"id: {frame_id or seq}\nevent: {name}\ndata: {data}\n\n".encode()


@given(st.integers(1, 300))
def test_events_are_the_same_however_the_bytes_are_split(size):
    stream = frame(1) + b": keep-alive\n\n" + frame(2) + HEARTBEAT + frame(3, "flow_completed")
    check = StreamCheck()
    events = [event for at in range(0, len(stream), size) for event in check.feed(stream[at : at + size])]
    assert [event.seq for event in events] == [1, 2, 3]
    assert (check.gaps, check.duplicates, check.final) == (0, 0, events[-1])


@pytest.mark.parametrize(
    ("seqs", "gaps", "duplicates"), [([2, 3], 1, 0), ([1, 3, 2], 1, 1), ([1, 2, 1, 2, 3], 0, 2)]
)
def test_order_is_checked_from_the_first_event(seqs, gaps, duplicates):
    check = StreamCheck()
    check.feed(b"".join(map(frame, seqs)))
    assert (check.gaps, check.duplicates) == (gaps, duplicates)


def test_half_an_event_is_forgotten_with_its_connection():
    check = StreamCheck()
    check.feed(frame(1) + frame(2)[:40])
    check.reconnect()
    assert [event.seq for event in check.feed(frame(2))] == [2]


def test_the_end_of_a_child_is_not_the_end_of_the_stream():
    check = StreamCheck()
    check.feed(frame(1, "flow_completed", parentInstId="root"))
    assert check.final is None


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        (frame(1, frame_id=2), "id was not its seq"),
        (frame(1, "flow_completed") + frame(2, "flow_completed"), "after the final one"),
        (b"id: 1\ndata: {\n\n", "could not be read"),
    ],
)
def test_a_malformed_stream_is_named(stream, reason):
    with pytest.raises(BadStream, match=reason):
        StreamCheck().feed(stream)


def test_percentiles_are_of_all_generators_together():
    fast, slow = Tally(0), Tally(0)
    for milliseconds in range(1, 101):
        (fast if milliseconds <= 90 else slow).time("run", milliseconds)
    fast.merge(slow)
    histogram = fast.total().timings["run"]
    assert [percentile_ms(histogram, share) for share in (0.5, 0.95, 1)] == [50, 95, 100]
