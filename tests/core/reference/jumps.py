"""The paragraph "Jumps" of docs/people.md."""

from tests.core.reference.joins import related


def jump_targets(instance, run):
    def is_closed(name):
        runs = (
            each
            for each in instance.runs.values()
            if each.activity == name and related(each.place, run.place)
        )
        return any(map(instance.started_early, runs))

    targets = instance.layout.activities[run.activity].config.special_targets
    return [each for each in targets if not any(map(is_closed, instance.layout.between(run.activity, each)))]


def jump(instance, run, target):
    run = instance.finish(run, [target], jumped=True)
    if instance.layout.join(target) == "EACH" and instance.adds_nothing(
        run, run.place._replace(activity=target)
    ):
        instance.lost[run.id, target] = "jump", run.id
    instance.cancel(_overtaken(instance, run.activity, target), run.place, ("jump", run.id))


def _overtaken(instance, source, target):
    layout = instance.layout
    joins = list(filter(layout.is_join, layout.between(source, target)))
    return set(joins).union(*(layout.before(join) | layout.between(join, target) for join in joins))


def shorten(instance, jump, target):
    instance.undo(
        {run.id for run in instance.runs.values() if jump.id in run.inputs and run.place.group != jump.id}
    )
    instance.change(jump, sent_to=(target,))
    still, layout = _overtaken(instance, jump.activity, target), instance.layout
    if jump.skipped:
        still |= layout.before(jump.activity) | {jump.activity} | layout.between(jump.activity, target)
    instance.restore(lambda _, to, by: by == ("jump", jump.id) and to not in still)
    instance.undo(
        {
            r.id
            for r in instance.runs.values()
            if r.cancelled_by == ("jump", jump.id) and r.activity not in still
        }
    )
