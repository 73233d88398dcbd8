"""Facts and snapshots as bytes, and the state that they add up to."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Union

import msgspec

from trioflow.core.state.facts import (
    Fact,
    apply,
    chats,
    conversations,
    effects,
    instances,
    routing,
    runs,
    signals,
    versions,
    work,
)
from trioflow.core.state.family import Family

FACT_TYPES = [
    kind
    for module in (effects, instances, routing, runs, signals, conversations, work, chats, versions)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Fact) and kind is not Fact
]
_AnyFact: Any = Union[tuple(FACT_TYPES)]  # noqa: UP007
_decode_facts = msgspec.json.Decoder(list[_AnyFact]).decode
_decode_family = msgspec.json.Decoder(Family).decode

encode_facts: Callable[[Sequence[Fact]], bytes] = msgspec.json.Encoder().encode
encode_snapshot: Callable[[Family], bytes] = msgspec.json.Encoder().encode


def facts_in(entries: Iterable[bytes]) -> Iterator[Fact]:
    for entry in entries:
        yield from _decode_facts(entry)


def initial_family(facts: Iterator[Fact]) -> Family:
    """The state after the log's first fact, which this takes from the iterator."""
    first = next(facts)
    assert isinstance(first, instances.Created)
    return first.family()


def replay(snapshot: bytes | None, entries: Iterable[bytes] = ()) -> Family:
    facts = facts_in(entries)
    family = initial_family(facts) if snapshot is None else _decode_family(snapshot)
    for fact in facts:
        apply(family, fact)
    return family
