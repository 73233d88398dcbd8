"""A chat's turns run one at a time and in order, and each takes over what those before it left."""

from typing import Any

from trioflow.core.chats.records import chat_variables
from trioflow.core.state.chats import ChatTurn
from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.sim.harness.trace import Called, Committed, Trace, on
from trioflow.sim.invariants.base import Invariant


def _turn(trace: Trace) -> ChatTurn:
    assert trace.family.turn is not None
    return trace.family.turn


def _plain(trace: Trace, value: Any) -> Any:
    return trace.decision().secrets.unseal_without_signatures(value)


class TurnsInOrder(Invariant):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._opening: dict[str, Any] | None = None
        self._has_begun = False

    def _earlier(self) -> list[Trace]:
        others = (each for each in self.trace.chat if each.root and each is not self.trace)
        before = [each for each in others if _turn(each).number <= _turn(self.trace).number]
        return sorted(before, key=lambda each: _turn(each).number)

    def _heard(self) -> list[Trace]:
        """Without the turns that were terminated while they waited."""
        return [each for each in self._earlier() if _turn(each).stage == "begun"]

    @on(VariablesChanged)
    def note_opening(self, changed: VariablesChanged) -> None:
        if self.trace.chat and self._opening is None and _turn(self.trace).stage == "begun":
            self._opening = dict(changed.assigned)

    @on(Committed)
    def check_begin(self, _: Committed) -> None:
        trace = self.trace
        if not trace.chat or self._has_begun:
            return
        turn, earlier, chat = _turn(trace), self._earlier(), self.world.plan.program.root.flow.chat
        if [_turn(each).number for each in earlier] != list(range(1, turn.number)):
            self.broken(f"The turn {turn.number} does not follow one turn of each lower number.")
        if self._opening is None:
            if chat is not None and chat.if_busy == "REJECT":
                self.broken("A turn waits in a chat that rejects a second message.")
            return
        self._has_begun = True
        if any(each.family.root.ended_at_ms is None for each in earlier):
            self.broken(f"The turn {turn.number} began before an earlier one had ended.")
        for last in self._heard()[-1:]:
            for key in (key for key in chat_variables(trace.decision()) if key not in turn.given):
                if _plain(trace, self._opening[key]) != _plain(last, last.family.root.variables[key]):
                    self.broken(f"The variable {key!r} is not what the turn before left.")

    @on(Called)
    def check_history(self, called: Called) -> None:
        if not self.trace.chat or called.work.job.kind != "model":
            return
        sent = called.work.histories()
        calls = [call["id"] for message in sent for call in message.get("tool_calls", ())]
        if calls != [message["tool_call_id"] for message in sent if message["role"] == "tool"]:
            self.broken("A model was sent a tool call without its result, or a result without its call.")
        asked = [_plain(each, _turn(each).message) for each in self._heard() if _turn(each).message]
        users = (message for message in self._histories() if message["role"] == "user")
        found, chat = [message["content"] for message in users], self.world.plan.program.root.flow.chat
        assert chat is not None
        is_whole = found == asked or len(self._heard()) > chat.history
        if found != asked[len(asked) - len(found) :] or not is_whole:
            self.broken("A turn's `histories` are not the latest messages of its chat, once each.")

    def _histories(self) -> Any:
        decision = self.world.machine.engine.host.actors[self.trace.root].decision
        return decision.secrets.unseal_without_signatures(decision.histories)
