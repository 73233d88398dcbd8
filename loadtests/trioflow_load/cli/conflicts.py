"""Options of `trioflow load` that cannot go together. None is ever ignored."""

from collections.abc import Iterator
from pathlib import Path

from trioflow.errors import InvalidInput
from trioflow_load.cli.options import Options
from trioflow_load.servers.faults import MODEL_FAULTS


def refuse_conflicts(file: Path | None, options: Options) -> None:
    for problems in (_of_target(file, options), _of_protocol(file, options), _of_pace(options)):
        for problem in problems:
            raise InvalidInput(problem)


def _of_target(file: Path | None, options: Options) -> Iterator[str]:
    if options.report and (options.report.is_dir() or not options.report.parent.is_dir()):
        yield f"--report needs a file in a folder that exists, and not {options.report}."
    if options.max_regression and not options.baseline:
        yield "--max-regression needs --baseline, with the JSON of an earlier test."
    if options.model_script and (options.host or options.real_model):
        yield "--model-script is for the simulated model, which --host and --real-model leave out."
    if options.skills and options.host:
        yield "--skills is for a local server. The one at --host has its own."
    if options.fault and options.host:
        yield "--fault acts only on the server and model that this command starts, and never on a --host."
    if options.real_model and any(each.strip().startswith(MODEL_FAULTS) for each in options.fault):
        yield "--fault acts only on the simulated model, which --real-model leaves out."
    if options.locustfile and (options.profile or options.var):
        yield "With --locustfile, your classes take the place of --profile and --var."
    is_bundled = file is None and not options.locustfile and options.protocol == "trioflow"
    if is_bundled and (options.var or options.answer or options.signal):
        yield "--var, --answer and --signal are for a flow of your own. Name its file."


def _of_protocol(file: Path | None, options: Options) -> Iterator[str]:
    if options.model and options.protocol != "openai":
        yield "--model is for --protocol openai."
    if options.protocol == "trioflow":
        if options.prompt is not None or options.token_env:
            yield "--prompt and --token-env are for --protocol agui and openai."
        return
    if not options.host:
        yield f"--protocol {options.protocol} needs --host, with the server's URL."
    for_flows = {
        "A flow's file": file,
        "--profile": options.profile,
        "--answer": options.answer,
        "--signal": options.signal,
        "--think": options.think,
        "--resume-within": options.resume_within,
        "--locustfile": options.locustfile,
        "--real-model": options.real_model,
    }
    for name in filter(for_flows.get, for_flows):
        yield f"{name} cannot go with --protocol {options.protocol}, where each run is one request."


def _of_pace(options: Options) -> Iterator[str]:
    if options.has_rate():
        option = "--find-rate" if options.find_rate else "--rate"
        if options.users or options.spawn_rate or options.web:
            yield f"{option} starts runs on a schedule, so it cannot go with --users, --spawn-rate or --web."
        if "readers" in options.profile:
            yield f"{option} counts starts, and the profile readers makes almost none."
    elif options.arrivals:
        yield "--arrivals needs --rate or --find-rate."
    if options.find_rate and options.fault:
        yield "--find-rate cannot go with --fault. Find the rate first, and then give it as --rate."
    if options.find_rate and options.master:
        yield "--find-rate cannot go with --master, whose workers serve one test. Use --processes."
    if options.fault and options.web:
        yield "--fault needs a test of known length, so it cannot go with --web."
