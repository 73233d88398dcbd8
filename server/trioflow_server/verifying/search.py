"""The process that verifies one draft. It reads an `Order`, and ends with `Finished` or `Declined`."""

import signal
import sys
from functools import cache
from typing import Any

import msgspec

from trioflow.errors import Refused
from trioflow.runtime.opening import Project
from trioflow.runtime.settings import Settings
from trioflow.sim.verify.flows.search import Bounds
from trioflow.sim.verify.flows.skills import DescribedSkill, SkillDescription
from trioflow.sim.verify.flows.verdict import verify
from trioflow_server.verifying.messages import ArgumentsToCheck, Declined, Finished, Order, VerificationView


def _say(line: bytes) -> None:
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.buffer.flush()


@cache
def _ask(line: bytes) -> str | None:
    _say(line)
    answer: str | None = msgspec.json.decode(sys.stdin.buffer.readline())
    return answer


def _refusal(skill: str, arguments: dict[str, Any]) -> str | None:
    return _ask(msgspec.json.encode(ArgumentsToCheck(skill, arguments)))


def main() -> None:
    order = msgspec.json.decode(sys.stdin.buffer.readline(), type=Order)
    signal.alarm(order.lifetime_seconds)  # A server that is killed cannot end this process.
    project = Project([], {}, Settings(limits=order.limits))
    project.flows = order.flows
    described = msgspec.convert(order.skills, list[SkillDescription])
    project.skills = {each.name: DescribedSkill(each, _refusal) for each in described}
    try:
        report = verify(project, order.flow_id, msgspec.convert(order.bounds, Bounds))
        outcome: Finished | Declined = Finished(msgspec.convert(report, VerificationView))
    except Refused as error:
        outcome = Declined(str(error), error.code)
    _say(msgspec.json.encode(outcome))


if __name__ == "__main__":
    main()
