"""From a flow to the report that `trioflow verify --json` prints."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from trioflow.definition.graph import Graph, Program
from trioflow.errors import InvalidInput
from trioflow.runtime.opening import Project
from trioflow.sim.verify.flows.replay import replay_on_engine
from trioflow.sim.verify.flows.search import Bounds, Progress, Search
from trioflow.sim.verify.flows.steps import Step, label
from trioflow.sim.verify.flows.watcher import SEVERITIES, Fault
from trioflow.sim.verify.flows.wording import Lines, in_words


def program_of(project: Project, flow_id: str | None = None) -> Program:
    """By default, of the project's first flow."""
    flows = {key: flow.definition for key, flow in project.flows.items()}
    return Program(flow_id or next(iter(flows)), flows)


def verify(
    project: Project,
    flow_id: str | None = None,
    bounds: Bounds = Bounds(),  # noqa: B008 - it is frozen
    progress: Progress | None = None,
) -> dict[str, Any]:
    """It needs no event loop, so it can run in a thread. `progress` may raise to stop it."""
    if bounds.unusual < 0 or bounds.states < 1 or bounds.turns < 1 or not bounds.seconds > 0:
        raise InvalidInput("`unusual` must be 0 or more, and `turns`, `states` and `seconds` above 0.")
    began, program = time.thread_time(), program_of(project, flow_id)
    if program.root.flow.chat is None:
        bounds = msgspec.structs.replace(bounds, turns=1)
    search, lines = Search(project, program, bounds), Lines(project)
    search.run(progress)
    found = list(search.faults())
    if search.cut_short is None:
        met = [fault for fault, _ in found]
        found += [(each, []) for graph in program.graphs.values() for each in _unreached(search, graph, met)]
        # An error may be what keeps a property from applying.
        if not search.has_error:
            found += [(each, []) for each in _never_applied(project, search, bounds)]
    findings = [_finding(program, lines, fault, story, search) for fault, story in found]
    findings.sort(key=lambda each: each["severity"])
    has_error = any(each["severity"] == "error" for each in findings)
    return {
        "flowId": program.root.flow.id,
        "verdict": "fail" if has_error else "incomplete" if search.cut_short else "pass",
        "states": search.states,
        "seconds": round(time.thread_time() - began, 3),
        "bounds": msgspec.to_builtins(bounds),
        "cutShort": search.cut_short,
        "unusualDone": None if search.unusual_done < 0 else search.unusual_done,
        "findings": findings,
    }


def replay(
    project: Project, trace: Sequence[Mapping[str, Any]], flow_id: str | None = None
) -> dict[str, Any]:
    """Play a finding's `trace` on the real engine: how many `steps` it allowed, and their `findings`."""
    try:
        story = msgspec.convert(
            [{k: v for k, v in step.items() if k not in ("text", "path")} for step in trace], list[Step]
        )
    except msgspec.ValidationError as error:
        raise InvalidInput(f"This is not a story: {error}") from None
    if not story or story[0].do != "start":
        raise InvalidInput('A story begins with a step that has "do": "start".')
    program, lines = program_of(project, flow_id), Lines(project)
    count, faults = replay_on_engine(project, program, story)
    distinct = {fault.identity: fault for fault in faults}.values()
    return {"steps": count, "findings": [_finding(program, lines, fault, [], None) for fault in distinct]}


def _finding(
    program: Program, lines: Lines, fault: Fault, story: list[Step], search: Search | None
) -> dict[str, Any]:
    file, line = lines.of(fault)
    trace = [{"text": in_words(step)} | msgspec.to_builtins(step) for step in story]
    if search is not None:
        for step, routes in zip(trace, search.stepper.routes_along(story), strict=True):
            step["path"] = [
                [label(program, flow, source), label(program, flow, to)] for flow, source, to in routes
            ]
    return {
        "severity": SEVERITIES[fault.kind],
        "kind": fault.kind,
        "flowId": fault.flow_id,
        "activityId": fault.activity,
        "file": file,
        "line": line,
        "message": fault.message,
        "trace": trace,
    }


def _never_applied(project: Project, search: Search, bounds: Bounds) -> Iterator[Fault]:
    """A caller may leave some of a child's properties out, so those are judged on the child alone."""
    properties = search.stepper.properties
    for flow_id, graph in properties.program.graphs.items():
        breaches = list(properties.never_applied(flow_id))
        if breaches and graph is not properties.program.root:
            alone = Search(project, program_of(project, flow_id), bounds)
            alone.run()
            applied = alone.stepper.properties.applied
            breaches = [each for each in breaches if (flow_id, each.index) not in applied]
            if breaches and alone.cut_short:
                search.cut_short = alone.cut_short
                continue
        for each in breaches:
            yield Fault("property_never_applied", flow_id, each.activity, each.index, each.message)


def _unreached(search: Search, graph: Graph, faults: list[Fault]) -> Iterator[Fault]:
    """What lies behind an error, or behind an activity that is itself never reached, is left out."""
    broken = {(each.flow_id, each.activity) for each in faults if SEVERITIES[each.kind] == "error"}
    flow_id, seen = graph.flow.id, set()
    for node in graph.nodes.values():
        if (flow_id, node.id) not in search.reached or (flow_id, node.id) in broken:
            continue
        if broken and (node.start or node.config.flow):
            continue
        for edge in node.routes + node.error_routes:
            is_error, target = edge in node.error_routes, edge.target
            if (flow_id, node.id, target.id, is_error) in search.taken or (flow_id, target.id) in broken:
                continue
            route = f"{'error ' * is_error}route from {node.name!r} to {target.name!r}"
            if (flow_id, target.id) in search.reached:
                yield Fault("unreached_route", flow_id, node.id, target.id, f"No story takes the {route}.")
            elif target not in seen:
                seen.add(target)
                message = f"No story reaches {target.name!r}, since none takes the {route}."
                yield Fault("unreached_activity", flow_id, target.id, "", message)
