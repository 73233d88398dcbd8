"""Jinja's immutable sandbox, narrowed to JSON values and given a budget.

The sandbox keeps Python's insides out of reach but bounds nothing. So the parsed tree is rewritten before it
is compiled: whatever loops, compares or builds a value goes through a hidden filter that pays for it, and a
call can only name something in the vocabulary.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jinja2 import TemplateSyntaxError, nodes, pass_context
from jinja2.filters import do_urlencode
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from trioflow.definition.expressions.operators import ARITHMETIC_SIGNS, STEP_COST, Budget, calculate, compare
from trioflow.definition.expressions.values import (
    NO_ELEMENT,
    ExpressionError,
    Missing,
    as_text,
    as_url_part,
    kind_of,
    look_up,
    require_text_fits,
)
from trioflow.definition.expressions.vocabulary import (
    BUDGET_KEY,
    FILTERS,
    FUNCTIONS,
    METHODS,
    TESTS,
    budget_of,
    compile_pattern,
)
from trioflow.definition.spelling import unknown

KeyPath = tuple[str, ...]
_RESULT_NAME = "_result_"
_LOOP_ATTRIBUTES = frozenset(
    {"index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem"}
)
_STATEMENTS = (nodes.Output, nodes.If, nodes.For, nodes.Assign)


class _Environment(ImmutableSandboxedEnvironment):
    intercepted_binops = ARITHMETIC_SIGNS

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is LoopContext:
            return getattr(obj, argument) if argument in _LOOP_ATTRIBUTES else Missing(f"loop.{argument}")
        return look_up(obj, argument)

    getattr = getitem  # type: ignore[assignment]

    def call_filter(self, name: str, *arguments: Any, **keywords: Any) -> Any:
        """`map` names a filter by text, and must not reach the hidden ones."""
        _require_known("filter", name, FILTERS)
        return super().call_filter(name, *arguments, **keywords)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        return calculate(budget_of(context), operator, left, right)


def _iterate(budget: Budget, elements: Any, round_cost: int) -> Any:
    if kind_of(elements) not in ("a list", "an object", "text"):
        raise ExpressionError(f"cannot loop over {kind_of(elements)}")
    budget.spend(len(elements) * round_cost)
    return elements


def _undefined(hint: str | None = None, name: str | None = None, **_: Any) -> Missing:
    return Missing(name) if hint is None else Missing(hint, NO_ELEMENT)


def _encoded_once(budget: Budget, value: Any) -> Any:
    """`urlencode` in a URL, where values are encoded anyway. Jinja's own lets a slash or null through."""
    budget.read(value)
    return budget.made(do_urlencode(value) if isinstance(value, dict | list) else as_url_part(value))


def _paying(function: Callable[..., Any]) -> Callable[..., Any]:
    return pass_context(lambda context, *arguments: function(budget_of(context), *arguments))


_HIDDEN_FILTERS: dict[str, Callable[..., Any]] = {
    "made": Budget.made,
    "list": lambda budget, *elements: budget.collect(elements),
    "object": lambda budget, keys, members: dict(zip(map(as_text, keys), members, strict=True)),
    "compare": compare,
    "iterate": _iterate,
    "text": lambda budget, *values: "".join([budget.made(as_text(value)) for value in values]),
    "urlencode": _encoded_once,
    "url": lambda budget, value: budget.made(as_url_part(value)),
}

_ENVIRONMENT = _Environment(keep_trailing_newline=True, optimized=False)
_ENVIRONMENT.globals.clear()
# Jinja's filters ask the environment for this when they have nothing to give, as `max` of an empty list does.
_ENVIRONMENT.undefined = _undefined  # type: ignore[assignment]
_ENVIRONMENT.tests = dict(TESTS)
_ENVIRONMENT.filters = (
    FILTERS
    | {f"#{name}": _paying(function) for name, function in _HIDDEN_FILTERS.items()}
    | {f"#call {name}": function for name, function in (METHODS | FUNCTIONS).items()}
)


def _hidden(name: str, first: nodes.Node, *rest: nodes.Node) -> nodes.Filter:
    return nodes.Filter(first, f"#{name}", list(rest), [], None, None)


def _require_known(kind: str, name: str, table: Mapping[str, object]) -> None:
    if name not in table:
        raise ExpressionError(unknown(kind, name, table))


