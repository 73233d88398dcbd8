"""What a family can be found by, and the terms under which a store files it.

Terms come in groups that change at different times, and a write replaces only the groups that have changed.
"""

from operator import attrgetter

from msgspec import Struct

FRAGMENT = "~"
"""The field of the terms that are found by their beginning: the suffixes of labels and ids."""
MIN_FRAGMENT_CHARS = 2
MIN_ID_PART_CHARS = 8
_FRAGMENT_CHARS = 16
_ID_STRIDE = 5
"""Every start pays for its id's suffixes, so only each fifth is filed. Any longer part reaches one."""


class Term(Struct, frozen=True, array_like=True, gc=False):
    group: str
    field: str
    value: str


class Facets(Struct, frozen=True, omit_defaults=True):
    version: str = ""
    process_def_id: str = ""
    chat_id: str | None = None
    labels: dict[str, str] = {}
    activities: tuple[str, ...] = ()
    """Those at which the family waits for a person, a signal or a time."""
    task_flows: tuple[str, ...] = ()
    """The flows of the instances that have an open task."""
    escalations: tuple[str, ...] = ()
    """The reasons of the open ones."""
    end_reason: str | None = None
    escalated_at: tuple[str, ...] = ()
    """The activities of the open escalations."""

    @property
    def reasons(self) -> tuple[str, ...]:
        return (self.end_reason,) if self.end_reason else self.escalations


NO_FACETS = Facets()
HAS_TASK = Term("wait", "task", "")
ESCALATED = Term("wait", "escalated", "")
_waits = attrgetter("activities", "task_flows", "escalations", "end_reason", "escalated_at")


def changed_terms(root: str, started_by: str, old: Facets | None, new: Facets) -> dict[str, list[Term]]:
    """All the terms of each group that differs, which is every group if `old` is unknown."""
    groups = {}
    if old is None or (old.version, old.process_def_id) != (new.version, new.process_def_id):
        groups["origin"] = _origin_terms(root, started_by, new)
    if old is None or old.labels != new.labels:
        groups["label"] = _label_terms(new.labels)
    if old is None or _waits(old) != _waits(new):
        groups["wait"] = _wait_terms(new)
    return groups


def _origin_terms(root: str, started_by: str, facets: Facets) -> list[Term]:
    filed_at = range(_ID_STRIDE - 1, len(root) - MIN_ID_PART_CHARS + _ID_STRIDE, _ID_STRIDE)
    return [
        Term("origin", "starter", started_by),
        Term("origin", "version", facets.version),
        Term("origin", "version", facets.process_def_id),
        *([] if facets.chat_id is None else [Term("origin", "chat", facets.chat_id)]),
        *[Term("origin", FRAGMENT, root[at : at + _FRAGMENT_CHARS]) for at in filed_at],
    ]


def label_texts(labels: dict[str, str]) -> list[str]:
    return [f"{name}:{value}" for name, value in labels.items()]


def _label_terms(labels: dict[str, str]) -> list[Term]:
    texts = label_texts(labels)
    suffixes = dict.fromkeys(
        text[at : at + _FRAGMENT_CHARS]
        for text in map(str.casefold, texts)
        for at in range(len(text) - MIN_FRAGMENT_CHARS + 1)
    )
    return [Term("label", "label", text) for text in texts] + [
        Term("label", FRAGMENT, suffix) for suffix in suffixes
    ]


def _wait_terms(facets: Facets) -> list[Term]:
    return [
        *(Term("wait", "activity", each) for each in facets.activities),
        *(Term("wait", "taskFlow", each) for each in facets.task_flows),
        *(Term("wait", "reason", each) for each in facets.reasons),
        *([HAS_TASK] if facets.task_flows else ()),
        *([ESCALATED] if facets.escalations else ()),
    ]


def has_part(root: str, facets: Facets, part: str) -> bool:
    """Whether a label or the id holds `part`, which is case-folded."""
    if len(part) >= MIN_ID_PART_CHARS and part in root:
        return True
    return any(part in text.casefold() for text in label_texts(facets.labels))


def fragments_for(part: str) -> list[str]:
    """Every family that `has_part` is filed under a fragment that begins with one of these."""
    may_be_id = len(part) >= MIN_ID_PART_CHARS and not part.strip("0123456789abcdef")
    return [part[at : at + _FRAGMENT_CHARS] for at in range(_ID_STRIDE if may_be_id else 1)]
