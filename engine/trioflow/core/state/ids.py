"""The form of an instance's id. A root's has no dot, and a child's is its parent's, a dot and its key."""

from collections.abc import Iterator


def child_id(instance_id: str, key: int) -> str:
    return f"{instance_id}.{key}"


def root_id(instance_id: str) -> str:
    return instance_id.partition(".")[0]


def parent_id(instance_id: str) -> str | None:
    return instance_id.rpartition(".")[0] or None


def depth_of(instance_id: str) -> int:
    """How many ancestors the instance has."""
    return instance_id.count(".")


def ids_from_root(instance_id: str) -> Iterator[str]:
    """The ids of the instance's ancestors, the root's first, and then its own."""
    end = -1
    while (end := instance_id.find(".", end + 1)) >= 0:
        yield instance_id[:end]
    yield instance_id


def is_within(instance_id: str, ancestor_id: str) -> bool:
    """Whether it is that instance or one of its descendants."""
    return f"{instance_id}.".startswith(f"{ancestor_id}.")


def instance_key(instance_id: str) -> int:
    """Its key in `Family.instances`. A malformed id gives -1, which no instance has."""
    _, dot, key = instance_id.rpartition(".")
    if not dot:
        return 0
    return int(key) if key.isascii() and key.isdigit() and len(key) < 19 else -1
