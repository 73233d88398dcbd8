"""The users and roles that a flow lists as `assignees` or `senders`, with their templates expanded."""

from typing import Any

from trioflow.core.run_context import RunContext
from trioflow.definition.expressions.compiling import ExpressionError, compile_template
from trioflow.variables import plain


def expand_names(ctx: RunContext, key: str, written: tuple[str, ...]) -> tuple[str, ...]:
    """Each entry can come to one name or to a list of names. `key` is for the error."""
    rendered: list[Any] = plain(compile_template(written)(ctx.names()))
    names = [name for entry in rendered for name in (entry if isinstance(entry, list) else [entry])]
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ExpressionError(f"`{key}` must come to one or more names, each of them text")
    # A name is never sealed, since a user whose name is someone's password must still get their tasks.
    if any(name not in written and ctx.decision.secrets.is_given(name) for name in names):
        raise ExpressionError(f"`{key}` cannot be made from a password")
    return tuple(dict.fromkeys(name.strip() for name in names))
