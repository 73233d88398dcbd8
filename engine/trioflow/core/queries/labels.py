"""A root instance's labels. They are derived from its state, so no fact records them.

An expression reads the variables as they are shown, with passwords masked. So no filter can spell one out.
"""

from typing import Any

from trioflow.core.decision import Decision
from trioflow.definition.expressions.compiling import ExpressionError, compile_template, names_in
from trioflow.definition.expressions.values import as_text
from trioflow.definition.labels import MAX_LABEL_CHARS


def labels_of(decision: Decision) -> dict[str, str]:
    root, mask = decision.family.root, decision.secrets.mask
    values: dict[str, Any] = {name: mask(value) for name, value in decision.family.origin.labels.items()}
    for name, template in decision.graph(root).flow.labels.items():
        shown = {key: mask(root.variables.get(key)) for key in names_in(template)}
        try:
            values[name] = compile_template(template)(shown)
        except ExpressionError:
            continue  # Such as `order.id` before there is an order. A label never stops an instance.
    return {name: text for name, value in values.items() if (text := as_text(value)[:MAX_LABEL_CHARS])}
