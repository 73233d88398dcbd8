"""Running Locust, in a process of its own because importing it breaks trio."""

import math
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

import msgspec

from trioflow.errors import InvalidInput
from trioflow_load.cli.options import Options, address
from trioflow_load.servers.processes import child

_LOCUSTFILE = Path(__file__).parents[1] / "locustfile.py"
_RAMP_SHARE = 0.1
_PATTERN_USERS = 20
_WORKER_WAIT_SECONDS = 300


def role_arguments(options: Options) -> list[object]:
    """Locust listens on every interface unless told otherwise, so it is always told."""
    if options.locustfile and not options.locustfile.is_file():
        raise InvalidInput(f"There is no file {options.locustfile}.")
    arguments: list[object] = ["--locustfile", options.locustfile or _LOCUSTFILE]
    if options.master and (options.worker or options.processes):
        raise InvalidInput("--master runs no users, so give --worker and --processes to other commands.")
    if options.processes:
        arguments += ["--processes", options.processes]
    if options.worker:
        host, port = address("--worker", options.worker)
        return [*arguments, "--worker", "--master-host", host, "--master-port", port]
    if options.master:
        if not options.host:
            raise InvalidInput("--master needs --host, with a server that the workers can reach.")
        host, port = _free("--master", *address("--master", options.master))
        arguments += ["--master", "--master-bind-host", host, "--master-bind-port", port]
        arguments += ["--expect-workers", options.expect_workers]
    elif options.processes:
        host, port = _free("--processes", "127.0.0.1", 0)
        arguments += ["--master-bind-host", host, "--master-bind-port", port, "--master-port", port]
    if options.web:
        host, port = _free("--web", *address("--web", options.web))
        arguments += ["--web-host", host, "--web-port", port]
    else:
        arguments += ["--headless", "--expect-workers-max-wait", _WORKER_WAIT_SECONDS]
    return arguments


def load_arguments(options: Options, class_count: int, *, has_rate: bool) -> list[object]:
    users = options.user_count()
    spawn_rate = options.spawn_rate or users / (options.seconds() * _RAMP_SHARE)
    if has_rate:
        # The users are then only patterns for the runs. Each generator gets the whole mix, all at once.
        generators = options.expect_workers if options.master else options.processes or 1
        users = generators * _PATTERN_USERS * max(1, class_count)
        spawn_rate = 2 * users
    return ["--users", users, "--spawn-rate", f"{spawn_rate:.3g}", "--run-time", math.ceil(options.seconds())]


def target_arguments(urls: Sequence[str], user_classes: Sequence[str], tally_path: Path) -> list[object]:
    return ["--host", ",".join(urls), "--trioflow-tally", tally_path, *user_classes]


def run_test(arguments: Sequence[object], script: Mapping[str, Any], each_second: Callable[[], None]) -> bool:
    """Whether it was interrupted. A first Ctrl+C lets the runs under way finish, and a second does not."""
    with _locust(arguments, script) as locust:
        try:
            _wait(locust, each_second)
        except KeyboardInterrupt:
            print("Finishing the runs under way. Press Ctrl+C again to leave them.", file=sys.stderr)
            locust.terminate()
            _wait(locust, each_second)
            return True
    return False


def run_worker(arguments: Sequence[object]) -> int:
    with _locust(arguments, {}) as locust:
        return 1 if locust.wait() else 0


def _locust(
    arguments: Sequence[object], script: Mapping[str, Any]
) -> AbstractContextManager[subprocess.Popen[str]]:
    quiet = ("--only-summary", "--skip-log-setup", "--exit-code-on-error", 0)
    # Variables can be passwords, so they stay off a further command line.
    env = {"LOCUST_TRIOFLOW_SCRIPT": msgspec.json.encode(script).decode()}
    return child("trioflow_load.generator", *quiet, *arguments, env=env, stdout=sys.stderr)


def _wait(locust: subprocess.Popen[str], each_second: Callable[[], None]) -> None:
    while locust.poll() is None:
        each_second()
        with suppress(subprocess.TimeoutExpired):
            locust.wait(1)


def _free(option: str, host: str, port: int) -> tuple[str, int]:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            return host, probe.getsockname()[1]
    except OSError as error:
        raise InvalidInput(f"{option} cannot listen on {host}:{port}: {error.strerror}") from None
