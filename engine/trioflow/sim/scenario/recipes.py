"""Values in a scenario: JSON in which `oneOf`, `between`, `listOf` and templates may stand anywhere."""

from collections.abc import Callable
from random import Random
from typing import Any, TypeVar

from trioflow.definition.expressions.compiling import ExpressionError, compile_template, names_in
from trioflow.definition.reading.documents import Document, Place
from trioflow.errors import InvalidInput

T = TypeVar("T")
Recipe = Callable[[Random, dict[str, Any]], Any]
"""Draws a value. The names are those that its templates may read."""
MAX_LIST = 100_000
_FORMS = {"oneOf": ("weights",), "between": (), "listOf": ("count",)}


class ScenarioError(InvalidInput):
    """A mistake in a scenario that shows only once it runs."""


def checked(document: Document, place: Place, make: Callable[[], T]) -> T | None:
    """What `make` gives, or None once its error has been reported to the document."""
    try:
        return make()
    except (ValueError, InvalidInput, ExpressionError) as error:
        document.report(place, str(error))
        return None


def compile_recipe(document: Document, place: Place, written: Any, names: tuple[str, ...]) -> Recipe:
    """Its mistakes are reported to the document."""
    recipe = checked(document, place, lambda: _compile(document, place, written, names))
    return recipe or (lambda dice, scope: None)


def _compile(document: Document, place: Place, written: Any, names: tuple[str, ...]) -> Recipe:
    def part(value: Any, *keys: str | int, adding: tuple[str, ...] = ()) -> Recipe:
        return compile_recipe(document, (*place, *keys), value, names + adding)

    if isinstance(written, list):
        elements = [part(each, index) for index, each in enumerate(written)]
        return lambda dice, scope: [element(dice, scope) for element in elements]
    if not isinstance(written, dict):
        return _template(document, place, written, names)
    if (form := next((key for key in _FORMS if key in written), None)) is None:
        members = {key: part(value, key) for key, value in written.items()}
        return lambda dice, scope: {key: member(dice, scope) for key, member in members.items()}
    for key in written:
        if key != form and key not in _FORMS[form]:
            document.report_unknown((*place, key), "key", key, _FORMS[form])
    given = written[form]
    if form == "between":
        return _between(given)
    if form == "listOf":
        element, count = (
            part(given, form, adding=("index",)),
            part(_checked_count(written.get("count", 3)), "count"),
        )
        return lambda dice, scope: [
            element(dice, scope | {"index": index}) for index in range(count(dice, scope))
        ]
    if not isinstance(given, list) or not given:
        raise ValueError("`oneOf` takes a list of one or more values")
    weights = written.get("weights", [1] * len(given))
    if not _are_numbers(weights, len(given)) or min(weights) < 0 or not sum(weights):
        raise ValueError("`weights` takes a number from 0 up for each value of `oneOf`, not all of them 0")
    options = [part(each, form, index) for index, each in enumerate(given)]
    return lambda dice, scope: dice.choices(options, weights)[0](dice, scope)


def _template(document: Document, place: Place, written: Any, names: tuple[str, ...]) -> Recipe:
    render = compile_template(written)
    for name in sorted(names_in(written).difference(names)):
        document.report_unknown(place, "name", name, names)

    def recipe(dice: Random, scope: dict[str, Any]) -> Any:
        try:
            return render(scope)
        except ExpressionError as error:
            raise ScenarioError(f"{document.name}:{document.lines.get(place, 1)}: {error}") from None

    return recipe


def _are_numbers(values: Any, count: int) -> bool:
    return isinstance(values, list) and len(values) == count and all(type(v) in (int, float) for v in values)


def _between(ends: Any) -> Recipe:
    if not _are_numbers(ends, 2) or ends[0] > ends[1]:
        raise ValueError("`between` takes two numbers without quotes, the lower first")
    low, high = ends
    if type(low) is type(high) is int:
        return lambda dice, scope: dice.randint(low, high)
    return lambda dice, scope: min(max(round(dice.uniform(low, high), 4), low), high)


def _checked_count(written: Any) -> Any:
    counts = written.get("between", written.get("oneOf")) if isinstance(written, dict) else [written]
    if not isinstance(counts, list) or not all(
        type(each) is int and 0 <= each <= MAX_LIST for each in counts
    ):
        raise ValueError(
            f"`count` takes a whole number up to {MAX_LIST:,}, or `between` or `oneOf` with them"
        )
    return written