class _Rewriter(NodeTransformer):
    def __init__(self, *, in_url: bool) -> None:
        self._in_url = in_url
        self.base_of_url: nodes.Node | None = None

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> Any:
        if isinstance(node, nodes.Stmt) and not isinstance(node, _STATEMENTS):
            raise ExpressionError("the only statements are if, for, raw and set NAME = VALUE")
        if isinstance(node, nodes.NSRef) or getattr(node, "recursive", False):
            raise ExpressionError("namespaces and recursive loops are not available")
        if getattr(node, "dyn_args", None) or getattr(node, "dyn_kwargs", None):
            raise ExpressionError("arguments cannot be spread with * or **")
        return super().generic_visit(node)

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        if node.name == "self":
            raise ExpressionError("'self' is not available")
        return nodes.Const(None) if (node.name, node.ctx) == ("null", "load") else node

    def visit_Const(self, node: nodes.Const) -> nodes.Node:
        if isinstance(node.value, float) and math.isinf(node.value):
            raise ExpressionError("the number is too large")
        return node

    def visit_CondExpr(self, node: nodes.CondExpr) -> Any:
        node.expr2 = node.expr2 or nodes.Const(None)
        return self.generic_visit(node)

    def visit_List(self, node: nodes.List | nodes.Tuple) -> nodes.Node:
        if getattr(node, "ctx", "load") != "load" or not node.items:
            return node if node.items else nodes.List([])
        return _hidden("list", *map(self.visit, node.items))

    visit_Tuple = visit_List

    def visit_Dict(self, node: nodes.Dict) -> nodes.Node:
        keys = nodes.List([pair.key for pair in node.items])
        members = nodes.List([pair.value for pair in node.items])
        return _hidden("object", self.visit(keys), self.visit(members))

    def visit_Getitem(self, node: nodes.Getitem) -> Any:
        self.generic_visit(node)
        return _hidden("made", node) if isinstance(node.arg, nodes.Slice) else node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _hidden("text", *map(self.visit, node.nodes))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        if len(node.ops) > 2:
            raise ExpressionError("a chain has at most two comparisons; join more with and")
        self.generic_visit(node)
        lefts = [node.expr, *(operand.expr for operand in node.ops)]
        links = [
            _hidden("compare", nodes.Const(operand.op), left, operand.expr)
            for left, operand in zip(lefts, node.ops, strict=False)
        ]
        return links[0] if len(links) == 1 else nodes.And(*links)

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node.node, nodes.Getattr):
            name, arguments = node.node.attr, [node.node.node, *node.args]
            _require_known("method", name, METHODS)
        else:
            name, arguments = getattr(node.node, "name", ""), node.args
            if name in FILTERS or name == "len":
                raise ExpressionError(f"write VALUE | {'length' if name == 'len' else name}")
            _require_known("function", name, FUNCTIONS)
        if node.kwargs or not arguments:
            raise ExpressionError(f"{name} takes its arguments by position")
        return _hidden(f"call {name}", *arguments)

    def visit_Filter(self, node: nodes.Filter | nodes.Test) -> Any:
        if isinstance(node, nodes.Test):
            _require_known("test", node.name, TESTS)
        else:
            _require_known("filter", node.name, FILTERS)
        if node.name in ("matches", "regex_search") and node.args and isinstance(node.args[0], nodes.Const):
            compile_pattern(str(node.args[0].value))
        return self.generic_visit(node)

    visit_Test = visit_Filter

    def visit_For(self, node: nodes.For) -> nodes.Node:
        round_cost = sum(STEP_COST + len(getattr(part, "data", "")) for part in node.find_all(nodes.Node))
        self.generic_visit(node)
        node.iter = _hidden("iterate", node.iter, nodes.Const(round_cost))
        return node

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        node.nodes = [
            part if isinstance(part, nodes.TemplateData) else self._inserted(part) for part in node.nodes
        ]
        return node

    def _inserted(self, value: nodes.Expr) -> nodes.Expr:
        if not self._in_url or value is self.base_of_url:
            return _hidden("text", self.visit(value))
        if isinstance(value, nodes.Filter) and value.name == "urlencode" and value.node is not None:
            return _hidden("urlencode", self.visit(value.node))
        return _hidden("url", self.visit(value))


def _path_of(node: nodes.Node) -> KeyPath | None:
    match node:
        case nodes.Name(ctx="load") if node.name != "null":
            return (node.name,)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key))):
            owner = _path_of(node.node)
            return owner and (*owner, key)
    return None


def _paths_in(node: nodes.Node) -> Iterator[KeyPath]:
    if path := _path_of(node):
        yield path
    else:
        for child in node.iter_child_nodes():
            yield from _paths_in(child)


def _comparisons_in(tree: nodes.Node) -> Iterator[tuple[KeyPath, Any]]:
    for node in tree.find_all(nodes.Compare):
        operator, right = node.ops[0].op, node.ops[0].expr
        pairs: list[tuple[nodes.Node, nodes.Node]] = []
        if operator in ("eq", "ne"):
            pairs = [(node.expr, right), (right, node.expr)]
        elif operator in ("in", "notin") and isinstance(right, nodes.List | nodes.Tuple):
            pairs = [(node.expr, element) for element in right.items]
        for subject, other in pairs:
            if isinstance(other, nodes.Const) and (path := _path_of(subject)):
                yield path, other.value


