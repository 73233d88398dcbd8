"""No password is in any byte that is stored, streamed or replied."""

import re

import msgspec

from trioflow.errors import Refused
from trioflow.events.contract import FlowThinking, FlowToken
from trioflow.sim.harness.trace import Committed, Replied, Trace, on
from trioflow.sim.invariants.base import Invariant

_INVENTED = re.compile(rb"password-[0-9a-f]{10}")


class NoPasswordShown(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._streamed: dict[tuple[type, str, int, int], str] = {}

    @on(Committed)
    def check_entry(self, committed: Committed) -> None:
        write = committed.write
        self._search(write.events, "an event")
        self._search(write.facts, "the log")
        if write.snapshot is not None:
            self._search(write.snapshot, "a snapshot")
        if write.indexes is not None:
            for _, receipt in write.indexes.receipts:
                self._search(receipt, "a stored reply")
            if write.indexes.turn is not None:
                self._search(write.indexes.turn.record, "the record of a chat's turn")

    @on(FlowToken, FlowThinking)
    def check_pieces(self, event: FlowToken | FlowThinking) -> None:
        if self.trace.passwords:
            stream = (type(event), event.activity_inst_id, event.turn, event.attempt)
            text = self._streamed.get(stream, "") + (
                event.text if isinstance(event, FlowToken) else event.thinking
            )
            self._search(msgspec.json.encode(text), "streamed text, across its tokens")
            self._streamed[stream] = text[-max(map(len, self.trace.passwords)) :]

    @on(Replied)
    def check_reply(self, replied: Replied) -> None:
        if self.trace.passwords:
            reply = str(replied.reply) if isinstance(replied.reply, Refused) else replied.reply
            self._search(msgspec.json.encode(reply), "a reply")

    def _search(self, content: bytes, where: str) -> None:
        found = b"password-" in content and _INVENTED.search(content) is not None
        for password in self.trace.passwords:
            found = found or msgspec.json.encode(password)[1:-1] in content
        if found:
            self.broken(f"A password's plain text is in {where}.")
