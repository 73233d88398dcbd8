"""Variable state with no engine around it."""

import random

import msgspec

from trioflow.definition.structs import VariableDefinition
from trioflow.variables import Sealer, VariableContext, Vault, WorkflowVariableState, commit_changes

KEY = bytes(range(32))
OTHER_KEY = bytes(range(1, 33))
PUBLIC_URL = "https://flows.example"
HOUR_MS = 3_600_000


class Clock:
    def __init__(self):
        self.now_ms = 1_800_000_000_000

    def __call__(self):
        return self.now_ms


def vault_with(*keys, clock=None, public_url=PUBLIC_URL):
    return Vault(
        keys or [KEY], public_url=public_url, now_ms=clock or Clock(), random_bytes=random.Random(1).randbytes
    )


def declare(**declarations):
    """A declaration is a type's name, or its keys as a flow file has them."""
    written = {key: {"type": each} if isinstance(each, str) else each for key, each in declarations.items()}
    return msgspec.convert(written, dict[str, VariableDefinition])


def create(declarations, inputs=None, *, parent=None, vault=None, flow_id="flow", user="ann", **context):
    secrets = parent.context.secrets if parent else Sealer(vault or vault_with())
    return WorkflowVariableState.create(
        declarations, inputs or {}, VariableContext(flow_id, user, secrets, **context), parent
    )


def restarted(state, vault=None):
    """The state as an engine would load it, from nothing but JSON."""
    secrets = state.context.secrets
    store, notes = msgspec.json.decode(msgspec.json.encode([state.to_store_record(), secrets.take_secrets()]))
    context = msgspec.structs.replace(state.context, secrets=Sealer(vault or secrets.vault, notes))
    return WorkflowVariableState(state.declarations, store, context)


def update(state, *updates):
    draft = state.draft()
    for each in updates:
        draft.update(*each)
    commit_changes(state.store, draft.assigned, draft.appended)
    return draft


async def pieces(*chunks):
    for chunk in chunks:
        yield chunk
