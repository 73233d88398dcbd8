"""What an expression gives away about the values that it reads.

`output.risk > 0.5` says that the output is an object, that its `risk` is a number, and that 0.5 matters.
"""

from collections.abc import Callable
from typing import Any

from jinja2 import Environment, nodes

from trioflow.definition.expressions.compiling import is_template
from trioflow.sim.scenario.shapes import Shape

_PARSER = Environment()
_LIST_FILTERS = (
    "length", "count", "join", "sum", "min", "max",
    "first", "last", "map", "selectattr", "rejectattr",
)  # fmt: skip
_SAME_VALUE_FILTERS = ("default", "d", "list", "sort", "unique", "reverse", "select", "reject")
_NUMBER_FILTERS = ("round", "abs", "int", "float")
_TEXT_FILTERS = (
    "lower", "upper", "trim", "replace", "title",
    "capitalize", "truncate", "matches", "regex_search",
)  # fmt: skip
_ORDERINGS = ("lt", "lteq", "gt", "gteq")


class Uses:
    """Reads the expressions of one activity. `look_up` gives the shape behind a name."""

    def __init__(self, look_up: Callable[[str], Shape]) -> None:
        self._look_up = look_up
        self._locals: dict[str, Shape] = {}

    def condition(self, text: str) -> None:
        self.template(text if text.lstrip().startswith("{{") else "{{ " + text + " }}").suggest("boolean")

    def template(self, value: Any) -> Shape:
        """The shape of what a JSON value with templates in it comes to."""
        shape = Shape()
        if isinstance(value, dict):
            for key, member in value.items():
                shape.key(key).merge(self.template(member))
        elif isinstance(value, list | tuple):
            for element in value:
                shape.element().merge(self.template(element))
        elif is_template(value):
            tree = _PARSER.parse(value.strip())
            match tree.body:
                case [nodes.Output(nodes=[expression])]:
                    return self._read(expression)
            self._read(tree)
        return shape

    def _read(self, node: nodes.Node) -> Shape:
        match node:
            case nodes.Name(name=name):
                return self._locals.get(name) or self._look_up(name)
            case (
                nodes.Getattr(node=owner, attr=key)
                | nodes.Getitem(node=owner, arg=nodes.Const(value=str(key)))
            ):
                return self._read(owner).key(key)
            case nodes.Getitem(node=owner, arg=index):
                self._read(index)
                whole = self._read(owner)
                if isinstance(index, nodes.Const):
                    whole.own.bounds["minItems"] = max(whole.own.bounds.get("minItems", 0), index.value + 1)
                return whole if isinstance(index, nodes.Slice) else whole.element()
            case nodes.Compare(expr=left, ops=operands):
                for operand in operands:
                    self._compare(left, operand.op, operand.expr)
                    left = operand.expr
                return Shape()
            case nodes.For(target=nodes.Name(name=name), iter=source):
                self._locals[name] = self._read(source).element()
            case nodes.Filter(node=nodes.Node() as subject) | nodes.Test(node=subject):
                return self._filter(node, self._read(subject))
            case nodes.Call(node=nodes.Getattr(node=owner, attr=method), args=arguments):
                return self._method(self._read(owner), method, arguments)
        parts = [self._read(child) for child in node.iter_child_nodes()]
        if isinstance(node, nodes.And | nodes.Or | nodes.Not | nodes.If | nodes.CondExpr):
            for part in parts[: 2 if isinstance(node, nodes.BinExpr) else 1]:
                part.suggest("boolean")
        elif isinstance(node, nodes.BinExpr | nodes.Neg):
            for part in parts:
                part.suggest("array" if node.find(nodes.List) else "number")
        return Shape()

    def _compare(self, left: nodes.Expr, operator: str, right: nodes.Expr) -> None:
        one, other = self._read(left), self._read(right)
        if operator in ("in", "notin") and isinstance(left, nodes.Const):
            (other.element() if other.own.kind == "array" else other).compare_with(left.value)
            return
        if operator in ("eq", "ne"):
            one.merge(other)
        for shape, subject, against in (one, left, right), (other, right, left):
            for constant in against.items if isinstance(against, nodes.List | nodes.Tuple) else [against]:
                if isinstance(constant, nodes.Neg) and isinstance(constant.node, nodes.Const):
                    constant = nodes.Const(-constant.node.value)
                elif isinstance(constant, nodes.Name) and constant.name == "null":
                    constant = nodes.Const(None)
                if not isinstance(constant, nodes.Const):
                    continue
                shape.compare_with(constant.value)
                is_length = isinstance(subject, nodes.Filter) and subject.name in ("length", "count")
                if is_length and type(constant.value) is int:
                    self._read(next(subject.iter_child_nodes())).own.bounds["nearLength"] = constant.value
            if operator in _ORDERINGS:
                shape.suggest("number")

    def _filter(self, node: nodes.Filter | nodes.Test, subject: Shape) -> Shape:
        given = [*node.args, *(keyword.value for keyword in node.kwargs)]
        for argument in given:
            self._read(argument)
        texts = [
            each.value for each in given if isinstance(each, nodes.Const) and isinstance(each.value, str)
        ]
        if node.name in _SAME_VALUE_FILTERS:
            return subject
        if node.name in _NUMBER_FILTERS or node.name in _TEXT_FILTERS:
            subject.suggest("number" if node.name in _NUMBER_FILTERS else "string")
            return subject
        if node.name not in _LIST_FILTERS:
            return Shape()
        element = subject.element()
        by_key = node.name.endswith("attr") or any(keyword.key == "attribute" for keyword in node.kwargs)
        if by_key and texts:
            element = element.key(texts[0])
        if node.name.endswith("attr"):
            last = given[-1] if len(given) > 2 else None
            element.compare_with(last.value if isinstance(last, nodes.Const) else True)
            return subject
        if node.name in ("sum", "min", "max"):
            element.suggest("number")
        result = Shape()
        if node.name == "map":
            result.element().merge(element)
        return element if node.name in ("first", "last", "min", "max") else result

    def _method(self, owner: Shape, method: str, arguments: list[nodes.Expr]) -> Shape:
        for argument in arguments:
            self._read(argument)
        first = arguments[0].value if arguments and isinstance(arguments[0], nodes.Const) else None
        if method == "get" and isinstance(first, str):
            return owner.key(first)
        owner.suggest("object" if method in ("get", "items", "keys", "values") else "string")
        if method in ("startswith", "endswith") and first is not None:
            owner.compare_with(first)
        return owner if method in ("lower", "upper", "strip") else Shape()
