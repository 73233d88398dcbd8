"""What has happened to a family, in the past tense. Each fact knows how it changes the state.

Facts are stored by their tag and field position, so a tag never changes, and a new field goes last and has
a default.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct

from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.runs import Run

_Id = TypeVar("_Id")


class Fact(Struct, tag=True, array_like=True, gc=False):
    instance: int

    def apply(self, family: Family, instance: InstanceState) -> None:
        """A fact that only history reads changes nothing."""

    def scopes_changed(self, instance: InstanceState) -> Iterable[int]:
        """The scopes in which this fact may let something start or end. It is asked before `apply`."""
        return ()


def apply(family: Family, fact: Fact) -> None:
    fact.apply(family, family.instances[fact.instance])


def without(ids: tuple[_Id, ...], member: _Id) -> tuple[_Id, ...]:
    return () if ids == (member,) else tuple(filter(member.__ne__, ids))


def run_and_callers(family: Family, instance: InstanceState, run_id: int) -> list[tuple[InstanceState, Run]]:
    """A run, the run whose child its instance is, and so on up to the root."""
    runs = [(instance, instance.runs[run_id])]
    while parent := instance.parent:
        instance = family.instances[parent.instance]
        runs.append((instance, instance.runs[parent.run]))
    return runs
