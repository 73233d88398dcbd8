"""The query for a page of families, newest first."""

from typing import NamedTuple


class Filter(NamedTuple):
    """The rows of an index that ends in `root`, whose earlier columns have the given values."""

    table: str
    columns: str
    values: str

    def last_root(self, comparison: str, bound: str) -> str:
        # Given a plain equality, PostgreSQL may choose to walk all roots and test each.
        key = f"{self.columns}, root"
        return (
            f"(SELECT root FROM {self.table} WHERE ({self.columns}) >= ({self.values})"
            f" AND ({key}) {comparison} ({self.values}, coalesce({bound}, ''))"
            f" ORDER BY {key.replace(',', ' DESC,')} DESC LIMIT 1)"
        )

    def holds(self, root: str) -> str:
        return f"(SELECT 1 FROM {self.table} WHERE ({self.columns}, root) = ({self.values}, {root})) = 1"


def families_page(filters: list[Filter]) -> str:
    """Each filter in turn skips to the next root that it holds, so the rarest one sets the pace.

    A plain query follows one index, and reads all of it when another filter holds few roots.
    """
    if not filters:
        return "SELECT root, body FROM families WHERE root < :before ORDER BY root DESC LIMIT :limit"

    def candidate(below: str) -> str:
        found = filters[0].last_root("<", below)
        for other in filters[1:]:
            found = other.last_root("<=", found)
        return found

    holds = " AND ".join(each.holds("walk.found") for each in filters)
    return f"""
        WITH RECURSIVE walk (found) AS (
            SELECT {candidate(":before")} UNION ALL
            SELECT {candidate("walk.found")} FROM walk WHERE walk.found IS NOT NULL)
        SELECT found, (SELECT body FROM families WHERE root = walk.found) FROM walk WHERE {holds} LIMIT :limit
    """


def families_among(filters: list[Filter], elements: str) -> str:
    """`elements` is a table of roots, in its column `value`."""
    holds = " AND ".join(each.holds("given.value") for each in filters) or "TRUE"
    return f"""
        SELECT root, body FROM families WHERE root IN (SELECT given.value FROM {elements} given WHERE {holds})
        AND root < :before ORDER BY root DESC LIMIT :limit
    """
