"""The options of `trioflow load`, and reading the ones that have a syntax of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from cyclopts.validators import Number
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from trioflow.cli.options import Flag
from trioflow.definition.durations import seconds
from trioflow.definition.json_errors import read_json
from trioflow.errors import InvalidInput
from trioflow_load.profiles import ProfileName

Repeated = Annotated[tuple[str, ...], Parameter(negative="", show_default=False, json_list=False)]
_POSITIVE = Parameter(validator=Number(gt=0))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    host: Repeated = ()
    """The URL of a running server, with a token in TRIOFLOW_TOKEN. Repeat it for the nodes of a cluster."""
    users: Annotated[int, _POSITIVE] = 20
    """How many users run at once."""
    duration: str = "10s"
    """How long new runs start. Those under way then finish."""
    spawn_rate: Annotated[float | None, _POSITIVE] = None
    """New users a second. By default all have begun after a tenth of the duration."""
    profile: Annotated[tuple[ProfileName, ...], Parameter(negative="", show_default=False)] = ()
    """A kind of user. Repeat it for a mix."""
    var: Repeated = ()
    """KEY=VALUE, a variable of your flow."""
    answer: Repeated = ()
    """ACTIVITY=ACTION for a task, or REASON=OPERATION for an escalation. JSON gives a whole operation."""
    signal: Repeated = ()
    """NAME=JSON, the payload of a signal that your flow waits for."""
    think: str | None = None
    """The wait before each answer and signal (0s)."""
    timeout: str | None = None
    """A run that takes longer has failed (60s)."""
    resume_within: str | None = None
    """How long to try again after a cut stream or an unanswered command. By default those are failures."""
    max: Repeated = ()
    """FIGURE=LIMIT, a threshold, as in firstToken.p95=500ms or failureRate=1%."""
    min: Repeated = ()
    """FIGURE=LIMIT, a threshold, as in eventsPerSecond=1000."""
    json: Flag = False
    """Print the figures as JSON."""
    report: Path | None = None
    """Write an HTML report to this file."""
    model_script: Path | None = None
    """Replies, pacing and faults for the simulated model."""
    real_model: Flag = False
    """Let the local server call the models that you have configured."""
    skills: Repeated = ()
    """A module or a file of skills for the local server, in place of skills.py."""
    locustfile: Path | None = None
    """Run the user classes of this file, in place of the profiles."""
    web: str | None = None
    """HOST:PORT for Locust's web UI, where you start and stop tests. Ctrl+C reports on the last."""
    processes: Annotated[int | None, _POSITIVE] = None
    """Spread the users over this many processes."""
    master: str | None = None
    """HOST:PORT on which to wait for workers, which run the users."""
    expect_workers: Annotated[int, _POSITIVE] = 1
    """How many workers a master waits for."""
    worker: str | None = None
    """HOST:PORT of a master to work for."""

    def urls(self) -> list[str]:
        return [_url(each) for given in self.host for each in given.split(",")]

    def seconds(self) -> float:
        if (length := _seconds("--duration", self.duration)) < 1:
            raise InvalidInput("--duration must be at least 1s.")
        return length

    def script(self) -> dict[str, Any]:
        """The attributes of `Script` that were given, except those that depend on the flow."""
        lengths = {
            "think_seconds": ("--think", self.think),
            "timeout_seconds": ("--timeout", self.timeout),
            "resume_seconds": ("--resume-within", self.resume_within),
        }
        script: dict[str, Any] = {
            name: _seconds(option, text) for name, (option, text) in lengths.items() if text is not None
        }
        if self.answer:
            script["answers"] = {
                key: read_json(text, f"--answer {key}") if text.lstrip().startswith("{") else text
                for key, text in pairs("--answer", self.answer).items()
            }
        if self.signal:
            payloads = pairs("--signal", self.signal)
            script["signals"] = {key: read_json(text, f"--signal {key}") for key, text in payloads.items()}
        return script


def pairs(option: str, given: Sequence[str]) -> Mapping[str, str]:
    values: dict[str, str] = {}
    for position, each in enumerate(given, 1):
        name, equals, value = each.partition("=")
        if not equals:
            # What was given may be a password, so it is not shown.
            raise InvalidInput(f"{option} takes NAME=VALUE, and number {position} has no `=`.")
        if name.strip() in values:
            raise InvalidInput(f"{option} {name} is given twice.")
        values[name.strip()] = value
    return values


def address(option: str, text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or not 0 < int(port) < 2**16:
        raise InvalidInput(f"{option} takes HOST:PORT, such as 127.0.0.1:8089, and not {text!r:.60}.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _seconds(option: str, text: str) -> float:
    try:
        return seconds(text)
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None


def _url(text: str) -> str:
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        url = None
    if url is None or url.scheme not in ("http", "https") or not url.host or url.auth or url.query:
        raise InvalidInput("--host takes a plain URL, such as http://127.0.0.1:8600.")
    return str(url._replace(fragment=None)).rstrip("/")
