"""What the server and a search's process say to each other, one line of JSON at a time."""

from typing import Any, Literal

from msgspec import Struct

from trioflow.core.limits import Limits
from trioflow.core.queries.views import View
from trioflow.definition.loading import LoadedFlow
from trioflow.definition.structs import FlowDefinition


class FindingView(View):
    severity: Literal["error", "warning"]
    kind: str
    flow_id: str
    activity_id: str | None
    file: str
    """The id of the flow whose text has `line`."""
    line: int | None
    message: str
    trace: list[dict[str, Any]]


class VerificationView(View, kw_only=True):
    flow_id: str
    verdict: Literal["pass", "fail", "incomplete"]
    states: int
    seconds: float
    bounds: dict[str, int | float]
    cut_short: str | None
    unusual_done: int | None
    findings: list[FindingView]
    definitions: dict[str, FlowDefinition] = {}  # noqa: RUF012 - msgspec copies it
    """Of the draft and the flows that it calls, as they were verified."""


class Order(Struct):
    flow_id: str
    flows: dict[str, LoadedFlow]
    skills: list[Any]
    limits: Limits
    bounds: dict[str, int | float]
    lifetime_seconds: int


class ArgumentsToCheck(Struct, tag=True):
    """The answer is why the skill would refuse them, or null."""

    skill: str
    arguments: dict[str, Any]


class Finished(Struct, tag=True):
    report: VerificationView


class Declined(Struct, tag=True):
    message: str
    code: str
