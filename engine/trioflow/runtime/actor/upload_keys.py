"""Keeping a child's assignee from the uploads of its parent and siblings.

A family signs a link to any of its uploads that a value names: in a file field, an object or plain text. So
the check is on all that such a person sends.
"""

import re
from typing import Any

import msgspec

from trioflow.core.decision import Decision
from trioflow.core.people.visibility import can_see
from trioflow.core.queries.views import view_instance
from trioflow.core.state.callers import Caller
from trioflow.errors import InvalidInput
from trioflow.runtime.services.files import Files
from trioflow.variables.secrets.vault import UPLOAD_KEY

_KEY = re.compile(f"{UPLOAD_KEY}(?![0-9a-f])")
_ESCAPED_DIGIT = re.compile(r"\\\\u00([36][0-9])")
"""Of JSON text inside a string, which a field of the type `object` parses."""


async def refuse_hidden_uploads(files: Files, decision: Decision, caller: Caller, given: Any) -> None:
    family = decision.family
    if not decision.secrets.guarding or can_see(family, family.origin.root, caller):
        return
    text = _ESCAPED_DIGIT.sub(lambda digit: chr(int(digit[1], 16)), repr(given))
    if not (keys := {key for key in _KEY.findall(text) if decision.secrets.file(key)}):
        return
    seen = [each for each in family.instances.values() if can_see(family, each.id, caller)]
    if not seen:
        return  # A service that is only a sender may echo a link, and is shown nothing.
    shown = msgspec.json.encode([view_instance(decision, each, caller) for each in seen]).decode()
    for key in sorted(keys):
        if key not in shown and (await files.find(key)).owner != caller.user:
            raise InvalidInput(
                "Unknown upload key. Name only your own uploads, and those that you are shown."
            )
