"""Fit a document to a struct, and report every misfit where msgspec would stop at the first.

Enumerated values are read in any letter case. Quotes make no difference where the struct says which type
is wanted: `"3"` serves as a number, and `007` as text.
"""

import re
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import FieldInfo

from trioflow.definition.expressions.values import kind_of
from trioflow.definition.problems import DEFAULT_LIMITS, DefinitionLimits
from trioflow.definition.reading.documents import Document, Place, read_document
from trioflow.definition.spelling import nearest
from trioflow.definition.structs import VariableDefinition

Shape = TypeVar("Shape", bound=Struct)

_MISFIT: Any = object()
_NOUNS = {str: "text", bool: "true or false", int: "a whole number", float: "a number"}
_SEQUENCES = (list, tuple, set, frozenset)


class _Unheard(Document):
    """For fitting a value whose own problems would only follow from one that is already reported."""

    def __init__(self) -> None:
        super().__init__("")

    def report(self, place: Place, message: str) -> None:
        pass


def read_typed(name: str, text: str, shape: type[Shape], limits: DefinitionLimits = DEFAULT_LIMITS) -> Shape:
    document = read_document(name, text, limits)
    fitted = fit_document(document, shape)
    document.raise_problems()
    assert fitted is not None
    return fitted


def fit_document(document: Document, shape: type[Shape]) -> Shape | None:
    """As much as fits, so that further checks can still run. The misfits are in `document.problems`.

    A field that does not fit takes its default. Where it has none, and in a list or a mapping, a blank
    stands in: empty text, an empty list, or a struct of blanks.
    """
    fitted = _fit(document, document.value, shape, ())
    return None if fitted is _MISFIT else fitted


def _fit(document: Document, value: Any, wanted: Any, place: Place) -> Any:
    if document.is_faulty(place) and not value:
        return _MISFIT
    options = _options(wanted)
    if Any in options or (value is None and NoneType in options):
        return value
    for option in options:
        base = _base(option)
        if _is_struct(base) and isinstance(value, dict | None):
            return _fit_struct(document, value or {}, base, place)
        if base is dict and isinstance(value, dict):
            key_type, member_type = _arguments(option)
            return {
                _fit_or_blank(document, key, key_type, (*place, key)): _fit_or_blank(
                    document, member, member_type, (*place, key)
                )
                for key, member in value.items()
            }
        if base in _SEQUENCES and isinstance(value, list):
            return _fit_sequence(document, value, option, place)
    return _fit_scalar(document, value, options, place)


def _fit_or_blank(document: Document, value: Any, wanted: Any, place: Place) -> Any:
    fitted = _fit(document, value, wanted, place)
    return _blank(wanted) if fitted is _MISFIT else fitted


def _fit_sequence(document: Document, value: list[Any], wanted: Any, place: Place) -> Any:
    element_types = _arguments(wanted)
    if _base(wanted) is not tuple or element_types[-1] is ...:
        element_types = element_types[:1] * len(value)
    if len(element_types) != len(value):
        document.report(place, f"expected a list of {len(element_types)}, got one of {len(value)}")
        return _MISFIT
    return _base(wanted)(
        _fit_or_blank(document, element, element_types[index], (*place, index))
        for index, element in enumerate(value)
    )


def _fit_struct(document: Document, value: dict[str, Any], shape: type[Struct], place: Place) -> Any:
    fields = _fields(shape)
    problem_count = len(document.problems)
    members = {}
    for key, member in value.items():
        meant = key if key in fields else document.report_unknown((*place, key), "key", key, fields)
        if meant is None or (meant != key and meant in value):
            continue
        field = fields[meant]
        if meant != key:
            members[field.name] = _fit(_Unheard(), member, field.type, ())
            if (*place, key) in document.lines:
                document.lines[*place, meant] = document.lines[*place, key]
        elif member is not None or field.required:
            members[field.name] = _fit(document, member, field.type, (*place, key))
        elif document.spellings.get((*place, key)) == "" and str in _options(field.type):
            # A route whose `when` was left empty would otherwise be taken every time.
            document.report((*place, key), "this has no value; give it one, or remove the key")
    if shape is VariableDefinition and members.get("type") == "string" and "default" in members:
        members["default"] = document.spellings.get((*place, "default"), members["default"])
    for key, field in fields.items():
        if field.required and field.name not in members:
            document.report((*place, key), "this key is required")
        if field.required and members.get(field.name, _MISFIT) is _MISFIT:
            members[field.name] = _blank(field.type)
    try:
        return shape(**{name: member for name, member in members.items() if member is not _MISFIT})
    except (ValueError, TypeError) as error:
        if len(document.problems) == problem_count:
            document.report(place, str(error))
        return _MISFIT


def _fit_scalar(document: Document, value: Any, options: tuple[Any, ...], place: Place) -> Any:
    words = [word for option in options if _base(option) is Literal for word in _arguments(option)]
    scalars = {_base(option): option for option in options if _base(option) in _NOUNS}
    cause = f"got {kind_of(value)}"
    if isinstance(value, str | int | float):
        text = value if isinstance(value, str) else document.spellings.get(place, str(value))
        for word in words:
            if str(word).casefold() == text.strip().casefold():
                return word
        cause = f"got {text!r:.60}"
        for base, option in sorted(
            scalars.items(), key=lambda pair: (pair[0] is str) != (type(value) is str)
        ):
            try:
                return msgspec.convert(text if base is str else value, option, strict=False)
            except msgspec.ValidationError as error:
                if bound := re.search(r"[<>]=? \S+$", str(error)):
                    document.report(place, f"this must be {bound[0]}, {cause}")
                    return _MISFIT
        if words and (not scalars or nearest(text, [str(word) for word in words])):
            return document.report_unknown(place, "value", text, [str(word) for word in words]) or _MISFIT
    nouns = [*map(str, words), *filter(None, map(_noun, options))]
    document.report(place, f"expected {' or '.join(nouns)}, {cause}")
    return _MISFIT


def _noun(option: Any) -> str | None:
    base = _base(option)
    if _is_struct(base):
        return f"a mapping with keys such as {', '.join(list(_fields(base))[:3])}"
    return "a mapping" if base is dict else "a list" if base in _SEQUENCES else _NOUNS.get(base)


def _blank(wanted: Any) -> Any:
    base = _base(_options(wanted)[0])
    if _is_struct(base):
        return _fit_struct(_Unheard(), {}, base, ())
    return base() if base in (*_SEQUENCES, *_NOUNS, dict) else ""


@cache
def _fields(shape: type[Struct]) -> dict[str, FieldInfo]:
    return {field.encode_name: field for field in msgspec.structs.fields(shape)}


def _options(wanted: Any) -> tuple[Any, ...]:
    if get_origin(_bare(wanted)) in (Union, UnionType):
        return _arguments(wanted)
    return (wanted,)


def _bare(wanted: Any) -> Any:
    return get_args(wanted)[0] if get_origin(wanted) is Annotated else wanted


def _base(wanted: Any) -> Any:
    return get_origin(_bare(wanted)) or _bare(wanted)


def _arguments(wanted: Any) -> tuple[Any, ...]:
    return get_args(_bare(wanted))


def _is_struct(base: Any) -> bool:
    return isinstance(base, type) and issubclass(base, Struct)
