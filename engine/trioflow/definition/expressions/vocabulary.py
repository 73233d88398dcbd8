"""The filters, tests and methods that expressions may use. Nothing outside these tables can be called.

Most are Jinja's own. Those that could multiply a value's size, write Python's spelling of a value
(`None`, `True`) or turn a mistake into zero are replaced.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import lru_cache
from typing import Any

from jinja2 import pass_context
from jinja2.filters import FILTERS as JINJA_FILTERS
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.tests import TESTS as JINJA_TESTS

from trioflow.definition.expressions.operators import ELEMENT_COST, STEP_COST, Budget, compare, format_text
from trioflow.definition.expressions.values import (
    ExpressionError,
    Missing,
    as_text,
    kind_of,
    look_up,
    plain,
    require_text_fits,
    to_json,
)
from trioflow.json_input import decode_json

BUDGET_KEY = "#budget"
"""Where a Jinja context holds its budget. No expression can spell this name."""
_MAX_DIGITS = 100
_MAX_INDENT = 16
_MAX_TRIMMED_CHARS = 100
_PROGRAM_STEPS_PER_UNIT = 4
_GROUPS_COPIED_PER_STEP = 16

Function = Callable[..., Any]
_FILTERS_BY_ATTRIBUTE = (
    "groupby", "join", "map", "max", "min", "rejectattr", "selectattr", "sort", "sum", "unique",
)  # fmt: skip
"""Each follows a path such as `a.b,c` into every element."""


def budget_of(context: Context) -> Budget:
    budget: Budget = context.parent[BUDGET_KEY]
    return budget


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode().partition(":")[0]
        raise ExpressionError(f"not a regular expression in RE2 syntax: {cause}") from None


def _expect(value: Any, *kinds: str) -> Any:
    if kind_of(value) not in kinds:
        raise ExpressionError(f"expected {' or '.join(kinds)}, got {kind_of(value)}")
    return value


def _sized(value: Any) -> Any:
    return _expect(value, "a list", "text", "an object")


def _default(value: Any, default_value: Any = "", boolean: bool = False) -> Any:
    # A variable that nobody supplied is null, and that is the case in which people reach for `default`.
    absent = type(value) is Missing or value is None
    return default_value if absent or (boolean and not value) else value


def _float(value: Any, default: Any = ...) -> Any:
    try:
        return float(_expect(value, "a number", "text", "a boolean", "null"))
    except (TypeError, ValueError):
        if default is ...:
            raise ExpressionError(f"this is {kind_of(value)} and does not hold a number") from None
        return default


def _int(value: Any, default: Any = ..., base: int = 10) -> Any:
    try:
        if type(value) is str:
            return int(value, base)
        return int(_expect(value, "a number", "text", "a boolean", "null"))
    except (TypeError, ValueError):
        number = _float(value, default)
        return int(number) if type(number) is float else number


def _each(context: Context, value: Any, attribute: Any) -> Iterator[Any]:
    """The elements, or what a path such as `a.b` or `tags.0` leads to in each."""
    return map(make_attrgetter(context.environment, attribute), _sized(value))


@pass_context
def _join(context: Context, value: Any, d: Any = "", attribute: Any = None) -> str:
    separator = as_text(d)
    require_text_fits(len(_sized(value)) * len(separator))
    return separator.join(map(as_text, _each(context, value, attribute)))


def _replace(value: Any, old: Any, new: Any, count: int | None = None) -> str:
    text, old, new = as_text(value), as_text(old), as_text(new)
    require_text_fits(text.count(old) * len(new))
    return text.replace(old, new, -1 if count is None else count)


def _indent(value: Any, width: int | str = 4, first: bool = False, blank: bool = False) -> Any:
    text = as_text(value)
    width_chars = len(width) if type(width) is str else _expect(width, "a number")
    require_text_fits(width_chars * (len(text.splitlines()) + 1))
    return _JINJA["indent"](text, width, first, blank)


def _round(value: Any, precision: int = 0, method: str = "common") -> Any:
    if abs(precision) > _MAX_DIGITS:
        raise ExpressionError(f"the precision is at most {_MAX_DIGITS}")
    return _JINJA["round"](_expect(value, "a number"), precision, method)


@pass_context
def _sum(context: Context, value: Any, attribute: Any = None, start: Any = 0) -> Any:
    terms = _each(context, value, attribute)
    if type(start) is list:
        return [element for term in (start, *terms) for element in _expect(term, "a list")]
    return sum(_expect(term, "a number") for term in (start, *terms))


@pass_context
def _batch(context: Context, value: Any, linecount: Any, fill_with: Any = None) -> Any:
    if type(linecount) is not int or linecount < 1:
        raise ExpressionError("the size must be a whole number, at least 1")
    if fill_with is not None:
        budget_of(context).spend(linecount * (ELEMENT_COST + len(to_json(fill_with))))
    return _JINJA["batch"](_sized(value), linecount, fill_with)


@pass_context
def _groupby(
    context: Context, value: Any, attribute: Any, default: Any = None, case_sensitive: bool = False
) -> Any:
    """Jinja's own `default` knows only Jinja's own kind of missing value."""
    keys = list(_each(context, value, attribute))
    if default is not None:
        budget_of(context).spend(len(keys) * len(to_json(default)))
        keys = [_default(key, default) for key in keys]
    keyed = list(zip(keys, value, strict=True))
    groups = _JINJA["groupby"](context.environment, keyed, 0, case_sensitive=case_sensitive)
    return ([key, [element for _, element in members]] for key, members in groups)


def _end(position: int) -> Function:
    def pick(value: Any) -> Any:
        if type(value) is dict and value:
            return next(iter(value) if position == 0 else reversed(value))
        return look_up(_sized(value) or [], position)

    return pick


def _to_json(value: Any, indent: int | None = None) -> str:
    if indent is None:
        return to_json(value).decode()
    # Piece by piece, since indenting multiplies the size by the depth.
    encoder = json.JSONEncoder(ensure_ascii=False, indent=min(indent, _MAX_INDENT))
    pieces, size_chars = [], 0
    for piece in encoder.iterencode(plain(value)):
        require_text_fits(size_chars := size_chars + len(piece))
        pieces.append(piece)
    return "".join(pieces)


def _search(context: Context, value: Any, pattern: Any) -> Any:
    """At worst RE2 runs the pattern's whole program at each character, and copies every group each time."""
    compiled = compile_pattern(_expect(pattern, "text"))
    steps = compiled.programsize * (1 + compiled.groups // _GROUPS_COPIED_PER_STEP)
    budget_of(context).spend(len(_expect(value, "text")) * steps // _PROGRAM_STEPS_PER_UNIT)
    return compiled.search(value)


@pass_context
def _regex_search(context: Context, value: Any, pattern: Any) -> Any:
    match = _search(context, value, pattern)
    return match and match.group(1 if match.groups() else 0)


@pass_context
def _matches(context: Context, value: Any, pattern: Any) -> bool:
    return _search(context, value, pattern) is not None


def _trim(value: Any, chars: Any = None) -> str:
    if chars is not None and len(_expect(chars, "text")) > _MAX_TRIMMED_CHARS:
        raise ExpressionError(f"give at most {_MAX_TRIMMED_CHARS} characters to remove")
    return as_text(value).strip(chars)


@pass_context
def _map(context: Context, value: Any, *arguments: Any, **keywords: Any) -> Any:
    """Jinja's own `default` knows only Jinja's own kind of missing value."""
    default = keywords.pop("default", ...) if "attribute" in keywords else ...
    mapped = _JINJA["map"](context, value, *arguments, **keywords)
    return mapped if default is ... else (_default(each, default) for each in mapped)


def _affix_test(method: Function) -> Function:
    return lambda value, affix: method(
        _expect(value, "text"), tuple(affix) if isinstance(affix, list) else _expect(affix, "text")
    )


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, Sized) and len(value) == 0)


