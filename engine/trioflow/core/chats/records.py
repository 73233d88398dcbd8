"""A turn's record: its messages and the chat's variables, as later turns read them.

A record holds only its own turn's messages, and a turn's log holds none of the earlier ones, so a chat's
storage grows linearly. Its values stay sealed as their family sealed them, and `notes` lets a later turn seal
them again as its own.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from trioflow.core.chats.history import turns_needed
from trioflow.core.chats.transcript import messages_of
from trioflow.core.decision import Decision
from trioflow.core.state.chats import Stage
from trioflow.definition.structs import VariableDefinition
from trioflow.events.contract import Status
from trioflow.variables import Sealer, VariableError
from trioflow.variables.passwords import read_password


class Carried(Struct, array_like=True):
    type: str
    items: str | None
    value: Any


class TurnRecord(Struct, omit_defaults=True):
    status: Status
    messages: list[Any] = []
    variables: dict[str, Carried] = {}
    notes: list[str] = []
    uploads: list[str] = []
    """Of the files that its skills wrote. The others are in `notes`."""
    error: str | None = None
    reason_code: str | None = None


class ChatPosition(Struct, frozen=True):
    """Where a new turn joins its chat."""

    number: int = 1
    stage: Stage = "begun"
    earlier: Sequence[TurnRecord] = ()
    """The latest turns before it, oldest first."""


FIRST_TURN = ChatPosition()
decode_record = msgspec.json.Decoder(TurnRecord).decode


def chat_variables(decision: Decision) -> dict[str, VariableDefinition]:
    return {key: each for key, each in decision.program.root.flow.variables.items() if each.scope == "chat"}


def record_of(decision: Decision) -> TurnRecord:
    family, root = decision.family, decision.family.root
    variables = {
        key: Carried(each.type, each.items, root.variables[key])
        for key, each in chat_variables(decision).items()
        if key in root.variables
    }
    uploads = list(family.files.values())
    messages = messages_of(decision)
    return TurnRecord(root.status, messages, variables, family.secrets, uploads, root.error, root.reason_code)


def recall_messages(decision: Decision, earlier: Sequence[TurnRecord]) -> None:
    """Make the earlier turns' messages this family's `histories`."""
    secrets = decision.secrets
    messages: list[Any] = []
    for record in earlier if turns_needed(decision.program) else ():
        source = Sealer(secrets.vault, record.notes) if record.notes else None
        messages += record.messages if source is None else secrets.adopt(record.messages, source)
    decision.earlier_messages = messages
    decision.variable_states.clear()


def recall_variables(decision: Decision, record: TurnRecord) -> dict[str, Any]:
    """The store values that still fit their declarations, sealed as this family's."""
    secrets = decision.secrets
    source = Sealer(secrets.vault, record.notes)
    context = replace(decision.variable_context(decision.family.root.flow_id, None), secrets=source)
    values = {}
    for key, declared in chat_variables(decision).items():
        carried = record.variables.get(key)
        if carried is None or (carried.type, carried.items) != (declared.type, declared.items):
            continue
        if declared.type == "password" and carried.value is not None:
            secrets.adopt_secret(read_password(carried.value, key, context), source)
        elif declared.type == "file":
            for file in carried.value or ():
                if upload := source.file(file.get("key", "")):
                    secrets.keep_file(upload)
        values[key] = secrets.adopt(carried.value, source)
    return values


def opening_variables(
    decision: Decision, own: dict[str, Any], earlier: Sequence[TurnRecord]
) -> dict[str, Any]:
    """What a turn's start gave wins over what the chat carries, and that over a default."""
    turn = decision.family.turn
    assert turn is not None
    carried = recall_variables(decision, earlier[-1]) if earlier else {}
    values = own | {key: value for key, value in carried.items() if key in own and key not in turn.given}
    for key, declared in chat_variables(decision).items():
        is_missing = values.get(key, True) is None or (declared.type == "file" and values.get(key) == [])
        if declared.required and is_missing:
            raise VariableError(f"variable {key!r}: it is required, and the chat has no value for it")
    return values
