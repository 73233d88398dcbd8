"""One stream's bytes in, its events out, and a count of what was wrong with their order."""

import re
from typing import Any

import msgspec
from msgspec import Struct

_FRAME = re.compile(rb"^id: ?(\d+)\n(?:event:.*\n)?data:(.*)\n\n", re.MULTILINE)
_FINAL_EVENTS = ("flow_completed", "flow_failed")


class BadStream(Exception):
    pass


class Event(Struct, rename="camel", gc=False):
    """The fields that a simulated person needs, of any event."""

    event_type: str
    seq: int
    process_inst_id: str
    timestamp: int
    parent_inst_id: str | None = None
    activity_id: str = ""
    activity_inst_id: str = ""
    confirm_id: str | None = None
    config: dict[str, Any] | None = None
    failed_activity_id: str = ""
    reason_code: str | None = None
    stage: str = ""
    event: str = ""
    turn: int | None = None
    attempt: int | None = None


_decoder = msgspec.json.Decoder(Event)


class StreamCheck:
    """It lasts over any number of connections to the stream of one root instance."""

    def __init__(self) -> None:
        self.last_seq = 0
        self.gaps = 0
        self.duplicates = 0
        self.final: Event | None = None
        self._unfinished = b""

    def reconnect(self) -> None:
        self._unfinished = b""

    def feed(self, data: bytes) -> list[Event]:
        """The new events that `data` completes. Comments and heartbeats have no id, and are passed over."""
        whole, end, self._unfinished = (self._unfinished + data).rpartition(b"\n\n")
        events = []
        for frame_id, line in _FRAME.findall(whole + end):
            try:
                event = _decoder.decode(line)
            except (msgspec.DecodeError, UnicodeError):
                raise BadStream("an event could not be read") from None
            if event.seq != int(frame_id):
                raise BadStream("an event's id was not its seq")
            if event.seq <= self.last_seq:
                self.duplicates += 1
                continue
            if self.final is not None and event.event_type != "flow_archived":
                raise BadStream("an event came after the final one")
            self.gaps += event.seq > self.last_seq + 1
            self.last_seq = event.seq
            if event.event_type in _FINAL_EVENTS and event.parent_inst_id is None:
                self.final = event
            events.append(event)
        return events
