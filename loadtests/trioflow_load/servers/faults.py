"""`--fault`: reading it, and doing it on time to the server and the model that this command started."""

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import combinations
from pathlib import Path
from threading import Event

from msgspec import Struct

from trioflow.definition.durations import seconds
from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput

_DEFAULT_SECONDS = {"kill": 0, "freeze": 2, "cut": 0, "slow_disk": 2, "model_errors": 2, "slow_model": 2}
MODEL_FAULTS = ("model_errors", "slow_model")
FLAGGED_FAULTS = ("slow_disk", *MODEL_FAULTS)
STRUCK = ".struck"
"""The suffix of the file that appears beside a flag once its fault has met a write or a call."""
BREAKING_FAULTS = ("kill", "cut")
"""They end connections, so the users must be ready to resume."""
_SYNTAX = re.compile(r"([^@]*)@([^:+]+)(?:[:+](.+))?")
_POLL_SECONDS = 0.02
Trouble = Callable[[], AbstractContextManager[object]]
"""The fault lasts for as long as the context is open."""


class Fault(Struct, rename="camel"):
    kind: str
    at: float
    """Seconds into the test."""
    seconds: float
    recovery_seconds: float | None = None
    """From its end to the start of the first run that went well and took its usual time."""

    @property
    def end(self) -> float:
        return self.at + self.seconds


def read_faults(given: Sequence[str], test_seconds: float) -> list[Fault]:
    faults = sorted((_read(text, test_seconds) for text in given), key=lambda fault: fault.at)
    for first, second in combinations(faults, 2):
        clash = first.kind == second.kind or {first.kind, second.kind} == {"kill", "freeze"}
        if clash and second.at <= first.end:
            raise InvalidInput(
                f"--fault: {second.kind} at {second.at:g} s comes before {first.kind} has ended."
            )
    return faults


def _read(text: str, test_seconds: float) -> Fault:
    try:
        if not (parts := _SYNTAX.fullmatch(text.strip())):
            raise InvalidInput("write KIND@TIME or KIND@TIME:LENGTH, as in kill@5s or freeze@5s:2s.")
        kind, at, length = parts.groups()
        if kind not in _DEFAULT_SECONDS:
            raise InvalidInput(unknown("fault", kind, _DEFAULT_SECONDS))
        fault = Fault(kind, seconds(at), seconds(length or _DEFAULT_SECONDS[kind]))
        if fault.at >= test_seconds:
            raise InvalidInput(f"the test is over after {test_seconds:g} s. Raise --duration.")
        if not fault.seconds and kind not in BREAKING_FAULTS:
            raise InvalidInput("this fault needs a length above zero.")
    except InvalidInput as error:
        raise InvalidInput(f"--fault {text:.60}: {error}") from None
    return fault


@contextmanager
def flag(path: Path) -> Iterator[None]:
    """Another process misbehaves for as long as this file exists."""
    path.touch()
    try:
        yield
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def injected(faults: Sequence[Fault], troubles: Mapping[str, Trouble], began: Path) -> Iterator[list[Fault]]:
    """`began` appears when the test begins, with the Unix time. The list gets the faults as they happened."""
    happened: list[Fault] = []
    over = Event()

    def inject(fault: Fault) -> None:
        while not (began.exists() and (text := began.read_text())):
            if over.wait(_POLL_SECONDS):
                return
        zero = float(text)
        if over.wait(zero + fault.at - time.time()):
            return
        with troubles[fault.kind]():
            at = time.time()
            over.wait(fault.seconds)
            happened.append(Fault(fault.kind, round(at - zero, 3), round(time.time() - at, 3)))

    with ThreadPoolExecutor(max(1, len(faults))) as threads:
        injections = [threads.submit(inject, fault) for fault in faults]
        try:
            yield happened
        finally:
            over.set()
    for injection in injections:
        injection.result()
    happened.sort(key=lambda fault: fault.at)
