"""The options of `trioflow load`, and reading the ones that have a syntax of their own."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter
from cyclopts.validators import Number
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from trioflow.cli.options import Flag
from trioflow.definition.durations import seconds
from trioflow.definition.reading.json_errors import read_json
from trioflow.errors import InvalidInput
from trioflow_load.clients.arrivals import Pattern
from trioflow_load.profiles import ProfileName, ProtocolName
from trioflow_load.reports.thresholds import read_number

Repeated = Annotated[tuple[str, ...], Parameter(negative="", show_default=False, json_list=False)]
_POSITIVE = Parameter(validator=Number(gt=0))
MOST_RATE = 100_000
_DEFAULT_USERS = 20


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Options:
    host: Repeated = ()
    """The URL of a running server, with a token in TRIOFLOW_TOKEN. Repeat it for the nodes of a cluster."""
    protocol: ProtocolName = "trioflow"
    """What the server at --host speaks: trioflow's API, AG-UI, or OpenAI's chat completions."""
    users: Annotated[int | None, _POSITIVE] = None
    """How many users run at once (20). Each waits for its run before it starts the next."""
    rate: float | None = None
    """Start this many runs a second, whatever the server does, in place of --users."""
    find_rate: Flag = False
    """Search for the highest rate that meets the thresholds, from --rate (5). Each try lasts --duration."""
    arrivals: Pattern | None = None
    """How starts are spaced: poisson for --rate and even for --find-rate, unless you say."""
    duration: str = "10s"
    """How long new runs start. Those under way then finish."""
    spawn_rate: Annotated[float | None, _POSITIVE] = None
    """New users a second. By default all have begun after a tenth of the duration."""
    profile: Annotated[tuple[ProfileName, ...], Parameter(negative="", show_default=False)] = ()
    """A kind of user. Repeat it for a mix."""
    var: Repeated = ()
    """KEY=VALUE, a variable of your flow, of an AG-UI agent's state, or a parameter of a chat completion."""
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
    fault: Repeated = ()
    """KIND@TIME[:LENGTH], as in freeze@5s:2s: kill, freeze, cut, slow_disk, model_errors or slow_model."""
    baseline: Path | None = None
    """The --json of an earlier test. Figures that are worse, by more than their noise, fail this one."""
    max_regression: str | None = None
    """How much worse than the baseline a figure may be (10%)."""
    prompt: str | None = None
    """The user's message, for --protocol agui and openai."""
    model: str | None = None
    """The model's name, for --protocol openai."""
    token_env: str | None = None
    """The environment variable that holds the bearer token, for --protocol agui and openai."""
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
        urls = [_url(each) for given in self.host for each in given.split(",")]
        if self.protocol == "agui":
            return urls
        urls = [url.rstrip("/") for url in urls]
        return list(map(_completions_url, urls)) if self.protocol == "openai" else urls

    def user_count(self) -> int:
        return self.users or _DEFAULT_USERS

    def has_rate(self) -> bool:
        if self.rate is not None and not 0 < self.rate <= MOST_RATE:
            raise InvalidInput(f"--rate takes a number above 0, up to {MOST_RATE:,}.")
        return self.find_rate or self.rate is not None

    def pattern(self) -> Pattern:
        """Chance bunches of starts would make a search end at another rate each time."""
        return self.arrivals or ("even" if self.find_rate else "poisson")

    def allowed_regression(self) -> float:
        text = (self.max_regression or "10%").strip()
        with suppress(InvalidInput):
            if (share := read_number(text)) >= 0 and (text.endswith("%") or share < 1):
                return share
        raise InvalidInput(f"--max-regression takes a share, as in 10% or 0.1, and not {text!r:.60}.")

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
    return str(url._replace(fragment=None))


def _completions_url(url: str) -> str:
    """From the base URL that OpenAI's clients take, from a bare address, or from the whole URL."""
    base = url.removesuffix("/chat/completions") if parse_url(url).path else f"{url}/v1"
    return f"{base}/chat/completions"
