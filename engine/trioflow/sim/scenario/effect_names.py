"""The names under which skills that really run can record an effect."""

import ast
import inspect
import sys
from collections.abc import Iterable
from typing import Any

from trioflow.activities.skills.skill import Skill
from trioflow.sim.virtual.ledger import record_effect


def recorded_names(skills: Iterable[Skill[..., Any]]) -> set[str] | None:
    """Read off their files, and every module that imports `record_effect`. None if a name is computed."""
    functions = [inspect.unwrap(each.function) for each in skills]
    if not functions:
        return set()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if not name.startswith("trioflow.sim.")
        and inspect.ismodule(module)
        and vars(module).get("record_effect") is record_effect
    ]
    names = set()
    for owner in (*functions, *modules):
        try:
            tree = ast.parse("".join(inspect.findsource(owner)[0]))
        except (OSError, TypeError, SyntaxError):
            return None
        for node in ast.walk(tree):
            match node:
                case ast.alias(name="record_effect", asname=str(other)) if other != "record_effect":
                    return None
                case ast.Call(func=ast.Name(id="record_effect") | ast.Attribute(attr="record_effect")):
                    if not (node.args and isinstance(node.args[0], ast.Constant)):
                        return None
                    names.add(str(node.args[0].value))
    return names
