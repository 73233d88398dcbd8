"""What a chaos run found: as JSON, as tables, and as one page."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from trioflow import charts
from trioflow.sim.chaos.campaign import Failure, Findings
from trioflow.sim.chaos.trial import FLOWS_DOING
from trioflow.sim.harness.tally import Sightings, Trouble
from trioflow.sim.invariants.flow_properties import named_properties
from trioflow.sim.reports.graph_picture import KEY, draw_graph
from trioflow.sim.reports.sheets import Sheet, as_markup
from trioflow.sim.scenario.plan import Plan

OWN_FAULTS = "The flow's own faults"
_MAX_LISTED_SEEDS = 10
_SORTS = ("fault", "escalation", "caught")
_WHOLE_WORDS = "<style>td { overflow-wrap: break-word }</style>"
_TIMELINE_STYLE = "padding:12px;overflow:auto;max-height:28em;font-size:12.5px"


class ChaosReport:
    def __init__(
        self, plan: Plan, findings: Findings, command: Sequence[str] | None, only: Sequence[str] | None
    ) -> None:
        """`command` runs the same flow and scenario. Without one, a replay is given in Python."""
        self.plan, self.findings, self.tally = plan, findings, findings.tally
        self._command, self._only = command, only
        self.routes = {
            (flow_id, node.id, edge.target.id): None
            for (flow_id, _), node in plan.nodes.items()
            for edge in node.routes + node.error_routes
        }
        reached = {flow_id: self.tally.reached(graph) for flow_id, graph in plan.program.graphs.items()}
        self.unreached = [
            plan.label(flow_id, each) for flow_id, each in plan.nodes if each not in reached[flow_id]
        ]
        self.untaken = [
            f"{plan.label(flow_id, source)} -> {target}"
            for flow_id, source, target in self.routes
            if not self.tally.routes[flow_id, source, target]
        ]
        self.unapplied = [
            name for key, (name, _) in named_properties(plan).items() if not self.tally.applied[key]
        ]

    def replay(self, seed: int, faults: Sequence[str] | None) -> str:
        if self._command is None:
            return f"seeds=range({seed}, {seed + 1})" + ("" if faults is None else f", faults={list(faults)}")
        chosen = [] if faults is None else ["--faults", ",".join(faults) or "none"]
        return shlex.join([*self._command, "--seed", str(seed), *chosen])

    def as_json(self) -> dict[str, Any]:
        findings, tally = self.findings, self.tally
        by_activity: dict[str, dict[str, int]] = {}
        for (flow_id, activity, reason), count in sorted(tally.escalations.items()):
            by_activity.setdefault(self.plan.label(flow_id, activity), {})[reason] = count
        return {
            "flowId": self.plan.flow_id,
            "seeds": findings.seeds,
            "steps": findings.steps,
            "traceHash": findings.trace_hash,
            "flowFaults": [self._fault_json(*each) for each in findings.flow_faults.items()],
            "problems": [self._trouble_json(*each) for each in self._problems()],
            "failures": [self._failure_json(failure) for failure in findings.failures],
            "escalations": _sorted(tally.reasons),
            "escalationsByActivity": by_activity,
            "faults": _sorted(tally.faults),
            "operations": _sorted(tally.operations),
            "outcomes": _sorted(tally.outcomes),
            "givenUp": _sorted(tally.given_up),
            "stalledByLostSignal": _sorted(tally.stalled),
            "coverage": {
                "activities": {self.plan.label(*key): tally.starts[key] for key in self.plan.nodes},
                "routes": {
                    f"{self.plan.label(*key[:2])} -> {key[2]}": tally.routes[key] for key in self.routes
                },
                "activitiesNeverReached": self.unreached,
                "routesNeverTaken": self.untaken,
                "propertiesNeverApplied": self.unapplied,
            },
        }

    def _problems(self) -> list[tuple[Trouble, Sightings]]:
        """All that does not fail the run. Simulated errors come last, so that none hides a real one."""
        own = self.findings.flow_faults
        return sorted(
            (
                (trouble, seen)
                for trouble, seen in self.tally.troubles.items()
                if trouble not in own and not (trouble.sort == "fault" and trouble.is_simulated)
            ),
            key=lambda each: (
                each[1].needs_injection,
                each[0].is_simulated,
                _SORTS.index(each[0].sort),
                -each[1].times,
            ),
        )

    def _label(self, trouble: Trouble) -> str:
        return (
            trouble.flow_id
            if trouble.activity is None
            else self.plan.label(trouble.flow_id, trouble.activity)
        )

    def _trouble_json(self, trouble: Trouble, seen: Sightings) -> dict[str, Any]:
        return {
            "type": trouble.sort,
            "to" if trouble.sort == "caught" else "kind": trouble.kind,
            "flowId": trouble.flow_id,
            "activityId": trouble.activity,
            "message": seen.message,
            "times": seen.times,
            "seed": seen.seeds[0],
            "needsInjection": seen.needs_injection,
        }

    def _fault_json(self, trouble: Trouble, seen: Sightings) -> dict[str, Any]:
        story = self.findings.stories.get(trouble)
        faults = story.faults if story else self._only if seen.needs_injection else []
        told = {"replay": self.replay(seen.seeds[0], faults), "timeline": story.timeline if story else []}
        return self._trouble_json(trouble, seen) | told

    def _failure_json(self, failure: Failure) -> dict[str, Any]:
        fewest = failure.fewest_faults
        return {
            "seed": failure.seed,
            "invariant": failure.invariant,
            "message": failure.message,
            "replay": self.replay(failure.seed, self._only),
            "faults": failure.faults,
            "fewestFaults": fewest,
            "replayFewest": None if fewest is None else self.replay(failure.seed, fewest),
            "timeline": failure.timeline,
        }

    @property
    def verdict(self) -> str:
        findings = self.findings
        seeds = f"{findings.seeds:,} seed{'s' * (findings.seeds != 1)}"
        work = f"{findings.steps:,} steps, {self.tally.faults.total():,} injected faults"
        count = len(findings.flow_faults)
        own = f"The flow has {count:,} fault{'s' * (count != 1)} of its own"
        if findings.failures:
            return (
                f"{own}. " * bool(count)
                + f"{len(findings.failures):,} of {seeds} broke an invariant ({work})."
            )
        return f"{own}, found in {seeds} ({work})." if count else f"Every invariant held in {seeds} ({work})."

    def notes(self) -> Iterator[str]:
        nodes, routes = len(self.plan.nodes), len(self.routes)
        yield (
            f"Reached {nodes - len(self.unreached)} of {nodes} activities, "
            f"and took {routes - len(self.untaken)} of {routes} routes."
        )
        if self.unreached:
            yield f"Never reached: {', '.join(self.unreached)}"
        if self.untaken:
            yield f"Never taken: {', '.join(self.untaken)}"
        for name in self.unapplied:
            yield f"No instance met the property {{{name}}}. `trioflow verify` says whether any can."
        for label in sorted(self.tally.stalled):
            yield f"{label} has no timeout, and still waited a week after its signal was lost."
        for why, count in self.tally.given_up.most_common():
            yield f"Gave up on {count:,} instance{'s' * (count != 1)}. {why}"

    def sheets(self) -> list[Sheet]:
        rows: dict[bool, list[Sequence[str | float]]] = {False: [], True: []}
        for trouble, seen in self._problems():
            what = {"fault": "fault:", "escalation": "escalates:", "caught": "caught, goes to"}[trouble.sort]
            rows[seen.needs_injection].append(
                (self._label(trouble), f"{what} {trouble.kind}", seen.times, str(seen.seeds[0]), seen.message)
            )
        headings = ("Activity", "What", "Times", "Seed", "Message there")
        seeds: dict[str, list[str]] = {}
        for failure in self.findings.failures:
            seeds.setdefault(failure.invariant, []).append(str(failure.seed))
        broken = [
            (name, len(each), ", ".join(each[:_MAX_LISTED_SEEDS]) + ", …" * (len(each) > _MAX_LISTED_SEEDS))
            for name, each in seeds.items()
        ]
        return [
            Sheet("With no injected fault", headings, rows[False]),
            Sheet("Seen only after injected faults", headings, rows[True]),
            Sheet("Broken invariants", ("Invariant", "Failures", "Seeds"), broken),
        ]

    def counts(self) -> dict[str, Counter[str]]:
        tally = self.tally
        return {"Outcomes": tally.outcomes, "Operations": tally.operations, "Faults injected": tally.faults}

    def own_faults(self) -> Iterator[tuple[str, list[str]]]:
        """A headline and its lines, for each fault of the flow, and each failure that is its doing alone."""
        for trouble, seen in self.findings.flow_faults.items():
            told = self._fault_json(trouble, seen)
            needs = "It needs injected faults" if seen.needs_injection else "It needs no injected fault"
            count = f"{seen.times:,} instance{'s' * (seen.times != 1)}"
            yield (
                f"{self._label(trouble)}: {trouble.kind} in {count}: {seen.message}",
                [f"{needs}: {told['replay']}", "", *told["timeline"]],
            )
        yield from map(self._explanation, filter(_is_own, self.findings.failures))

    def explanations(self) -> Iterator[tuple[str, list[str]]]:
        """The same for each other failure that was shrunk, or else for the first."""
        failures = self.findings.failures
        shown = [each for each in failures if each.fewest_faults is not None] or failures[:1]
        return (self._explanation(each) for each in shown if not _is_own(each))

    def _explanation(self, failure: Failure) -> tuple[str, list[str]]:
        lines = [f"Replay: {self.replay(failure.seed, self._only)}"]
        if (fewest := failure.fewest_faults) is not None:
            needs = f"It needs {len(fewest)} of its {len(failure.faults)} faults"
            lines.append(f"{needs}: {self.replay(failure.seed, fewest)}")
        headline = f"Seed {failure.seed} broke {failure.invariant}: {failure.message}"
        return headline, [*lines, "", *failure.timeline]

    def page(self) -> str:
        findings, tally = self.findings, self.tally
        figures = {
            "Seeds": findings.seeds,
            "Flow's faults": len(findings.flow_faults),
            "Failures": len(findings.failures),
            "Instances": tally.outcomes.total(),
            "Steps": findings.steps,
            "Faults injected": tally.faults.total(),
            "Escalations": tally.escalations.total(),
        }
        coverage, *warnings = self.notes()
        parts = [charts.notice(self.verdict, "bad" if findings.has_failed else "good"), charts.tiles(figures)]
        for title, stories in (OWN_FAULTS, [*self.own_faults()]), ("Failures", [*self.explanations()]):
            parts += [charts.heading(title)] * bool(stories)
            for headline, lines in stories:
                text = escape("\n".join(lines))
                parts += [
                    charts.notice(headline, "bad"),
                    f'<pre class="table" style="{_TIMELINE_STYLE}">{text}</pre>',
                ]
        parts += [charts.heading("Where the trouble is"), f'<p class="lead">{escape(coverage)} {KEY}</p>']
        parts += [charts.notice(warning, "warning") for warning in warnings]
        parts += [draw_graph(graph, tally) for graph in self.plan.program.graphs.values()]
        parts += [_WHOLE_WORDS, *as_markup(self.sheets()), charts.heading("What happened")]
        bars = {
            title: [charts.Bar(*each) for each in counts.most_common()]
            for title, counts in self.counts().items()
        }
        parts.append(charts.plots(charts.bar_chart(*each) for each in bars.items() if each[1]))
        lead = f"{shlex.join(self._command or ())} · trace {findings.trace_hash[:16]}"
        return charts.page(f"Chaos run of {self.plan.program.root.name}", lead, parts)


def _is_own(failure: Failure) -> bool:
    return failure.fewest_faults == [] and failure.invariant in FLOWS_DOING


def _sorted(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items()))
