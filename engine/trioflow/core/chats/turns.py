"""Moving a chat on: its first open turn begins, or gives way to a later message."""

from trioflow.core.chats.records import decode_record, opening_variables, recall_messages
from trioflow.core.commands import AdvanceTurn
from trioflow.core.create import begin_instance
from trioflow.core.decision import Decision
from trioflow.core.state.facts.chats import TurnBegun
from trioflow.core.work.cancel import abort
from trioflow.variables import VariableError


def advance_turn(decision: Decision, command: AdvanceTurn) -> None:
    """A turn that is interrupted while it waits still begins, so that its message and variables are kept."""
    turn, root = decision.family.turn, decision.family.root
    if turn is None or root.ended_at_ms is not None:
        return
    if turn.stage != "begun":
        earlier = [decode_record(record) for record in command.earlier]
        recall_messages(decision, earlier)
        try:
            variables = opening_variables(decision, root.variables, earlier)
        except VariableError as error:
            abort(decision, root, "failed", str(error), "invalid_input", "the turn could not begin")
            return
        decision.record(TurnBegun(0))
        begin_instance(decision, root, variables, None)
    if command.interrupt:
        why = "a newer message interrupted the turn"
        abort(decision, root, "terminated", "A newer message interrupted this turn.", "interrupted", why)
