"""The other programs of a test: the simulated model, a server and Locust."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

import msgspec
import psutil

from trioflow.errors import InvalidInput
from trioflow.runtime.settings import SETTINGS_FILE_NAME, read_settings

_READY = "Listening on "
_DEFAULT_PACE = ("--first-token-seconds", "0.2", "--tokens-per-second", "50")
_STOP_SECONDS = 5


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


class Listening:
    """A `trioflow` command that serves on loopback. If `faulty`, files beside its log make it misbehave."""

    def __init__(
        self, log: Path, *arguments: object, env: Mapping[str, str] = {}, faulty: bool = False
    ) -> None:
        self._log, self._arguments, self._env = log, arguments, env
        self._program = ("trioflow_load.servers.faulty_program", log.parent) if faulty else ("trioflow",)
        self._running = ExitStack()
        self._disturbing = Lock()
        self.port = 0
        self._start()

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def pid(self) -> int:
        return self._process.pid

    def close(self) -> None:
        self._running.close()

    @contextmanager
    def killed(self) -> Iterator[None]:
        """Afterwards it starts again, with the same port and data."""
        with self._disturbing:
            self._process.kill()
            self.close()
            yield
            self._start()

    @contextmanager
    def frozen(self) -> Iterator[None]:
        with self._disturbing:
            self._process.send_signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self._process.send_signal(signal.SIGCONT)

    def _start(self) -> None:
        """A skill may print without end, so the output goes to a file and not into a pipe."""
        self._log.write_text("")
        with ExitStack() as stack:
            output = stack.enter_context(self._log.open("a"))
            module, *first = self._program
            arguments = (*first, *self._arguments, "--bind", f"127.0.0.1:{self.port}")
            self._process = stack.enter_context(
                child(module, *arguments, env=self._env, stdout=output, stderr=output)
            )
            while _READY not in (printed := self._log.read_text(errors="replace")):
                try:
                    self._process.wait(0.05)
                except subprocess.TimeoutExpired:
                    continue
                raise InvalidInput(self._log.read_text(errors="replace").strip())
            self.port = int(printed.partition(_READY)[2].split()[0].rstrip("/").rpartition(":")[2])
            self._running = stack.pop_all()


def simulated_model(scratch: Path, script: Path | None, *, faulty: bool = False) -> closing[Listening]:
    arguments = [script] if script else _DEFAULT_PACE
    return closing(Listening(scratch / "model.log", "mock-llm", *arguments, faulty=faulty))


def local_server(
    scratch: Path, flows: Path, skills: Sequence[str], model: Listening | None, *, faulty: bool = False
) -> closing[Listening]:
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
    modules = (f"--skills={each}" for each in skills)
    return closing(Listening(scratch / "server.log", *arguments, *modules, env=env, faulty=faulty))


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    """TOML has none, and a key that is left out has the same effect."""
    kept = {key: value for key, value in table.items() if value is not None}
    return {key: _without_nulls(value) if isinstance(value, dict) else value for key, value in kept.items()}
