"""What a chaos run costs beside the plain engine, on one core, and what waiting costs on virtual time.

Both sides count every activity that starts, START and END too. The plain engine runs the same flow in memory
with 200 instances at a time and no reader. Chaos runs with no scenario, so each seed opens an engine for
three instances, injects its faults, reads every stream and checks every invariant.

The waiting flow holds for a timer and then for a person, either three seconds or three days each.
"""

import time
from collections.abc import Iterator
from pathlib import Path

import trio

from benchmarks.support.measure import Options, Row, expect, medians
from trioflow import FlowText, open_engine, skill
from trioflow.definition.reading.documents import Document
from trioflow.runtime.opening import Project
from trioflow.sim.chaos.campaign import run_seeds
from trioflow.sim.chaos.trial import run_trial
from trioflow.sim.scenario.plan import Plan

LENGTH = 10
AT_A_TIME = 200


@skill(name="chaos_step")
async def step() -> int:
    return 1


def _flow(activities: list[str]) -> FlowText:
    ids = ["start", *(f"a{index}" for index in range(len(activities))), "end"]
    listed = [
        f"{{id: {name}, {rest}}}"
        for name, rest in zip(ids, ["type: START", *activities, "type: END"], strict=True)
    ]
    routes = [f"{{from: {ids[index]}, to: {target}}}" for index, target in enumerate(ids[1:])]
    return FlowText("flow", f"{{id: flow, activities: [{', '.join(listed)}], routes: [{', '.join(routes)}]}}")


CHAIN = _flow(["type: TASK, config: {skill: chaos_step}"] * LENGTH)


def _plan(flow: FlowText, scenario: dict[str, object]) -> Plan:
    return Plan(Project(flow, [step]), Document("scenario", scenario), Path())


async def _plain_steps_per_second(waves: int) -> float:
    async with open_engine(CHAIN, skills=[step]) as engine:

        async def one() -> None:
            await (await engine.start("flow")).result()

        began = time.perf_counter()
        for _ in range(waves):
            async with trio.open_nursery() as nursery:
                for _ in range(AT_A_TIME):
                    nursery.start_soon(one)
        return waves * AT_A_TIME * (LENGTH + 2) / (time.perf_counter() - began)


def _chaos_steps_per_second(plan: Plan, seeds: int) -> float:
    began = time.perf_counter()
    findings = run_seeds(plan, range(seeds))
    seconds = time.perf_counter() - began
    expect("failures", findings.failures, [])
    return findings.steps / seconds


def _waiting_ms_per_seed(wait: str, wait_seconds: int, seeds: int) -> float:
    timer = f"type: AGENT_EVENT, subMode: TIMER, config: {{duration: {wait}}}"
    plan = _plan(
        _flow([timer, "type: HUMAN, config: {prompt: Go on}"]), {"people": {"latency": wait}, "maxFaults": 0}
    )
    moments = run_trial(plan, 0, recorded=True).moments
    expect("seconds waited", moments and moments[-1].seconds, 2 * wait_seconds)
    began = time.perf_counter()
    expect("outcomes", run_seeds(plan, range(seeds)).tally.outcomes, {"completed": 3 * seeds})
    return 1000 * (time.perf_counter() - began) / seeds


def run(options: Options) -> Iterator[Row]:
    seeds, plan = options.sized(100), _plan(CHAIN, {})
    rates = medians(
        {
            "chaos": lambda: _chaos_steps_per_second(plan, seeds),
            "plain": lambda: trio.run(_plain_steps_per_second, options.sized(4)),
        },
        options.rounds,
    )
    yield Row(
        "Chaos on a chain", rates["chaos"], "steps/s", "the plain engine", rates["plain"], at_least=1 / 3
    )
    costs = medians(
        {
            "days": lambda: _waiting_ms_per_seed("3d", 3 * 86_400, seeds),
            "seconds": lambda: _waiting_ms_per_seed("3s", 3, seeds),
        },
        options.rounds,
    )
    note = "a tenth is allowed for noise"
    yield Row(
        "Waits of three days",
        costs["days"],
        "ms a seed",
        "three seconds",
        costs["seconds"],
        at_most=1.1,
        note=note,
    )
