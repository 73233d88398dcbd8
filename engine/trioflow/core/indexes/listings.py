"""What an instance's view lists of its descendants, kept between the replies of a large family."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, Generic, TypeVar

from trioflow.core.state.facts import Fact
from trioflow.core.state.family import Family, InstanceState

T = TypeVar("T")


class Listing(Generic[T]):
    """Items in the order of their ranks. Each belongs to an instance, whose items are replaced together."""

    def __init__(self) -> None:
        self._items: dict[Any, T] = {}
        self._ranks: dict[int, Iterable[Any]] = {}
        self._is_sorted = True

    def __len__(self) -> int:
        return len(self._items)

    def replace(self, key: int, items: Mapping[Any, T]) -> None:
        for rank in self._ranks.pop(key, ()):
            if rank not in items:
                del self._items[rank]
        for rank, item in items.items():
            if self._items and rank not in self._items and rank < next(reversed(self._items)):
                self._is_sorted = False
            self._items[rank] = item
        if items:
            self._ranks[key] = tuple(items)

    def as_list(self) -> list[T]:
        if not self._is_sorted:
            self._items = {rank: self._items[rank] for rank in sorted(self._items)}
            self._is_sorted = True
        return list(self._items.values())


class Listings:
    """For one instance and one caller."""

    def __init__(self, known_secrets: object) -> None:
        self.known_secrets = known_secrets
        self.children: Listing[Any] = Listing()
        self.tasks: Listing[Any] = Listing()
        self.recallable: Listing[Any] = Listing()
        self.pauses: Listing[Any] = Listing()
        self.changed: set[int] = set()
        """The keys of the instances whose items are out of date."""
        self._noted: tuple[list[Fact], int] = [], 0

    def note(self, facts: list[Fact]) -> None:
        """A turn's list of facts grows, and may be given again."""
        earlier, count = self._noted
        self.changed.update(fact.instance for fact in facts[count if facts is earlier else 0 :])
        self._noted = facts, len(facts)

    def take_changed(self, family: Family) -> list[int]:
        """With their ancestors, since a descendant's facts decide what can be done with those."""
        keys: set[int] = set()
        for key in self.changed:
            while key not in keys:
                keys.add(key)
                key = parent_key(family, key)
        self.changed.clear()
        return sorted(keys)


def parent_key(family: Family, key: int) -> int:
    """The root counts as its own parent."""
    if (instance := family.instances.get(key)) is None:
        return family.ended[key].parent
    return instance.parent.instance if instance.parent else 0


class EndedChildren:
    """`Family.ended` by parent. That only grows, so its newest rows are all that an update reads."""

    def __init__(self, family: Family) -> None:
        self._rows = family.ended
        self._keys: defaultdict[int, list[int]] = defaultdict(list)
        self._count = 0

    def of(self, parent: InstanceState) -> list[int]:
        for key, row in islice(reversed(self._rows.items()), len(self._rows) - self._count):
            self._keys[row.parent].append(key)
        self._count = len(self._rows)
        return self._keys.get(parent.key, [])
