"""Reading a family's whole log again, for its history or for a reply that it once gave."""

import logging
from collections.abc import Iterator
from itertools import islice

import trio

from trioflow.core.queries.history import Past
from trioflow.core.state.facts import Fact
from trioflow.core.state.ids import instance_key
from trioflow.core.state.log import initial_family
from trioflow.errors import Conflict

_FACTS_BETWEEN_YIELDS = 10_000
_logger = logging.getLogger("trioflow")


async def replay_past(facts: Iterator[Fact], instance_id: str) -> Past:
    """A part at a time, since a long log takes a second, and other instances must go on."""
    try:
        past = Past(initial_family(facts), instance_key(instance_id))
        while part := list(islice(facts, _FACTS_BETWEEN_YIELDS)):
            past.take(part)
            await trio.lowlevel.checkpoint()
        past.put_back()
    except Exception as error:
        _logger.exception("The history of instance %s cannot be read.", instance_id)
        message = (
            f"The instance's history cannot be read ({type(error).__name__}). The server's log has the cause."
        )
        raise Conflict(message, code="history_unreadable") from error
    return past
