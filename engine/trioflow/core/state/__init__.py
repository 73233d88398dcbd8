"""Everything that a family (a root instance and its descendants) is doing, as data.

`family` is the top of the state, and the modules beside it hold its parts. Only the `facts` change it, and
`log` turns them into bytes and back. One counter numbers the family's runs, jobs, timers, tasks and children,
so a higher number always came later. Values are in their stored form, with passwords sealed. Apart from a
variable's list, they are never changed in place.
"""

from msgspec import Struct


class Value(Struct, frozen=True, array_like=True, gc=False):
    """Stored by position, so a new field goes last and has a default."""
