"""The other programs of a test: the simulated model, a server and Locust."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import psutil

from trioflow.errors import InvalidInput
from trioflow.runtime.settings import SETTINGS_FILE_NAME, read_settings

_READY = "Listening on "
_DEFAULT_PACE = ("--first-token-seconds", "0.2", "--tokens-per-second", "50")
_STOP_SECONDS = 5


class Listening(NamedTuple):
    url: str
    pid: int


@contextmanager
def child(
    module: str, *arguments: object, env: Mapping[str, str] = {}, **streams: Any
) -> Iterator[subprocess.Popen[str]]:
    """It does not hear Ctrl+C, so that this process can end the runs first and the server last."""
    command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
    # A load test must never land in the database that this shell serves from.
    env = {name: value for name, value in os.environ.items() if name != "TRIOFLOW_DATABASE"} | dict(env)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env, text=True, **streams)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                _stop(process)


def _stop(process: subprocess.Popen[str]) -> None:
    """With what it has forked, as Locust does for `--processes`."""
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.terminate()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(_STOP_SECONDS)
    process.kill()
    for each in descendants:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@contextmanager
def _listening(log: Path, *arguments: object, env: Mapping[str, str] = {}) -> Iterator[Listening]:
    """A skill may print without end, so the output goes to a file and not into a pipe."""
    with (
        log.open("a") as output,
        child(
            "trioflow", *arguments, "--bind", "127.0.0.1:0", env=env, stdout=output, stderr=output
        ) as process,
    ):
        while _READY not in (printed := log.read_text(errors="replace")):
            try:
                process.wait(0.05)
            except subprocess.TimeoutExpired:
                continue
            raise InvalidInput(log.read_text(errors="replace").strip())
        yield Listening(printed.partition(_READY)[2].split()[0], process.pid)


@contextmanager
def simulated_model(scratch: Path, script: Path | None) -> Iterator[Listening]:
    with _listening(scratch / "model.log", "mock-llm", *([script] if script else _DEFAULT_PACE)) as model:
        yield model


@contextmanager
def local_server(
    scratch: Path, flows: Path, skills: Sequence[str], model: Listening | None
) -> Iterator[Listening]:
    """With the settings beside the flows, but on plain loopback, and with `model` for every model."""
    beside = (flows if flows.is_dir() else flows.parent) / SETTINGS_FILE_NAME
    settings = (
        msgspec.to_builtins(read_settings(beside)) if beside.is_file() else {"models": {}, "server": {}}
    )
    settings["public_url"] = None
    settings["server"] |= {"tls_certificate": None, "tls_key": None}
    env = {}
    if model is not None:
        env = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "simulated"}
        for each in settings["models"].values():
            each |= {"base_url": env["OPENAI_BASE_URL"], "api_key": None, "api_key_env": None}
    path = scratch / SETTINGS_FILE_NAME
    path.touch(0o600)
    path.write_bytes(msgspec.toml.encode(_without_nulls(settings)))
    arguments = ("serve", flows, "--data", scratch / "data", "--settings", path, "--no-auth")
    with _listening(
        scratch / "server.log", *arguments, *(f"--skills={each}" for each in skills), env=env
    ) as server:
        yield server


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has none, and a key that is left out has the same effect."""
    kept = {key: value for key, value in table.items() if value is not None}
    return {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in kept.items()}
