"""The `trioflow` command. Each sub-command is imported only when it is used, and returns its exit status."""

import io
import os
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput, Refused, Unavailable
from trioflow.store.interface import StoreError

FAILED = 1
USAGE_ERROR = 2
WAITING = 3
INTERRUPTED = 130
PIPE_CLOSED = 141

COMMANDS = {
    "demo": ("trioflow_server.commands:demo", "Serve the bundled examples with the simulated model."),
    "init": ("trioflow.cli.init:init", "Write a small working project."),
    "check": ("trioflow.cli.check:check", "Load flows and report every problem."),
    "verify": (
        "trioflow.cli.simulation.verify:verify",
        "Try every path through a flow, and report its faults.",
    ),
    "run": ("trioflow.cli.run:run", "Run one instance, and answer its tasks at the terminal."),
    "serve": ("trioflow_server.commands:serve", "Serve a folder of flows over HTTP."),
    "chaos": ("trioflow.cli.simulation.chaos:chaos", "Run a flow under seeded faults, on virtual time."),
    "simulate": ("trioflow.cli.simulation.simulate:simulate", "Find a flow's capacity, on virtual time."),
    "scenario": ("trioflow.cli.simulation.scenario:scenario", "Write a scenario from a flow's real runs."),
    "replay": ("trioflow.cli.simulation.replay:replay", "Play a real instance through a changed flow."),
    "load": ("trioflow_load.cli.command:load", "Put a server under load with Locust."),
    "mock-llm": ("trioflow.cli.mock_llm:mock_llm", "Serve a simulated model."),
    "instance": ("trioflow_server.commands.remote:instance", "Show the state of a server's instance."),
    "instances": ("trioflow_server.commands.remote:instances", "Find or count a server's instances."),
    "tasks": ("trioflow_server.commands.remote:tasks", "Find, count or follow a server's open tasks."),
    "batch": ("trioflow_server.commands.remote:batch", "Act on all of a server's instances that match."),
    "batches": ("trioflow_server.commands.remote:batches", "List, show and cancel a server's batches."),
    "webhooks": ("trioflow_server.commands.remote:webhooks", "Show and retry the webhooks' backlogs."),
    "versions": ("trioflow_server.commands.versions:versions", "List, compare and deploy a flow's versions."),
    "migrate": ("trioflow_server.commands.versions:migrate", "Move a live instance to another version."),
    "fork": ("trioflow_server.commands.versions:fork", "Make a new instance from a point in another."),
    "token": ("trioflow_server.commands:token", "Create, list and revoke access tokens."),
    "key": ("trioflow.cli.key:key", "Make and rotate the secret key."),
    "prune": ("trioflow_server.commands:prune", "Delete instances that ended long ago."),
    "backup": ("trioflow_server.commands:backup", "Copy a data folder, also while it is in use."),
    "copy-store": ("trioflow.cli.copy_store:copy_store", "Copy a data folder into PostgreSQL."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        # Otherwise a closed pipe would come to light only as the interpreter exits.
        sys.stdout.flush()
        return status
    except CycloptsError:
        return USAGE_ERROR
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        if isinstance(error, BrokenPipeError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return PIPE_CLOSED
        if not isinstance(error, Refused | Unavailable | StoreError | OSError):
            raise
        print(error, file=sys.stderr)
        return USAGE_ERROR if isinstance(error, Refused) else FAILED


def _dispatch(arguments: list[str]) -> int:
    app = App(name="trioflow", help="A durable workflow engine for LLM agents.", result_action="return_value")
    # To suggest a command, cyclopts would import them all.
    if arguments and arguments[0] not in (*COMMANDS, *app.help_flags, *app.version_flags):
        raise InvalidInput(f"{unknown('command', arguments[0], COMMANDS)} (trioflow --help lists them)")
    for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
        app.command(target, name=name, help=summary, sort_key=position)
    return int(app(arguments, exit_on_error=False) or 0)
