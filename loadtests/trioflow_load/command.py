"""`trioflow load`."""

import signal
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from trioflow.errors import InvalidInput, Unavailable
from trioflow_load.launching import role_arguments, run_test, run_worker, target_arguments
from trioflow_load.monitor import Monitor
from trioflow_load.options import Options, pairs
from trioflow_load.preparing import choose_profiles, deploy_bundled, flow_id_in, script_for
from trioflow_load.processes import local_server, simulated_model
from trioflow_load.profiles import BUNDLED_FLOWS
from trioflow_load.report import html_report, print_results
from trioflow_load.results import read_thresholds, summarise
from trioflow_load.tally import Tally

_DEFAULTS = Options()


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
    _refuse_conflicts(file, options)
    thresholds = read_thresholds(pairs("--max", options.max), pairs("--min", options.min))
    script = options.script()
    flow_id = None if file is None else flow_id_in(file)
    profiles = [] if options.locustfile else choose_profiles(options, own_flow=file is not None)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trioflow-load-")))
        urls, model = options.urls(), None
        if not urls:
            if not options.real_model:
                model = stack.enter_context(simulated_model(scratch, options.model_script))
            server = local_server(scratch, file or BUNDLED_FLOWS, options.skills, model)
            urls = [stack.enter_context(server).url]
        elif flow_id is None:
            deploy_bundled(urls, profiles)
        if flow_id is not None and not options.locustfile:
            script = script_for(flow_id, urls, options) | script
        users = options.locustfile or flow_id or ", ".join(profiles)
        subject = f"Load of {users} on {', '.join(urls)}{' with the simulated model' if model else ''}"
        print(f"{subject}. {_next_step(options)}", file=sys.stderr)
        monitor = stack.enter_context(closing(Monitor(urls, model.pid if model else None)))
        tally_path = scratch / "tally.json"
        run_test([*role, *target_arguments(urls, profiles, tally_path)], script, monitor.sample)
        if not tally_path.exists():
            raise Unavailable("Locust ended without having run a test.")
        tally = msgspec.json.decode(tally_path.read_bytes(), type=Tally)
    results = summarise(tally, monitor, thresholds)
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


def _refuse_conflicts(file: Path | None, options: Options) -> None:
    if options.report and (options.report.is_dir() or not options.report.parent.is_dir()):
        raise InvalidInput(f"--report needs a file in a folder that exists, and not {options.report}.")
    if options.model_script and (options.host or options.real_model):
        raise InvalidInput(
            "--model-script is for the simulated model, which --host and --real-model leave out."
        )
    if options.skills and options.host:
        raise InvalidInput("--skills is for a local server. The one at --host has its own.")
    if options.locustfile and (options.profile or options.var):
        raise InvalidInput("With --locustfile, your classes take the place of --profile and --var.")
    if file is None and not options.locustfile and (options.var or options.answer or options.signal):
        raise InvalidInput("--var, --answer and --signal are for a flow of your own. Name its file.")


def _next_step(options: Options) -> str:
    if options.web:
        return f"Start a test at http://{options.web}/, and press Ctrl+C here for the results."
    waiting = ", once the workers have come" if options.master else ""
    return f"It runs {options.users:,} users for {options.seconds():g} s{waiting}."
