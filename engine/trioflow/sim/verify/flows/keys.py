"""The key under which states with the same future for the flow's author are merged.

Runs are put in the order of their activities and ids are numbered as they then appear, so the order in which
parallel work happened drops out. So do values that nothing ahead reads, and runs that nothing can go back to.
A field that is not named here counts towards the key, which can only keep more states apart.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trioflow.core.state.family import Family, InstanceState
from trioflow.core.state.ledger import Ledger
from trioflow.core.state.lineage import descends
from trioflow.core.state.runs import Run
from trioflow.core.work.cancel import final_end
from trioflow.sim.verify.flows.futures import Futures
from trioflow.sim.verify.merging import LARGE_NUMBERS, START_MS

_DISTANT_STEP_LIMIT = 1_000
_TIME_DIGIT = str(START_MS).encode()[0]
_NO_LEDGER = Ledger()
_encode = msgspec.json.Encoder().encode


def state_key(
    family: Family, now_ms: int, futures: Mapping[str, Futures], people_can_deviate: bool, remembered: Any
) -> bytes:
    instances = sorted(family.instances.values(), key=lambda each: (each.place, each.item_path, each.key))
    parts, can_repeat = [], False
    for instance in instances:
        part, can_go_back = _instance(family, instance, futures[instance.flow_id], people_can_deviate)
        parts.append(part)
        can_repeat |= can_go_back
    timers = sorted(family.timers.values(), key=lambda timer: (timer.due_ms, timer.id))
    rest = replace(
        family,
        last_id=0,
        instances={},
        ended={},
        jobs={},
        timers={},
        tasks={},
        closed_tasks={},
        subscriptions={},
        viewers={},
        secrets=[],
        turn=None,
        ledger=_NO_LEDGER,
    )
    waits = [(timer, timer.due_ms - now_ms) for timer in timers]
    pieces = LARGE_NUMBERS.split(
        _encode((parts, waits, rest, _ledger(family.ledger, can_repeat), remembered))
    )
    names = {
        number: b"\0%d\0" % index
        for index, number in enumerate(each for each in dict.fromkeys(pieces[1::2]) if each[0] != _TIME_DIGIT)
    }
    pieces[1::2] = [names.get(each, b"\0") for each in pieces[1::2]]
    return hashlib.blake2b(b"".join(pieces), digest_size=16).digest()


def _instance(
    family: Family, instance: InstanceState, future: Futures, people_can_deviate: bool
) -> tuple[Any, bool]:
    graph, runs, scopes = future.graph, instance.runs, instance.scopes.values()
    waiting = [source for scope in scopes for sources in scope.unread.values() for source in sources]
    ahead = 0
    for activity in (
        *(runs[each].activity for each in instance.live),
        *(t for s in scopes for t in s.unread),
    ):
        ahead |= future.ahead(graph.nodes[activity])
    can_go_back = bool(ahead & future.routes_back) or (
        people_can_deviate and (graph.allows_recall or bool(ahead & future.people_back))
    )
    if can_go_back:
        ahead = -1
    users = future.users
    kept, past = list(runs.values()), list[Run]()
    if not can_go_back and len(scopes) == 1 and not instance.scopes[0].jumps:
        front = [runs[each] for each in (*instance.live, *waiting)]
        kept = []
        for run in runs.values():
            is_past = all(run is not each and descends(each, run) for each in front)
            (past if is_past else kept).append(run)
    kept.sort(key=lambda run: run.activity)
    order = {run.id: index for index, run in enumerate(kept)}

    def arranged(ids: Iterable[int]) -> Any:
        return sorted((each for each in ids if each in order), key=order.__getitem__)

    def is_read(run: Run) -> bool:
        return bool(users.get(("outputs", run.activity), 0) & ahead) or graph.nodes[run.activity].is_end

    shown = []
    for run in kept:
        is_live, talk = run.status == "live", run.conversation
        blanked = replace(
            run,
            parents=arranged(run.parents),
            basis=arranged(run.basis),
            strand=0,
            seen={},
            followers={},
            output=run.output if is_live or is_read(run) else None,
            conversation=replace(talk, messages=[]) if talk and is_live else None,
            batch=run.batch if is_live or can_go_back else None,
            task=None,
            tasks=(),
            sent_by=run.sent_by and "someone",
            reversals=run.reversals if can_go_back else (),
            displaced=run.displaced if can_go_back else {},
        )
        if is_live:
            tasks = (family.tasks[each] for each in run.tasks)
            asked = [(task.mode, task.part, task.trip and task.trip.reason) for task in tasks]
            shown.append(
                (blanked, asked, [family.jobs[j] for j in run.jobs], family.subscriptions.get(run.id))
            )
        else:
            shown.append(blanked)  # type: ignore[arg-type]
    is_limit_near = graph.guards.max_steps - instance.steps < _DISTANT_STEP_LIMIT
    own = replace(
        instance,
        variables={
            name: value for name, value in instance.variables.items() if users.get((name,), 0) & ahead
        },
        runs={},
        by_activity={},
        live={},
        scopes={},
        waits=replace(instance.waits, subscribed={}),
        usage=(),
        steps=instance.steps * is_limit_near,
        moves_back=instance.moves_back * can_go_back,
        moves_back_to=dict(sorted(instance.moves_back_to.items())) if can_go_back else {},
        writers={name: arranged(ids) for name, ids in sorted(instance.writers.items()) if arranged(ids)},
    )
    last_end = final_end([run for run in kept if graph.nodes[run.activity].is_end])
    places = [
        replace(scope, slots={}, parked={}, unread={}, live={}, inner={})
        for scope in sorted(scopes, key=lambda scope: order.get(scope.id, -1))
    ]
    outputs = sorted(
        ((run.activity, run.output) for run in past if run.produced and is_read(run)), key=lambda p: p[0]
    )
    reads_errors = users.get(("errors",), 0) & ahead
    errors = sorted(
        (run.activity, run.error.type, run.error.message) for run in past if run.error and reads_errors
    )
    return (shown, own, places, outputs, errors, last_end and last_end.id), can_go_back


def _ledger(ledger: Ledger, can_repeat: bool) -> Any:
    """A call that has succeeded matters only if its work can be done again."""
    effects = [each for _, each in sorted(ledger.effects.items()) if can_repeat or each.outcome != "done"]
    if not effects:
        return None
    open_keys = [
        [
            (scope, work, list(keys))
            for scope, works in sorted(table.items())
            for work, keys in sorted(works.items())
        ]
        for table in (ledger.reusable, ledger.questioned)
    ]
    # The run that made a call may have left the state, and only the guard reads the call's result.
    return (
        [replace(each, run=0, result=None) for each in effects],
        open_keys,
        ledger.permits,
        ledger.allowed_beside,
        sorted(ledger.issued.items()),
    )
