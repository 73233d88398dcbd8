"""What people's answers to tasks and escalations do."""

from tests.core.reference.going_back import go_back, go_back_counted, run_again
from tests.core.reference.joins import deserters, verdict
from tests.core.reference.jumps import jump
from tests.core.reference.runs import Run


def answer(instance, run, operation):
    """A person's operation on a HUMAN activity's own task."""
    name, target = operation.operation, operation.target
    if operation.recall:
        run_again(instance, run, recall=True)
        instance.begin(run)
    elif name == "RETURN":
        go_back_counted(instance, instance.change(run, acted_on=True), target)
    elif name == "WITHDRAW":
        instance.finish(run, state="withdrawn", acted_on=True)
    elif name == "SEND":
        instance.complete(instance.change(run, answered=run.task), operation.action)
    elif name == "SPECIAL_SEND":
        jump(instance, instance.change(run, answered=run.task), target)


def intervene(instance, run, operation):
    """A person's answer to an activity's escalation."""
    name, target = operation.operation, operation.target
    run = instance.change(run, acted_on=True)
    if name == "SEND":
        instance.finish(run, [target]) if target else instance.complete(run)
    elif target in instance.layout.after(run.activity):
        jump(instance, run, target)
    elif target:
        go_back(instance, run.place, [run], target)
    elif run.reason == "backward_exhausted":
        instance.grants += (run.action,)
        go_back_counted(instance, run, run.action)
    elif instance.kind(run) == "SUBPROCESS":
        instance.change(run, state="live" if instance.paused else "due", task=0, reason=None)
    elif instance.kind(run) != "TASK":
        instance.begin(run)


def escalation_at(instance, place):
    """The join's arrivals, and a run that follows those and the missing branches."""
    _, arrivals = verdict(instance, place, instance.waiting())
    about = {run.id for run in [*instance.asking[place][1], *deserters(instance, place, arrivals)]}
    inputs = frozenset(run.id for run in arrivals)
    return arrivals, Run(0, place, inputs, passed_over=frozenset(about - inputs))


def intervene_at_join(instance, place, operation):
    name, target = operation.operation, operation.target
    arrivals, escalation = escalation_at(instance, place)
    instance.asking = {each: task for each, task in instance.asking.items() if each != place}
    if name != "INTERVENE_EXCEPTION" or target == place.activity:
        instance.start(place, arrivals, by_person=True)
    elif target in instance.layout.after(place.activity):
        run = instance.start(place, arrivals, acted_on=True, skipped=True)
        jump(instance, instance.change(run, passed_over=escalation.passed_over), target)
        layout, name = instance.layout, place.activity
        instance.cancel(layout.before(name) | {name} | layout.between(name, target), place, ("jump", run.id))
    else:
        go_back(instance, place, [instance.runs[each] for each in instance.parents(escalation)], target)
