"""An event becomes one line of JSON, once. The store and every reader get those same bytes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Union

import msgspec

from trioflow.events.contract import EVENT_TYPES, Event, scene_event

_AnyEvent: Any = Union[tuple(EVENT_TYPES.values())]  # noqa: UP007
_decoder = msgspec.json.Decoder(_AnyEvent)
_HEAD = re.compile(rb'\{"eventType":"([^"]*)",(?:"seq":(\d+),)?"processInstId":"([^"]*)"')
_SEQ = re.compile(rb'^(\{"eventType":"[^"]*","seq":)(\d+)', re.MULTILINE)

encode_events: Callable[[Sequence[Event]], bytes] = msgspec.json.Encoder().encode_lines


def decode_events(lines: bytes) -> list[Event]:
    try:
        return _decoder.decode_lines(lines)
    except msgspec.ValidationError:
        # A scene's events are named by its flow, so no decoder knows them beforehand.
        return [_decode_line(line) for line in lines.splitlines()]


def _decode_line(line: bytes) -> Event:
    name = head(line)[0].decode()
    return msgspec.json.decode(line, type=EVENT_TYPES.get(name) or scene_event(name))


class _Head(msgspec.Struct, rename="camel", gc=False):
    event_type: str
    seq: int
    process_inst_id: str


_decode_heads = msgspec.json.Decoder(_Head).decode_lines


def are_intact(lines: bytes, last_seq: int) -> bool:
    """Whether stored bytes are still one line of JSON for each event up to `last_seq`."""
    try:
        seqs = [each.seq for each in _decode_heads(lines.decode())]
    except (msgspec.DecodeError, UnicodeError):
        return False
    return seqs == list(range(last_seq - lines.count(b"\n") + 1, last_seq + 1))


def head(line: bytes) -> tuple[bytes, bytes | None, bytes]:
    """An encoded event's type, `seq` and instance."""
    match = _HEAD.match(line)
    assert match is not None
    return match[1], match[2], match[3]


def renumbered(lines: bytes, offset: int) -> bytes:
    """The same events, with `offset` added to each `seq`."""
    return _SEQ.sub(lambda match: b"%b%d" % (match[1], int(match[2]) + offset), lines)


def sse_frames(lines: bytes) -> bytes:
    frames = []
    for line in lines.splitlines():
        name, seq, _ = head(line)
        if seq is None:
            frames.append(b"event: %b\ndata: %b\n\n" % (name, line))
        else:
            frames.append(b"id: %b\nevent: %b\ndata: %b\n\n" % (seq, name, line))
    return b"".join(frames)
