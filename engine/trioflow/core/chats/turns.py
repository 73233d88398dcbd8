"""Moving a chat on: its first open turn begins, or gives way to a later message."""

from trioflow.core.chats.records import chat_variables, decode_record, opening_variables, recall_messages
from trioflow.core.commands import AdvanceTurn
from trioflow.core.create import add_first_run
from trioflow.core.decision import Decision
from trioflow.core.state.facts.chats import TurnBegun
from trioflow.core.state.facts.instances import VariablesChanged
from trioflow.core.work.cancel import abort
from trioflow.events.contract import UpdateVariables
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
        carried = {key: variables[key] for key in chat_variables(decision) if key in variables}
        decision.record(VariablesChanged(0, carried, {}))
        if carried:
            decision.announce(root, UpdateVariables(variables=carried, appended={}))
        add_first_run(decision, root)
    if command.interrupt:
        why = "a newer message interrupted the turn"
        abort(decision, root, "terminated", "A newer message interrupted this turn.", "interrupted", why)
