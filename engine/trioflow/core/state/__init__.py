"""Everything that a family (a root instance and its descendants) is doing, as data.

`family` is the top of the state, and the modules beside it hold its parts. Only the `facts` change it, and
`log` turns them into bytes and back. One counter numbers the family's runs, jobs, timers, tasks and children,
so a higher number always came later. Values are in their stored form, with passwords sealed. Apart from a
variable's list, they are never changed in place.
"""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from msgspec import Struct

Plain: TypeAlias = object
"""A value as an expression or a job gives it, which may hold a password in the clear."""
Stored: TypeAlias = "bool | int | float | str | Sequence[Stored] | Mapping[str, Stored] | None"
"""A value that may enter the state. mypy refuses a `Plain` here, until `Decision.stored` has sealed it."""


class Value(Struct, frozen=True, array_like=True, gc=False):
    """Stored by position, so a new field goes last and has a default."""
