"""Asking the embedding program for an instance's external and runtime-only values."""

import inspect
import logging

import trio

from trioflow.core.decision import Provided
from trioflow.errors import Unavailable
from trioflow.runtime.seams import Provider, Subject, Values
from trioflow.user_code import is_shutdown

NOTHING_PROVIDED = Provided()
_logger = logging.getLogger("trioflow")


class ProviderFailed(Unavailable):
    """Unlike a failure of the store, this concerns one instance."""


async def ask_provider(provider: Provider | None, subject: Subject) -> Values:
    if provider is None or not callable(provider):
        return provider or {}
    try:
        values = provider(subject)
        return dict(await values if inspect.isawaitable(values) else values)
    except BaseException as error:
        if is_shutdown(error):
            raise
        await trio.lowlevel.checkpoint_if_cancelled()
        # Its message is left out, since it might quote the very secret that it was asked for.
        problem = f"A provider of values raised {type(error).__name__}."
        _logger.error("%s It was asked about instance %s.", problem, subject.process_inst_id)
        raise ProviderFailed(problem) from error
