"""Every reader gets exactly the log: in order, with no gap, no repeat and nothing uncommitted."""

from trioflow.events.encoding import head
from trioflow.sim.harness.trace import Committed, Received, Trace, on
from trioflow.sim.invariants.base import Invariant


class ReadersGetTheLog(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._seq = 0
        self._root_bytes = 0
        self._child_lines = bytearray()

    @on(Committed)
    def check_numbering(self, committed: Committed) -> None:
        write = committed.write
        first = int(head(write.events)[1] or 0) if write.events else self._seq + 1
        if first != self._seq + 1 or write.last_seq != self._seq + write.events.count(b"\n"):
            self.broken(f"After event {self._seq} the log goes on with events {first} to {write.last_seq}.")
        self._seq = write.last_seq

    @on(Received)
    def compare(self, received: Received) -> None:
        log = self.trace.log
        if received.instance_id != self.trace.root:
            self._compare_child(received)
        elif not log.startswith(received.lines, self._root_bytes):
            expected = log.count(b"\n", 0, self._root_bytes) + 1
            self.broken(
                f"A reader that was due event {expected} got {received.lines.count(10)} from event "
                f"{int(head(received.lines)[1] or 0)} on, which differ from the log. It ends at {self._seq}."
            )
        else:
            self._root_bytes += len(received.lines)
            if received.is_all and (self._root_bytes < len(log) or not self.trace.ended.is_set()):
                self.broken("A reader's stream closed before the instance's last event.")

    def _compare_child(self, received: Received) -> None:
        self._child_lines += received.lines
        if received.is_all:
            child = received.instance_id.encode() + b"."
            lines = bytes(self.trace.log).splitlines(keepends=True)
            own = (line for line in lines if child[:-1] in line and (head(line)[2] + b".").startswith(child))
            if b"".join(own) != self._child_lines:
                self.broken("A child's stream differs from its part of the log.")
