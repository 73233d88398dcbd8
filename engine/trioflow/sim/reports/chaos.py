"""What a chaos run found: as JSON, as tables, and as one page."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from trioflow import charts
from trioflow.sim.chaos.campaign import Failure, Findings
from trioflow.sim.reports.graph_picture import KEY, draw_graph
from trioflow.sim.reports.sheets import Sheet, as_markup
from trioflow.sim.scenario.plan import Plan

_MAX_LISTED_SEEDS = 10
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
            "failures": [self._failure_json(failure) for failure in findings.failures],
            "escalations": _sorted(tally.reasons),
            "escalationsByActivity": by_activity,
            "faults": _sorted(tally.faults),
            "operations": _sorted(tally.operations),
            "outcomes": _sorted(tally.outcomes),
            "givenUp": _sorted(tally.given_up),
            "coverage": {
                "activities": {self.plan.label(*key): tally.starts[key] for key in self.plan.nodes},
                "routes": {
                    f"{self.plan.label(*key[:2])} -> {key[2]}": tally.routes[key] for key in self.routes
                },
                "activitiesNeverReached": self.unreached,
                "routesNeverTaken": self.untaken,
            },
        }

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
        work = f"{findings.steps:,} steps, {self.tally.faults.total():,} faults"
        if findings.failures:
            return f"{len(findings.failures):,} of {seeds} broke an invariant ({work})."
        return f"Every invariant held in {seeds} ({work})."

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
        for why, count in self.tally.given_up.most_common():
            yield f"Gave up on {count:,} instance{'s' * (count != 1)}. {why}"

    def sheets(self) -> list[Sheet]:
        tally = self.tally
        escalations: list[Sequence[str | float]] = []
        for kind, count in tally.escalations.most_common():
            seed, message = tally.examples[kind]
            escalations.append((self.plan.label(*kind[:2]), kind[2], count, str(seed), message))
        seeds: dict[str, list[str]] = {}
        for failure in self.findings.failures:
            seeds.setdefault(failure.invariant, []).append(str(failure.seed))
        broken = [
            (name, len(each), ", ".join(each[:_MAX_LISTED_SEEDS]) + ", …" * (len(each) > _MAX_LISTED_SEEDS))
            for name, each in seeds.items()
        ]
        return [
            Sheet("Broken invariants", ("Invariant", "Failures", "Seeds"), broken),
            Sheet("Escalations", ("Activity", "Reason", "Times", "Seed", "Message there"), escalations),
        ]

    def counts(self) -> dict[str, Counter[str]]:
        tally = self.tally
        return {"Outcomes": tally.outcomes, "Operations": tally.operations, "Faults injected": tally.faults}

    def explanations(self) -> Iterator[tuple[str, list[str]]]:
        """A headline and its lines, for each failure that was shrunk, or else for the first."""
        failures = self.findings.failures
        for failure in [each for each in failures if each.fewest_faults is not None] or failures[:1]:
            lines = [f"Replay: {self.replay(failure.seed, self._only)}"]
            if (fewest := failure.fewest_faults) is not None:
                needs = f"It needs {len(fewest)} of its {len(failure.faults)} faults"
                lines.append(f"{needs}: {self.replay(failure.seed, fewest)}")
            yield (
                f"Seed {failure.seed} broke {failure.invariant}: {failure.message}",
                [*lines, "", *failure.timeline],
            )

    def page(self) -> str:
        findings, tally = self.findings, self.tally
        figures = {
            "Seeds": findings.seeds,
            "Failures": len(findings.failures),
            "Instances": tally.outcomes.total(),
            "Steps": findings.steps,
            "Faults": tally.faults.total(),
            "Escalations": tally.escalations.total(),
        }
        coverage, *warnings = self.notes()
        parts = [charts.notice(self.verdict, "bad" if findings.failures else "good"), charts.tiles(figures)]
        for headline, lines in self.explanations():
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


def _sorted(counts: Counter[str]) -> dict[str, int]:
    return dict(sorted(counts.items()))
