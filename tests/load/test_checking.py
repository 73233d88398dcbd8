import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trioflow_load.clients.checking import BadStream, StreamCheck
from trioflow_load.clients.protocol_checks import AguiCheck, ChatCheck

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


def chunk(text=None, finish=None, index=0):
    return json.dumps({"choices": [{"index": index, "delta": {"content": text}, "finish_reason": finish}]})


def agui(*names):
    return [json.dumps({"type": name, "messageId": "m", "delta": "x", "message": "why"}) for name in names]


STARTED, FINISHED = "RUN_STARTED", "RUN_FINISHED"
OPEN, TEXT, CLOSE = "TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"


@pytest.mark.parametrize(
    ("kind", "events", "tokens", "is_complete"),
    [
        (
            ChatCheck,
            [chunk(""), chunk("a"), chunk("b", "stop"), '{"choices": [], "usage": {}}', "[DONE]"],
            2,
            True,
        ),
        (ChatCheck, [chunk("a"), chunk(None, "length")], 1, True),
        (ChatCheck, [chunk("a"), "[DONE]"], 1, False),
        (ChatCheck, [chunk("a", "stop"), chunk("b", index=1)], 2, False),
        (AguiCheck, agui(STARTED, OPEN, TEXT, "CUSTOM", TEXT, CLOSE, FINISHED), 2, True),
        (AguiCheck, agui(STARTED, "TEXT_MESSAGE_CHUNK", FINISHED), 1, True),
        (AguiCheck, agui(STARTED, OPEN, TEXT, CLOSE), 1, False),
    ],
)
def test_another_protocols_stream_is_complete_only_with_its_ending(kind, events, tokens, is_complete):
    check = kind()
    assert sum(check.feed(each) is not None for each in events) == tokens
    assert check.is_complete == is_complete


@pytest.mark.parametrize(
    ("kind", "events", "reason"),
    [
        (ChatCheck, ['{"error": {"message": "overloaded"}}'], "reported an error: overloaded"),
        (ChatCheck, [chunk("a", "error")], "reported an error"),
        (ChatCheck, [chunk("a", "stop"), chunk("b")], "text came after the finish reason"),
        (ChatCheck, ["[DONE]", chunk("b")], "after the final one"),
        (ChatCheck, ["{"], "could not be read"),
        (AguiCheck, agui(OPEN), "TEXT_MESSAGE_START came outside a run"),
        (AguiCheck, agui(STARTED, STARTED), "RUN_STARTED came during a run"),
        (AguiCheck, agui(STARTED, FINISHED, TEXT), "came outside a run"),
        (AguiCheck, agui(STARTED, TEXT), "a message that was not open"),
        (AguiCheck, agui(STARTED, OPEN, OPEN), "a message that was open"),
        (AguiCheck, agui(STARTED, "TOOL_CALL_START", FINISHED), "with a tool call still open"),
        (AguiCheck, agui(STARTED, "RUN_ERROR"), "the run failed: why"),
    ],
)
def test_what_is_wrong_in_another_protocols_stream_is_named(kind, events, reason):
    with pytest.raises(BadStream, match=reason):
        list(map(kind().feed, events))