def _parse(text: str, form: str) -> tuple[nodes.Template, bool]:
    """Give the tree, and whether it is one value rather than text."""
    if form == "condition" and not text.lstrip().startswith("{{"):
        parser = Parser(_ENVIRONMENT, text, state="variable")
        value = parser.parse_expression()
        if not parser.stream.eos:
            raise ExpressionError(f"unexpected {parser.stream.current.value!r}")
    else:
        text = text.strip() if form == "condition" else text
        tree = _ENVIRONMENT.parse(text)
        match tree.body:
            case [nodes.Output(nodes=[value])] if text.startswith("{{") and text.endswith("}}"):
                pass
            case _ if form == "condition":
                raise ExpressionError("a condition is one expression, written without {{ }}")
            case _:
                return tree, False
    return nodes.Template([nodes.Assign(nodes.Name(_RESULT_NAME, "store"), value)]), True


def compile_jinja(
    text: str, form: str
) -> tuple[Callable[[Any], Any], tuple[KeyPath, ...], tuple[Any, ...], tuple[tuple[KeyPath, Any], ...]]:
    """Give a function of the names' values, and then the paths, constants and comparisons in the text."""
    try:
        tree, is_value = _parse(text, form)
        constants = tuple(node.value for node in tree.find_all(nodes.Const))
        comparisons = tuple(_comparisons_in(tree))
        rewriter = _Rewriter(in_url=form == "url")
        if text.startswith("{{") and not is_value:
            rewriter.base_of_url = next(tree.find_all(nodes.Output)).nodes[0]
        tree = rewriter.visit(tree).set_lineno(1).set_environment(_ENVIRONMENT)
        paths = dict.fromkeys(_paths_in(tree))
        run = _ENVIRONMENT.from_string(tree).root_render_func
    except TemplateSyntaxError as error:
        where = f" on its line {error.lineno}" if "\n" in text.strip() else ""
        raise ExpressionError(f"{str(error.message).rstrip('.')}{where}") from None
    except (RecursionError, MemoryError):
        raise ExpressionError("this is nested too deeply") from None
    except (SyntaxError, ValueError) as error:
        raise ExpressionError(error.args[0]) from None
    names = tuple(dict.fromkeys(path[0] for path in paths))
    local_names = {node.name for node in tree.find_all(nodes.Name) if node.ctx != "load"}
    if tree.find(nodes.For):
        local_names.add("loop")

    def evaluate(given: Any) -> Any:
        values: dict[str, Any] = {BUDGET_KEY: Budget()}
        for name in names:
            try:
                values[name] = given[name]
            except KeyError:
                values[name] = Missing(name)
        context = Context(_ENVIRONMENT, values, None, {})
        rendered = "".join(run(context))
        require_text_fits(len(rendered))
        return context.vars[_RESULT_NAME] if is_value else rendered

    return evaluate, tuple(path for path in paths if path[0] not in local_names), constants, comparisons


def longest_expression_chars(template: str) -> int:
    """The size of the largest `{{ … }}` or `{% … %}`, found without parsing."""
    longest = current = 0
    try:
        for _, token, piece in _ENVIRONMENT.lex(template):
            is_inside = token not in ("data", "comment") and not token.endswith(("_begin", "_end"))
            current = current + len(piece) if is_inside else 0
            longest = max(longest, current)
    except TemplateSyntaxError:
        pass  # Compiling reports it.
    return longest


def sought_in(condition: str) -> list[tuple[str, Any]]:
    """Each list in which the condition looks for a text, as in `"RETURN" in operations`, with that text."""
    text = condition if condition.lstrip().startswith("{{") else "{{ " + condition + " }}"
    pairs: list[tuple[nodes.Node | None, nodes.Node]] = []
    for node in _ENVIRONMENT.parse(text).find_all((nodes.Compare, nodes.Test, nodes.Filter)):
        match node:
            case nodes.Compare(expr=left, ops=[nodes.Operand(op="in" | "notin" | "eq" | "ne", expr=right)]):
                pairs += [(left, right), (right, left)]
            case nodes.Test(name="contains" | "in" | "eq" | "equalto" | "ne", node=left, args=[right]):
                pairs += [(left, right), (right, left)]
            case nodes.Filter(
                name="select" | "reject",
                args=[nodes.Const(value="eq" | "equalto" | "==" | "ne" | "in"), right],
            ):
                pairs.append((node.node, right))
    found = []
    for whole, part in pairs:
        while isinstance(whole, nodes.Getitem) or (
            isinstance(whole, nodes.Filter) and whole.name in ("first", "last", "list", "unique", "sort")
        ):
            whole = whole.node
        for each in part.items if isinstance(part, nodes.List) else [part]:
            if isinstance(whole, nodes.Name) and isinstance(each, nodes.Const) and type(each.value) is str:
                found.append((whole.name, each.value))
    return found
