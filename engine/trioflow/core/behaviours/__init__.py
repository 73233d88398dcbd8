"""The behaviour of each kind of activity."""

from trioflow.core import effects
from trioflow.core.behaviours.agents import Chat, Intent
from trioflow.core.behaviours.base import Behaviour
from trioflow.core.behaviours.children import Call, Each, Loop
from trioflow.core.behaviours.groups import Group
from trioflow.core.behaviours.humans import Human
from trioflow.core.behaviours.tasks import End, Http, Skill
from trioflow.core.behaviours.waiting import Subscriber, Timer
from trioflow.core.routing import EVALUATION_ERRORS, fail_to_evaluate
from trioflow.core.step import Step

CHAT = Chat()
HUMAN = Human()
BEHAVIOURS: dict[str, Behaviour] = {
    **dict.fromkeys(("START", "PASS"), Behaviour()),
    **dict.fromkeys(("BRANCH", "STOP", "FAIL"), End()),
    "SKILL": Skill(),
    "HTTP": Http(),
    "CHAT": CHAT,
    "INTENT": Intent(),
    **dict.fromkeys(("CONFIRM", "CHOICE", "FORM"), HUMAN),
    "CALL": Call(),
    "EACH": Each(),
    "LOOP": Loop(),
    "SCENE_GROUP": Group(),
    **dict.fromkeys(("WAIT", "LISTEN"), Subscriber()),
    "TIMER": Timer(),
}


def attempt(step: Step) -> None:
    step.show("executing")
    if step.run.attempt > 1:
        effects.retry(step)
    if step.node.timeout_ms is not None:
        start_deadline(step)
    try:
        BEHAVIOURS[step.node.kind].begin(step)
    except EVALUATION_ERRORS as error:
        fail_to_evaluate(step, error)


def start_deadline(step: Step) -> None:
    if step.node.timeout_ms is not None and BEHAVIOURS[step.node.kind].has_deadline:
        step.set_timer("deadline", step.node.timeout_ms)


class Evaluating:
    """Within this, an expression or a value that is wrong fails the run."""

    __slots__ = ("_step",)

    def __init__(self, step: Step) -> None:
        self._step = step

    def __enter__(self) -> Behaviour:
        return BEHAVIOURS[self._step.node.kind]

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, EVALUATION_ERRORS):
            return False
        fail_to_evaluate(self._step, error)
        return True
