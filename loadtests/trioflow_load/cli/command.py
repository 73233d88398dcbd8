"""`trioflow load`."""

import platform
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec

from trioflow.errors import InvalidInput
from trioflow_load.cli.conflicts import refuse_conflicts
from trioflow_load.cli.launching import role_arguments, run_worker
from trioflow_load.cli.options import Options, pairs
from trioflow_load.cli.preparing import (
    Flow,
    choose_profiles,
    deploy_bundled,
    fetch_flow,
    flow_hash,
    flow_id_in,
    inputs_hash,
    protocol_script,
    script_for,
)
from trioflow_load.cli.trials import Plan
from trioflow_load.profiles import ProfileName
from trioflow_load.reports.baseline import compare, read_baseline
from trioflow_load.reports.report import html_report, print_results
from trioflow_load.reports.thresholds import read_thresholds
from trioflow_load.servers.faults import BREAKING_FAULTS, Fault, read_faults
from trioflow_load.servers.target import Target, open_target

_DEFAULTS = Options()
_RESUME_SECONDS = 30


def load(file: Path | None = None, /, *, options: Options = _DEFAULTS) -> int:
    """Put a server under load with Locust.

    Parameters
    ----------
    file
        Your flow. Without it, the bundled ones are used.
    """
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return _load(file, options)
    finally:
        signal.signal(signal.SIGTERM, before)


def _load(file: Path | None, options: Options) -> int:
    role = role_arguments(options)
    if options.worker:
        return run_worker(role)
    refuse_conflicts(file, options)
    limits = pairs("--max", options.max), pairs("--min", options.min)
    thresholds = read_thresholds(*limits, is_search=options.find_rate)
    faults = read_faults(options.fault, options.seconds())
    baseline = options.baseline and read_baseline(options.baseline, is_search=options.find_rate)
    allowed_regression = options.allowed_regression()
    script = _patience_for(faults) | options.script()
    flow_id = None if file is None else flow_id_in(file)
    profiles = choose_profiles(options, own_flow=file is not None)
    with open_target(file, options, faults) as target:
        flow = None if flow_id is None else fetch_flow(flow_id, target.urls)
        script = _prepare(target, flow, profiles, options) | script
        hashes = flow_hash(flow, profiles), inputs_hash(flow, script, options)
        users = options.locustfile or flow_id or ", ".join(profiles) or options.protocol
        model = " with the simulated model" if target.model_pid else ""
        subject = f"Load of {users} on {', '.join(target.urls)}{model}"
        print(f"{subject}. {_next_step(options)}", file=sys.stderr)
        plan = Plan(options, target, role, profiles, script, thresholds, faults)
        results, tally, monitor, _ = plan.find_rate() if options.find_rate else plan.run(options.rate)
    results.flow_hash, results.inputs_hash = hashes
    results.versions = {name: version(name) for name in ("trioflow", "locust")}
    results.versions["python"] = platform.python_version()
    if baseline:
        compare(results, baseline, allowed_regression)
    if options.json:
        print(msgspec.json.format(msgspec.json.encode(results)).decode())
    else:
        print_results(results)
    if options.report:
        try:
            options.report.write_text(html_report(subject, results, tally, monitor), encoding="utf-8")
        except OSError as error:
            raise InvalidInput(f"Cannot write {options.report}: {error.strerror}") from None
        print(f"The report is {options.report}", file=sys.stderr)
    return 0 if results.passed else 1


def _patience_for(faults: Sequence[Fault]) -> dict[str, Any]:
    outages = [fault.seconds for fault in faults if fault.kind in BREAKING_FAULTS]
    return {"resume_seconds": _RESUME_SECONDS + max(outages)} if outages else {}


def _prepare(
    target: Target, flow: Flow | None, profiles: Sequence[ProfileName], options: Options
) -> dict[str, Any]:
    """Returns the attributes of `Script` that depend on the server."""
    if options.protocol != "trioflow":
        return protocol_script(options)
    if flow is None and options.host:
        deploy_bundled(target.urls, profiles)
    return script_for(flow, options) if flow and not options.locustfile else {}


def _next_step(options: Options) -> str:
    if options.web:
        return f"Start a test at http://{options.web}/, and press Ctrl+C here for the results."
    if options.find_rate:
        return f"It tries each rate for {options.seconds():g} s."
    pace = (
        f"starts {options.rate:g} runs a second" if options.rate else f"runs {options.user_count():,} users"
    )
    return f"It {pace} for {options.seconds():g} s{', once the workers have come' if options.master else ''}."
