"""Doing a job, whatever its kind, and telling what went wrong in the core's terms."""

from collections.abc import Mapping, Sequence
from typing import Any

import trio

from trioflow.activities.http import Http, HttpError, build_request, exchange, files_to_send
from trioflow.activities.mcp_servers import McpConnectionLost
from trioflow.activities.skill_runner import NoThread, SkillRunner
from trioflow.activities.skills import Skill
from trioflow.activities.turns import ToolServers, take_turn
from trioflow.activities.work import Work
from trioflow.core.jobs import idempotency_key
from trioflow.core.limits import Limits
from trioflow.core.state import Failure
from trioflow.errors import FinalError, InvalidInput
from trioflow.models.interface import Model, ModelError


class Performer:
    def __init__(
        self,
        skills: Mapping[str, Skill[..., Any]],
        model: Model,
        http: Http,
        tool_servers: ToolServers,
        allowed_hosts: Sequence[str],
        limits: Limits,
    ) -> None:
        self._skills = skills
        self._model = model
        self._http = http
        self._tool_servers = tool_servers
        self._allowed_hosts = allowed_hosts
        self.runner = SkillRunner(limits)

    async def perform(self, work: Work) -> Any:
        job, case = work.job, work.case
        given = case.keeper.unseal(job.input)
        if job.kind == "skill":
            if (called := self._skills.get(job.name)) is None:
                raise InvalidInput(f"The skill {job.name!r} is no longer loaded.")
            return await self.runner.run(called, work, given)
        if job.kind == "model":
            return await take_turn(work, self._model, self._skills, self._tool_servers)
        key = idempotency_key(case, job)
        if job.kind == "mcp":
            return await self._tool_servers.call(given["server"], job.name, given["arguments"], key)
        request = build_request(
            method=job.name,
            written_url=work.node.config.url or "",
            idempotency_key=key,
            allowed_hosts=self._allowed_hosts,
            files=await files_to_send(work, given),
            **given,
        )
        return await exchange(work, self._http, request)


def failure_of(error: BaseException) -> Failure:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    kind = type(error).__name__
    # A KeyError's text is only the key.
    message = f"{kind}: {error}" if isinstance(error, KeyError) else str(error) or kind
    if isinstance(error, NoThread):
        return Failure(message, kind, outcome_unknown=False)
    if isinstance(error, HttpError):
        return Failure(message, kind, error.retryable, error.outcome_unknown, _ms(error.retry_after_seconds))
    if isinstance(error, ModelError):
        return Failure(message, "ModelError", error.retryable, False, _ms(error.retry_after_seconds))
    # A skill's own time-out leaves its effect as uncertain as the engine's does.
    in_doubt = isinstance(error, McpConnectionLost | TimeoutError | trio.TooSlowError)
    return Failure(message, kind, not isinstance(error, FinalError | InvalidInput), in_doubt)


def _ms(seconds: float | None) -> int:
    return round((seconds or 0) * 1000)