def _on_text(function: Function) -> Function:
    return lambda value, *arguments, **keywords: function(as_text(value), *arguments, **keywords)


def _metered(name: str, function: Function, *, pays: bool = True) -> Function:
    """Wrap a function so that it pays, and so that Jinja cannot run it early, as a constant, for free."""
    wants = getattr(getattr(function, "jinja_pass_arg", None), "name", "")

    @pass_context
    def call(context: Context, /, *arguments: Any, **keywords: Any) -> Any:
        budget = budget_of(context)
        leading = {"context": (context,), "environment": (context.environment,)}.get(wants, ())
        try:
            if not pays:
                return function(*leading, *arguments, **keywords)
            for argument in (*arguments, *keywords.values()):
                kind_of(argument)
                budget.read(argument)
                if name in _FILTERS_BY_ATTRIBUTE and type(argument) is str and type(arguments[0]) is list:
                    budget.spend(len(arguments[0]) * STEP_COST * (argument.count(".") + argument.count(",")))
            result = function(*leading, *arguments, **keywords)
            return result if type(result) is Missing else budget.made(result)
        except (ExpressionError, TypeError, ValueError, AttributeError) as error:
            raise ExpressionError(f"{name}: {error}") from None

    return call


def _comparison(name: str, *, swapped: bool = False) -> Function:
    @pass_context
    def test(context: Context, value: Any, other: Any) -> bool:
        return compare(budget_of(context), name, *((other, value) if swapped else (value, other)))

    return test


