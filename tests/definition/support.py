"""Loading text as an engine would, with a few skills."""

import pytest

import trioflow
from trioflow.activities.skills.loading import load_skills
from trioflow.runtime.flows.catalogue import check_flows, flow_sources


def score(amount, weight=1): ...
def work(**arguments): ...


SKILLS = load_skills({"score": score, "work": work}, ())
SETTINGS = trioflow.Settings(
    models={"fast": trioflow.ModelSettings(base_url="http://127.0.0.1:1")},
    mcp_servers={"shop": trioflow.McpServerSettings(url="http://127.0.0.1:1")},
)
CHILD = trioflow.FlowText(
    "child.yaml",
    """
id: child
variables: {order: {label: The order, required: true}}
activities: [{id: start, type: START}, {id: end, type: END}]
routes: [{from: start, to: end}]
""",
)


def load(*sources, settings=SETTINGS):
    """Plain text is `flow.yaml`. Gives the first flow."""
    named = [trioflow.FlowText("flow.yaml", each) if isinstance(each, str) else each for each in sources]
    return next(iter(check_flows(flow_sources(named), SKILLS, settings).values())).definition


def problems_of(*sources, **options):
    with pytest.raises(trioflow.DefinitionError) as raised:
        load(*sources, **options)
    return raised.value.problems


def around(activity, *, top="", route=""):
    """A flow with one activity `a` between its START and END, on line 5. Its route onward is on line 9."""
    return f"""id: main
variables: {{amount: {{type: number}}, orders: {{type: array}}}}
activities:
  - {{id: start, type: START}}
  - {{id: a, {activity}}}
  - {{id: end, type: END}}
routes:
  - {{from: start, to: a}}
  - {{from: a, to: end, {route}}}
{top}"""


PASS = "type: TASK, subMode: PASS"
