"""Evaluating an expression over terms in place of values, and noting on each slot what it asks of that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jinja2 import Environment, nodes

from trioflow.definition.expressions.compiling import is_template
from trioflow.definition.expressions.values import ExpressionError
from trioflow.sim.values.boundaries import Boundaries, value_of
from trioflow.sim.values.scalars import FRACTION, is_number, matching
from trioflow.sim.values.slots import (
    Arithmetic,
    Constant,
    Embedded,
    Length,
    Record,
    Schema,
    Series,
    Slot,
    Term,
    member_schema,
)

Terms = list[Term]
_MAX_TERMS = 12
_MAX_DEPTH = 8
_TESTS = {"eq": "eq", "equalto": "eq", "==": "eq", "ne": "ne", "!=": "ne", "lt": "lt", "<": "lt", "gt": "gt"}
_TESTS |= {">": "gt", "le": "lteq", "<=": "lteq", "ge": "gteq", ">=": "gteq"}
_KEYWORDS = {"null": None, "none": None, "true": True, "false": False}
_SAME_LIST = ("list", "sort", "unique", "reverse")
_SAME_NUMBER = ("round", "abs", "int", "float")
_SAME_TEXT = ("lower", "upper", "trim", "strip", "title", "capitalize", "replace", "truncate")
_TIDYINGS = dict.fromkeys(("lower", "upper", "title", "capitalize"), "case")
_TIDYINGS |= dict.fromkeys(("trim", "strip"), "space")
_ALTERED: dict[str, list[Any]] = {
    **{name: ["some words", "Some Words", "Some words", "SOME WORDS"] for name in _TIDYINGS},
    **{name: [" some words", "some words "] for name in ("trim", "strip")},
    **{name: [1 + FRACTION] for name in ("round", "int")},
    "abs": [-1],
    "truncate": ["some words " * 100],
}
_INDEX: Schema = {"type": "integer", "minimum": 0}
_SUMMARIES = ("min", "max", "sum", "unique", "select", "reject", "selectattr", "rejectattr", "last")
_OTHER_TEXT = ("split", "splitlines", "wordcount", "indent")
_parse = lru_cache(maxsize=4096)(Environment().parse)


def limited(terms: Iterable[Term]) -> Terms:
    """Without repeats, and few enough that a long chain of updates stays cheap."""
    distinct = {
        (type(each.value), repr(each.value)) if type(each) is Constant else each: each for each in terms
    }
    return sorted(distinct.values(), key=lambda each: (_size(each), type(each) is not Slot))[:_MAX_TERMS]


def slots(terms: Iterable[Term]) -> list[Slot]:
    return [each for each in terms if isinstance(each, Slot)]


def slots_within(terms: Iterable[Term]) -> Iterator[Slot]:
    for term in terms:
        if isinstance(term, Slot):
            yield term
        elif isinstance(term, Arithmetic):
            yield from slots_within(term[1:])
        elif isinstance(term, Record | Series):
            parts = term.members.values() if isinstance(term, Record) else [term.elements]
            yield from slots(each for part in parts for each in part)


def member(terms: Terms, name: str) -> Terms:
    found: Terms = [each.key(name) for each in slots(terms) if each.depth < _MAX_DEPTH]
    for term in terms:
        if isinstance(term, Record):
            found += term.members.get(name, [])
        elif isinstance(term, Constant) and isinstance(term.value, dict) and name in term.value:
            found.append(Constant(term.value[name]))
    return found


def elements(terms: Terms) -> Terms:
    found: Terms = []
    for term in terms:
        if isinstance(term, Slot) and term.depth < _MAX_DEPTH and term.schemas[0].get("type") != "object":
            term.is_used = True
            found.append(term.element())
        elif isinstance(term, Series):
            found += term.elements
        elif isinstance(term, Record):
            found += map(Constant, term.members)
        elif isinstance(term, Constant) and isinstance(term.value, list | dict):
            found += map(Constant, term.value)
    return found


def lengths(terms: Terms) -> Terms:
    inherited = [length for term in terms if isinstance(term, Series) for length in term.lengths]
    return [*map(Length, slots(terms)), *inherited]


def use(terms: Terms, kind: str | None = None) -> Terms:
    for slot in slots(terms):
        slot.is_used = True
        slot.suggest(kind)
    return terms


def demand(terms: Terms, schema: Schema) -> None:
    """Note the rules of the place that these go to."""
    for term in terms:
        if isinstance(term, Slot):
            if schema not in term.demands:
                term.demands.append(schema)
        elif isinstance(term, Arithmetic):
            demand([*slots_within([term])], schema | {"isCalculated": True})
        elif isinstance(term, Embedded):
            demand([term.slot], schema)
        elif isinstance(term, Series):
            for option in schema.get("items", ()):
                demand(term.elements, option)
        elif isinstance(term, Record):
            for name, part in term.members.items():
                for option in member_schema(schema, name) or ():
                    demand(part, option)


class Reader:
    """`look_up` gives the terms behind a name."""

    def __init__(self, look_up: Callable[[str], Terms], boundaries: Boundaries) -> None:
        self._look_up, self._boundaries = look_up, boundaries
        self._locals: dict[str, Terms] = {}
        self.inserted: Terms = []
        """What it has put into text."""

    def condition(self, text: str) -> None:
        self._truth(self.template(text if text.lstrip().startswith("{{") else "{{ " + text + " }}"))

    def template(self, value: Any) -> Terms:
        if not is_template(value):
            return [Constant(value)]
        if isinstance(value, dict):
            return [Record({key: self.template(each) for key, each in value.items()})]
        if not isinstance(value, str):
            return [Series([term for each in value for term in self.template(each)], [])]
        tree = _parse(value.strip())
        match tree.body:
            case [nodes.Output(nodes=[expression])]:
                return self._read(expression)
            case [nodes.Output(nodes=parts)]:
                return self._joined(parts)
        self._read(tree)
        return []

    def compare(self, operator: str, lefts: Terms, rights: Terms) -> None:
        if operator in ("in", "notin"):
            self._seek(lefts, rights)
            return
        for left in use(lefts):
            for right in use(rights):
                self._boundaries.compare(operator, left, right)

    def calculate(self, sign: str, lefts: Terms, rights: Terms) -> Terms:
        both = lefts + rights
        constants = [each.value for each in both if isinstance(each, Constant)]
        if sign == "+" and (Series in map(type, both) or list in map(type, constants)):
            return [Series(limited(elements(both)), [])]
        if str in map(type, constants):
            use(both, "string" if sign == "+" else None)
            return []
        use(both, "number")
        if sign in ("/", "//", "%"):
            self.compare("eq", rights, [Constant(0)])
        found: Terms = []
        for term in (Arithmetic(sign, a, b) for a in _numeric(lefts) for b in _numeric(rights)):
            if isinstance(term.left, Constant) and isinstance(term.right, Constant):
                with suppress(ExpressionError):
                    found.append(Constant(value_of(term, {})))
            elif _size(term) <= _MAX_DEPTH:
                found.append(term)
        return limited(found)

    def _truth(self, terms: Terms) -> None:
        for slot in slots(use(terms)):
            slot.is_tested_for_truth = True
        self.compare("eq", [each for each in terms if isinstance(each, Arithmetic | Length)], [Constant(0)])
        self.compare("gt", lengths([each for each in terms if isinstance(each, Series)]), [Constant(0)])

    def _seek(self, parts: Terms, wholes: Terms) -> None:
        constants = [each.value for each in parts if isinstance(each, Constant)]
        for whole in use(wholes):
            if isinstance(whole, Slot):
                whole.sought |= dict.fromkeys(each for each in constants if not isinstance(each, list | dict))
                if (default := whole.schemas[0].get("fallback")) is not None:
                    self.compare("eq", [*slots(parts)], elements([Constant(default)]))
                elif slots(parts) and whole.schemas[0].get("type", "array") == "array":
                    self.compare("eq", [*slots(parts)], elements([whole]))
            else:
                self.compare("eq", parts, elements([whole]))

    def _read(self, node: nodes.Node) -> Terms:
        read = self._read
        match node:
            case nodes.Const(value=value):
                return [Constant(value)]
            case nodes.Name(name=name):
                if name in _KEYWORDS:
                    return [Constant(_KEYWORDS[name])]
                return self._locals[name] if name in self._locals else self._look_up(name)
            case (
                nodes.Getattr(node=owner, attr=key)
                | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
            ):
                return member(read(owner), key)
            case nodes.Getitem(node=owner, arg=nodes.Slice()):
                return use(read(owner))
            case nodes.Getitem(node=owner, arg=index):
                return self._index(read(owner), read(index))
            case nodes.List(items=items) | nodes.Tuple(items=items):
                return (
                    [Series([term for item in items for term in read(item)], [Constant(len(items))])]
                    if items
                    else [Constant([])]
                )
            case nodes.Dict(items=pairs):
                return [Record({str(getattr(each.key, "value", "")): read(each.value) for each in pairs})]
            case nodes.Compare(expr=left, ops=operands):
                for operand in operands:
                    self.compare(operand.op, read(left), read(operand.expr))
                    left = operand.expr
            case nodes.And(left=left, right=right) | nodes.Or(left=left, right=right):
                self._truth(first := read(left))
                return limited(first + read(right))
            case nodes.Not(node=inner):
                self._truth(read(inner))
            case nodes.Concat(nodes=parts):
                return self._joined(parts)
            case nodes.Neg(node=inner):
                return self.calculate("-", [Constant(0)], read(inner))
            case nodes.BinExpr(left=left, right=right):
                return self.calculate(node.operator, read(left), read(right))
            case nodes.CondExpr(test=test, expr1=one, expr2=other):
                self._truth(read(test))
                return limited(read(one) + (read(other) if other else []))
            case nodes.Filter(node=nodes.Node() as subject):
                keywords = {str(each.key): read(each.value) for each in node.kwargs}
                return self._filter(node.name, read(subject), [read(each) for each in node.args], keywords)
            case nodes.Test(node=subject):
                self._test(node.name, read(subject), [read(each) for each in node.args])
            case nodes.Call(node=nodes.Getattr(node=owner, attr=method), args=arguments):
                return self._method(method, use(read(owner)), [read(each) for each in arguments])
            case _:
                self._statement(node)
        return []

    def _joined(self, parts: Sequence[nodes.Node]) -> Terms:
        """A text is followed only if just one of its parts is not written out."""
        written: list[str] = [""]
        values: Terms = []
        for part in parts:
            match part:
                case nodes.TemplateData(data=text) | nodes.Const(value=str(text)):
                    written[-1] += text
                case _:
                    self.inserted += (values := self._read(part))
                    written.append("")
        return [Embedded(written[0], each, written[1]) for each in slots(values) if len(written) == 2]

    def _statement(self, node: nodes.Node) -> None:
        match node:
            case nodes.For(target=target, iter=source):
                each = elements(self._read(source))
                names = [target] if isinstance(target, nodes.Name) else target.find_all(nodes.Name)
                self._locals |= {name.name: each if name is target else [] for name in names}
            case nodes.Assign(target=nodes.Name(name=name), node=value):
                self._locals[name] = self._read(value)
                return
            case nodes.If(test=test):
                self._truth(self._read(test))
        for child in node.iter_child_nodes():
            self.inserted += (terms := self._read(child))
            if isinstance(node, nodes.Call):
                demand(use(terms, "integer"), {"type": "integer"})

    def _index(self, wholes: Terms, indexes: Terms) -> Terms:
        """An index that is not written out picks a key of a table, or an element of a list."""
        found: Terms = []
        for whole in wholes:
            default = whole.schemas[0].get("fallback") if isinstance(whole, Slot) else None
            table = Constant(default) if isinstance(default, dict) else whole
            if isinstance(table, Record) or (isinstance(table, Constant) and isinstance(table.value, dict)):
                self.compare("eq", indexes, keys := elements([table]))
                found += [
                    each for key in keys if isinstance(key, Constant) for each in member([table], key.value)
                ]
            else:
                found += elements([whole])
                if indexes not in ([Constant(0)], [Constant(-1)]):
                    self.compare("gt", lengths([whole]), use(indexes, "integer"))
                    demand(indexes, _INDEX)
                    written = Constant(default) if isinstance(default, list) else whole
                    if isinstance(written, Constant) and isinstance(written.value, list):
                        self.compare("gt", [Constant(len(written.value))], indexes)
        return limited(found)

    def _filter(self, name: str, subject: Terms, given: list[Terms], keywords: dict[str, Terms]) -> Terms:
        if name in ("default", "d"):
            for slot in slots(subject):
                slot.has_fallback = slot.is_used = True
            return limited(subject + (given[0] if given else []))
        if name in ("string", "tojson", "escape", "urlencode"):
            return subject if name == "string" else []
        if name in _SAME_NUMBER or name in _SAME_TEXT or name in _OTHER_TEXT:
            use(subject, "number" if name in _SAME_NUMBER else "string")
            for slot in slots(subject) if name in _TIDYINGS else ():
                slot.tidyings.add(_TIDYINGS[name])
            altered = [f"a{_text(given[0])}b"] if name == "replace" and given else _ALTERED.get(name, [])
            for slot in slots(subject):
                slot.altered |= dict.fromkeys(altered)
            return [] if name in _OTHER_TEXT else limited(subject + self._evened_out(name, subject, given))
        for slot in _lists_behind(subject) if name in _SUMMARIES else ():
            slot.is_summarised = True
        if name == "regex_search":
            self._test("matches", subject, given)
        elif name in ("length", "count"):
            return lengths(use(subject))
        elif name in ("items", "dictsort"):
            use(subject, "object")
        elif name in _SAME_LIST:
            _at(elements(subject), keywords.get("attribute", []))
            return subject
        elif name in ("select", "reject", "selectattr", "rejectattr"):
            tested = (
                _at(elements(subject), given.pop(0)) if name.endswith("attr") and given else elements(subject)
            )
            if given:
                self._test(_text(given[0]), tested, given[1:])
            else:
                self._truth(tested)
            return subject
        elif name in ("map", "join", "groupby", "batch", "sum", "min", "max", "first", "last"):
            attribute = given[0] if given and name in ("sum", "groupby") else keywords.get("attribute", [])
            picked = use(
                _at(elements(subject), attribute), "number" if name in ("sum", "min", "max") else None
            )
            if name == "map":
                return [Series(picked, lengths(subject))]
            if attribute and name in ("min", "max"):
                return elements(subject)
            return [] if name in ("join", "groupby", "batch") else picked
        return []

    def _evened_out(self, name: str, subject: Terms, given: list[Terms]) -> Terms:
        """What else a filter can make of a number, so that a comparison also turns where that does."""
        if name == "abs":
            return self.calculate("-", [Constant(0)], subject)
        fractions: Terms = [each for each in slots(subject) if each.schemas[0].get("type") == "number"]
        if name not in ("round", "int") or not fractions:
            return []
        places = next((each.value for each in (given or [[]])[0] if isinstance(each, Constant)), 0)
        shift = 0.49 / 10**places if name == "round" and places in range(5) else 0.99
        return self.calculate("+", fractions, [Constant(-shift), *[Constant(shift)] * (name == "round")])

    def _test(self, name: str, subject: Terms, given: list[Terms]) -> None:
        first = given[0] if given else []
        if name in _TESTS or name == "in":
            self.compare(_TESTS.get(name, name), subject, first)
        elif name in ("contains", "startswith", "endswith"):
            self._seek(first if name == "contains" else first + elements(first), subject)
            use(subject, None if name == "contains" else "string")
        elif name == "matches":
            self._seek([Constant(each) for each in matching(_text(first))], use(subject, "string"))
        elif name in ("even", "odd", "divisibleby"):
            use(subject, "integer")
            self.compare("eq", subject, first or [Constant(2)])
        elif name in ("true", "false"):
            self.compare("eq", subject, [Constant(name == "true")])
        elif name == "empty":
            self._truth(subject)
        else:
            for slot in slots(subject):
                slot.is_tested_for_presence = True
                slot.has_fallback |= name in ("defined", "undefined")
                slot.suggest({"list": "array", "mapping": "object", "number": name, "string": name}.get(name))

    def _method(self, name: str, owner: Terms, given: list[Terms]) -> Terms:
        if name == "get" and given:
            found = (
                member(owner, key)
                if (key := _text(given[0]))
                else self._index(use(owner, "object"), given[0])
            )
            return self._filter("default", found, given[1:], {})
        if name in ("startswith", "endswith"):
            self._test(name, owner, given)
            return []
        return self._filter("items" if name in ("keys", "values") else name, owner, given, {})


def _lists_behind(terms: Terms) -> list[Slot]:
    """Also through `map`, whose result keeps its source's length."""
    return [each.slot for each in lengths(terms) if isinstance(each, Length)]


def _text(terms: Terms) -> str:
    return next((each.value for each in terms if isinstance(each, Constant) and type(each.value) is str), "")


def _at(terms: Terms, attribute: Terms) -> Terms:
    for name in filter(None, _text(attribute).split(".")):
        terms = member(terms, name)
    return terms


def _numeric(terms: Terms) -> Terms:
    return [
        each
        for each in terms
        if isinstance(each, Slot | Length | Arithmetic)
        or (isinstance(each, Constant) and is_number(each.value))
    ]


def _size(term: Term) -> int:
    return _size(term.left) + _size(term.right) if isinstance(term, Arithmetic) else 1