def _table(paying: Mapping[str, Function], free: Mapping[str, Function]) -> dict[str, Function]:
    """The free functions take constant time and make nothing new."""
    return {name: _metered(name, function) for name, function in paying.items()} | {
        name: _metered(name, function, pays=False) for name, function in free.items()
    }


_JINJA: Mapping[str, Any] = JINJA_FILTERS
_UNCHANGED_FILTERS = (
    "abs", "dictsort", "items", "max", "min", "reject", "rejectattr", "reverse",
    "select", "selectattr", "sort", "truncate", "unique", "urlencode",
)  # fmt: skip
_TEXT_FILTERS = ("capitalize", "escape", "lower", "title", "upper", "wordcount")
_AFFIX_TESTS = {"startswith": _affix_test(str.startswith), "endswith": _affix_test(str.endswith)}

FILTERS = _table(
    {name: _JINJA[name] for name in _UNCHANGED_FILTERS}
    | {name: _on_text(_JINJA[name]) for name in _TEXT_FILTERS}
    | {
        "batch": _batch,
        "float": _float,
        "format": format_text,
        "fromjson": lambda text: decode_json(_expect(text, "text")),
        "groupby": _groupby,
        "indent": _indent,
        "int": _int,
        "join": _join,
        "list": lambda value: iter(_sized(value)),
        "map": _map,
        "regex_search": _regex_search,
        "replace": _replace,
        "round": _round,
        "split": _on_text(str.split),
        "string": as_text,
        "sum": _sum,
        "tojson": _to_json,
        "trim": _trim,
    },
    free={
        "count": lambda value: len(_sized(value)),
        "length": lambda value: len(_sized(value)),
        "default": _default,
        "d": _default,
        "first": _end(0),
        "last": _end(-1),
    },
)

_COMPARISON_TESTS = {
    "eq": ("eq", "==", "equalto"), "ne": ("ne", "!="), "in": ("in",),
    "lt": ("lt", "<"), "lteq": ("le", "<="), "gt": ("gt", ">"), "gteq": ("ge", ">="),
}  # fmt: skip
_KIND_TESTS = {
    "none": "null", "null": "null", "boolean": "a boolean", "number": "a number", "string": "text",
    "list": "a list", "sequence": "a list", "mapping": "an object",
}  # fmt: skip


def _kind_test(kind: str) -> Function:
    return lambda value: kind_of(value) == kind


def _number_test(function: Function) -> Function:
    return lambda value, *arguments: function(_expect(value, "a number"), *arguments)


TESTS = _table(
    _AFFIX_TESTS | {"matches": _matches},
    free={name: _kind_test(kind) for name, kind in _KIND_TESTS.items()}
    | {name: _number_test(JINJA_TESTS[name]) for name in ("odd", "even", "divisibleby")}  # type: ignore[arg-type]
    | {alias: _comparison(name) for name, aliases in _COMPARISON_TESTS.items() for alias in aliases}
    | {
        "contains": _comparison("in", swapped=True),
        "defined": lambda value: type(value) is not Missing,
        "undefined": lambda value: type(value) is Missing,
        "empty": _is_empty,
        "true": lambda value: kind_of(value) == "a boolean" and value,
        "false": lambda value: kind_of(value) == "a boolean" and not value,
        "integer": lambda value: kind_of(value) == "a number" and value % 1 == 0,
    },
)


def _method(name: str, kind: str) -> Function:
    return lambda value, *arguments: getattr(_expect(value, kind), name)(*arguments)


METHODS = _table(
    _AFFIX_TESTS
    | {name: _method(name, "text") for name in ("lower", "upper", "split", "splitlines")}
    | {name: _method(name, "an object") for name in ("keys", "values", "items")}
    | {"replace": _replace, "strip": _trim},
    free={"get": _method("get", "an object")},
)
FUNCTIONS = _table({"range": range}, free={})
