"""Asking the embedding program for an instance's external and runtime-only values."""

import inspect
import logging

import trio

from trioflow.core.decision import Provided
from trioflow.errors import Unavailable
from trioflow.runtime.seams import Provider, Subject, Values
from trioflow.user_code import is_shutdown

NOTHING_PROVIDED = Provided()
PATIENCE_SECONDS = 10
_logger = logging.getLogger("trioflow")


class ProviderFailed(Unavailable):
    """Unlike a failure of the store, this concerns one instance."""


async def ask_provider(provider: Provider | None, subject: Subject) -> Values:
    if provider is None or not callable(provider):
        return provider or {}
    try:
        values = provider(subject)
        if not inspect.isawaitable(values):
            return dict(values)
        with trio.move_on_after(PATIENCE_SECONDS):
            return dict(await values)
    except BaseException as error:
        if is_shutdown(error):
            raise
        await trio.lowlevel.checkpoint_if_cancelled()
        # Its message is left out, since it might quote the very secret that it was asked for.
        raise _failed(f"raised {type(error).__name__}", subject) from error
    raise _failed(f"did not answer within {PATIENCE_SECONDS} s", subject)


def _failed(how: str, subject: Subject) -> ProviderFailed:
    problem = f"A provider of values {how}."
    _logger.error("%s It was asked about instance %s.", problem, subject.process_inst_id)
    return ProviderFailed(problem)
