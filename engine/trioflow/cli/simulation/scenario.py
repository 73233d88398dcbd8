"""`trioflow scenario`: a scenario for `simulate` and `chaos`, learnt from real runs."""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

from trioflow.cli.key import DEFAULT_DATA
from trioflow.cli.simulation import sim_output
from trioflow.cli.simulation.sim_output import DatabaseOption, DataOption, FlowFile, SkillsOption
from trioflow.definition.reading.documents import read_document
from trioflow.errors import Conflict, InvalidInput, NotFound
from trioflow.sim.capacity.figures import statistic
from trioflow.sim.capacity.run import simulate
from trioflow.sim.harness.world import Violation
from trioflow.sim.recorded.learning import Learner
from trioflow.sim.recorded.recording import Recording
from trioflow.sim.recorded.scenario_file import as_text, mismatches
from trioflow.sim.recorded.stored import newest_roots, read_log, with_store
from trioflow.sim.reports.sheets import duration
from trioflow.sim.scenario.plan import Plan, Request
from trioflow.store.sql.store import SqlStore
from trioflow.variables import check_timezone

_TRIED_INSTANCES = 500


def scenario(
    file: FlowFile,
    /,
    *,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
    output: Path | None = None,
    runs: int = 10_000,
    timezone: str = "UTC",
    skills: SkillsOption = None,
) -> None:
    """Write a scenario from a flow's real runs. It holds no text that a user wrote.

    Parameters
    ----------
    output
        A new file for the scenario, which is otherwise printed.
    runs
        How many of the newest runs to learn from.
    timezone
        The zone in which arrivals are counted by hour and weekday, such as Europe/Berlin.
    """
    check_timezone(timezone)
    if runs < 2:
        raise InvalidInput("--runs must be 2 or more.")
    if output is not None and (output.exists() or not output.parent.is_dir()):
        raise Conflict(f"--output needs a new file in a folder that exists, and {output} is not one.")
    with redirect_stdout(sys.stderr):
        plan = Request(file, skills=skills).plan()
    learner = Learner(plan)

    async def learn(store: SqlStore) -> None:
        roots = await newest_roots(store, plan.flow_id, runs)
        with sim_output.progress_bar("Runs", len(roots)) as advance:
            for root in roots:
                with suppress(NotFound, Conflict):  # It was pruned since it was listed, migrated or forked.
                    learner.take(Recording(await read_log(store, root)))
                advance(1)

    with_store(data, database, learn)
    if len(learner.starts_ms) < 2:
        raise NotFound(
            f"A scenario needs 2 runs or more, and the store has {len(learner.starts_ms)} of {plan.flow_id}."
        )
    text = as_text(plan, learner, learner.scenario(ZoneInfo(timezone)))
    if output is None:
        print(text, end="")
    else:
        output.write_text(text, encoding="utf-8")
    print(*_fit(plan, learner, text, output), sep="\n", file=sys.stderr)


def _fit(plan: Plan, learner: Learner, text: str, output: Path | None) -> Iterator[str]:
    """How a short simulation of the scenario compares with the real runs."""
    count, ended = len(learner.starts_ms), learner.durations
    yield f"Learnt from {count:,} runs, of which {count - len(ended):,} have not ended."
    document = read_document(str(output or "scenario"), text)
    document.value["arrivals"] |= {"count": _TRIED_INSTANCES, "warmUp": 0}
    try:
        with sim_output.progress_bar("Instances", _TRIED_INSTANCES) as advance:
            run = simulate(Plan(plan.project, document, Path()), on_end=partial(advance, 1))
    except (InvalidInput, Violation) as error:
        yield f"The scenario needs editing before it runs: {error}"
        return
    for name in ("p50", "p95") if ended else ():
        real, simulated = (duration(statistic(name, each)) for each in (ended, run.durations))
        yield f"The {name} of the completion time is {real}, and {simulated} in a short simulation."
    if found := list(mismatches(plan, learner, run)):
        yield from found
        yield "Such a route depends on text that was left out. Give its activity an `output` that takes it."
