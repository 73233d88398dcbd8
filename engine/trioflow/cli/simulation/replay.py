"""`trioflow replay`: what a real instance would have done on a changed flow."""

import os
from pathlib import Path

import msgspec

from trioflow.cli.key import DEFAULT_DATA
from trioflow.cli.simulation import sim_output
from trioflow.cli.simulation.sim_output import DatabaseOption, DataOption, JsonOption, SkillsOption
from trioflow.core.decision import CoreServices
from trioflow.core.state.ids import root_id
from trioflow.core.state.log import replay as state_of
from trioflow.definition.graph import Program
from trioflow.errors import NotFound
from trioflow.runtime.flows.catalogue import PROGRAMS
from trioflow.runtime.opening import DEFAULT_PUBLIC_URL
from trioflow.sim.recorded.steps import Comparison, Step, compare
from trioflow.sim.recorded.stored import StoredLog, read_log, with_store
from trioflow.sim.scenario.plan import Request
from trioflow.store.keys import find_keys
from trioflow.store.sql.store import SqlStore
from trioflow.variables import KEY_BYTES, Vault

_SHOWN_STEPS = 15
_SHOWN_CHARS = 300


def replay(
    instance: str,
    /,
    *,
    flow: Path,
    data: DataOption = DEFAULT_DATA,
    database: DatabaseOption = None,
    skills: SkillsOption = None,
    json: JsonOption = False,
) -> int:
    """Play an instance's recorded results and answers through a changed flow. Nothing real is called.

    Parameters
    ----------
    instance
        The instance's id.
    flow
        The changed flow.
    """

    async def read(store: SqlStore) -> tuple[StoredLog, Program, list[bytes]]:
        log = await read_log(store, root_id(instance))
        family = state_of(None, log.entries)
        if (encoded := await store.record(PROGRAMS, family.origin.version)) is None:
            raise NotFound("The store has lost the definition on which this instance ran.")
        keys = (
            await find_keys(store, None if database else data) if family.secrets else [os.urandom(KEY_BYTES)]
        )
        return log, Program.decode(encoded), keys

    with sim_output.progress_bar("Replays", 2) as advance:
        plan = Request(flow, skills=skills).plan()
        log, recorded, keys = with_store(data, database, read)
        settings = plan.project.settings
        vault = Vault(
            keys,
            public_url=settings.public_url or DEFAULT_PUBLIC_URL,
            now_ms=lambda: 0,
            random_bytes=os.urandom,
        )
        services = CoreServices(vault, plan.project.skills, settings.limits)
        control = compare(log, recorded, recorded, services)
        advance(1)
        found = compare(log, recorded, plan.program, services)
    # A difference that the unchanged flow shows too is not the change's doing.
    faithful = None if control.is_same else min([control.shared, *control.other_values])
    if json:
        sim_output.print_json(
            {
                "same": found.is_same,
                "partsAt": found.shared + 1 if found.have_parted else None,
                "otherValuesAt": [at + 1 for at in found.other_values],
                "stopped": found.stopped,
                "unfaithfulFrom": None if faithful is None else faithful + 1,
                "recorded": [step._asdict() for step in found.recorded],
                "replayed": [step._asdict() for step in found.replayed],
            }
        )
    else:
        _print(found, flow, faithful)
    return 0 if found.is_same else 1


def _print(found: Comparison, flow: Path, faithful: int | None) -> None:
    out, shared = sim_output.console(), found.shared
    _print_steps("Both", found.recorded[:shared], max(shared - _SHOWN_STEPS, 0))
    for at in found.other_values[:_SHOWN_STEPS]:
        out.print(f"Step {at + 1}, {found.recorded[at].text}, has other values", style="bold")
        print(f"  recorded  {_shown(found.recorded[at])}\n  replayed  {_shown(found.replayed[at])}\n")
    if found.have_parted:
        _print_steps("Then, as recorded", found.recorded, shared)
        _print_steps(f"Then, with {flow}", found.replayed, shared)
    if found.stopped is not None:
        out.print(found.stopped)
    if faithful is not None:
        out.print(
            f"From step {faithful + 1} on, even the instance's own flow does not replay as it ran, so a "
            "difference there may not come from the change. For one thing, the log does not hold `external` "
            "or `runtime_only` values.",
            style="yellow",
        )
    if found.have_parted:
        out.print(f"The two part at step {shared + 1}.", style="bold red")
    elif found.other_values:
        out.print(
            f"Both take the same {shared:,} steps, {len(found.other_values):,} of them with other values.",
            style="bold red",
        )
    else:
        out.print(f"Both take the same {shared:,} steps, with the same values.", style="bold green")


def _print_steps(title: str, steps: list[Step], first: int) -> None:
    if shown := steps[first : first + _SHOWN_STEPS]:
        sim_output.console().print(title, style="bold")
        for number, step in enumerate(shown, first + 1):
            print(f"{number:>4}  {step.text}  {'' if step.values is None else _shown(step)}".rstrip())
        print("      …\n" * (len(steps) > first + _SHOWN_STEPS))


def _shown(step: Step) -> str:
    text = msgspec.json.encode(step.values).decode()
    return text if len(text) <= _SHOWN_CHARS else text[:_SHOWN_CHARS] + "…"
