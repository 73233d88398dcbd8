"""The `trioflow` command. Each sub-command is imported only when it is used, and returns its exit status."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from trioflow.errors import Refused, Unavailable

USAGE_ERROR = 2
INTERRUPTED = 130

COMMANDS = {
    "demo": ("trioflow_server.commands:demo", "Serve the bundled examples with the simulated model."),
    "init": ("trioflow.cli.init:init", "Write a small working project."),
    "check": ("trioflow.cli.check:check", "Load flows and report every problem."),
    "run": ("trioflow.cli.run:run", "Run one instance, and answer its tasks at the terminal."),
    "serve": ("trioflow_server.commands:serve", "Serve a folder of flows over HTTP."),
    "chaos": ("trioflow.cli.chaos:chaos", "Run a flow under seeded faults, on virtual time."),
    "simulate": ("trioflow.cli.simulate:simulate", "Find a flow's capacity, on virtual time."),
    "load": ("trioflow_load.command:load", "Put a server under load with Locust."),
    "mock-llm": ("trioflow.cli.mock_llm:mock_llm", "Serve a simulated model."),
    "token": ("trioflow_server.commands:token", "Create, list and revoke access tokens."),
    "key": ("trioflow.cli.key:key", "Make and rotate the secret key."),
    "prune": ("trioflow_server.commands:prune", "Delete instances that ended long ago."),
    "backup": ("trioflow_server.commands:backup", "Copy a data folder, also while it is in use."),
    "copy-store": ("trioflow.cli.copy_store:copy_store", "Copy a data folder into PostgreSQL."),
}


def main(arguments: Sequence[str] | None = None) -> int:
    app = App(name="trioflow", help="A durable workflow engine for LLM agents.", result_action="return_value")
    for name, (target, summary) in COMMANDS.items():
        app.command(target, name=name, help=summary)
    try:
        return int(app(arguments, exit_on_error=False) or 0)
    except CycloptsError:
        return USAGE_ERROR
    except (Exception, KeyboardInterrupt, BaseExceptionGroup) as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, KeyboardInterrupt):
            return INTERRUPTED
        if not isinstance(error, Refused | Unavailable):
            raise
        print(error, file=sys.stderr)
        return USAGE_ERROR if isinstance(error, Refused) else 1
