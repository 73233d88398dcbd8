"""Reading a family's whole log again, for its history or for a reply that it once gave."""

from collections.abc import Iterator
from itertools import islice

import trio

from trioflow.core.case import instance_key
from trioflow.core.facts import Fact
from trioflow.core.history import Past
from trioflow.core.log import founded

_FACTS_BETWEEN_YIELDS = 10_000


async def replay_past(facts: Iterator[Fact], instance_id: str) -> Past:
    """A part at a time, since a long log takes a second, and other instances must go on."""
    past = Past(founded(facts), instance_key(instance_id))
    while part := list(islice(facts, _FACTS_BETWEEN_YIELDS)):
        past.take(part)
        await trio.lowlevel.checkpoint()
    past.put_back()
    return past
