"""A password's store value: `{"value": "", "secret": CIPHERTEXT}`.

The flow and the variable are the cipher's associated data. The user who gave the password is inside the
ciphertext, so any activity can read it, but only that user can supply the store value again.
"""

from typing import Any

import msgspec

from trioflow.variables.context import VariableContext
from trioflow.variables.values import VariableError, kind_of, parsed

MAX_PASSWORD_LENGTH = 16_384
# The ciphertext is shown, so its length must not tell the password's.
_PADDED_TO_BYTES = 64


def password_text(value: Any) -> str:
    if type(value) not in (str, int):
        got = "a fraction" if type(value) is float else kind_of(value)
        raise VariableError(f"expected a password as text, got {got}")
    text = str(value)
    if len(text) > MAX_PASSWORD_LENGTH:
        raise VariableError(f"a password can have {MAX_PASSWORD_LENGTH:,} characters at most")
    return text


def store_password(value: Any, key: str, user: str, context: VariableContext) -> dict[str, str]:
    given = parsed(value, "{")
    if type(given) is dict and given.keys() == {"value", "secret"} and given["value"] == "":
        ciphertext = str(given["secret"])
        owner, text = _decrypt(ciphertext, key, context)
        if owner != user:
            raise VariableError("this encrypted password was given by another user; type your own")
    else:
        text = password_text(value)
        content = msgspec.json.encode([user, text])
        padding = b" " * (-len(content) % _PADDED_TO_BYTES)
        ciphertext = context.secrets.vault.encrypt(content + padding, _binding(key, context))
    context.secrets.keep_password(text, is_new=True)
    return {"value": "", "secret": ciphertext}


def read_password(stored: dict[str, str], key: str, context: VariableContext) -> str:
    _, text = _decrypt(stored["secret"], key, context)
    context.secrets.keep_password(text)
    return text


def _decrypt(ciphertext: str, key: str, context: VariableContext) -> tuple[str, str]:
    content = context.secrets.vault.decrypt(ciphertext, _binding(key, context))
    return msgspec.json.decode(content, type=tuple[str, str])


def _binding(key: str, context: VariableContext) -> bytes:
    return msgspec.json.encode([context.flow_id, key])
