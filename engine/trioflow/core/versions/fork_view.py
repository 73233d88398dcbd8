"""What a fork's dry run says."""

from collections.abc import Iterable
from typing import Any

from trioflow.core.decision import Decision
from trioflow.core.queries.views import View
from trioflow.core.state.facts.instances import Operated
from trioflow.core.state.facts.routing import Deferred, Started
from trioflow.core.state.facts.versions import EffectsInherited
from trioflow.core.state.ledger import callee_of
from trioflow.core.state.log import encode_facts, replay
from trioflow.core.versions.migrate import MigratedStep
from trioflow.core.work.places import activities_in
from trioflow.events.contract import Status


class AskedEffect(View):
    activity_id: str | None
    """In the root flow. None if only another version has it."""
    call: str
    input: Any
    succeeded: bool
    """False if its outcome is unknown."""


class ForkView(View):
    status: Status
    kept: list[MigratedStep]
    """Finished work, under the original's id."""
    started: list[MigratedStep]
    asks: list[AskedEffect]
    """The effects that have been made and do not stand in the fork."""
    relatives: list[str]
    """If there are any, each new effect asks, in the fork and in them."""


def view_fork(decision: Decision, original: str) -> ForkView:
    """`decision` is a fork that has just been opened."""
    facts = decision.facts
    begins = max(at for at, fact in enumerate(facts) if type(fact) is Operated)
    inherits = max(at for at, fact in enumerate(facts) if type(fact) is EffectsInherited)
    # The fork may have ended at once, which empties its state.
    family = replay(None, [encode_facts(facts[: inherits + 1])])
    root, ledger = family.root, family.ledger
    names = {fact.run: fact.activity for fact in facts if type(fact) is Started and fact.instance == 0}
    names |= {run.id: run.activity for run in root.runs.values()}
    starts = (each for each in facts[begins:] if isinstance(each, Started | Deferred) and each.instance == 0)
    kept = (run.activity for run in root.runs.values() if run.status != "live" and run.role != "mark")
    asks = [
        AskedEffect(
            activity_id=next((node.id for node in activities_in(decision.program, root, each.work)), None),
            call=callee_of(each.work),
            input=decision.secrets.preview(each.input),
            succeeded=each.outcome == "done",
        )
        for each in ledger.effects.values()
        if each.is_inherited and each.questioned_in is not None
    ]

    def steps(activities: Iterable[str]) -> list[MigratedStep]:
        return [
            MigratedStep(process_inst_id=original, activity_id=each) for each in dict.fromkeys(activities)
        ]

    return ForkView(
        status=decision.family.root.status,
        kept=steps(kept),
        started=steps(names[each.run] for each in starts),
        asks=asks,
        relatives=list(ledger.relatives),
    )
