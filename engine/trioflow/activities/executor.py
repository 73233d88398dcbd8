"""Doing a job, whatever its kind."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from trioflow.activities.agents.metering import MeteredModel
from trioflow.activities.agents.turns import ToolServers, take_turn
from trioflow.activities.http.request import Http, build_request, exchange, files_to_send
from trioflow.activities.skills.runner import SkillRunner
from trioflow.activities.skills.skill import Skill
from trioflow.activities.work import Work
from trioflow.core.commands import Signal
from trioflow.core.limits import Limits
from trioflow.errors import NotCalled
from trioflow.models.interface import Model
from trioflow.models.settings import DEFAULT_MODEL, ModelSettings


class Executor:
    send_signal: Callable[[Signal, str], Awaitable[Any]]
    """Delivers an EMIT's signal once under its key. The host sets it, since it is made after the executor."""

    def __init__(
        self,
        skills: Mapping[str, Skill[..., Any]],
        model: Model,
        http: Http,
        tool_servers: ToolServers,
        allowed_hosts: Sequence[str],
        limits: Limits,
        resources: Mapping[str, Any] | None = None,
        models: Mapping[str, ModelSettings] = {},
    ) -> None:
        self._prices = {name: each.prices for name, each in models.items()}
        self._skills = skills
        self._model = model
        self._http = http
        self._tool_servers = tool_servers
        self._allowed_hosts = allowed_hosts
        self.runner = SkillRunner(limits, resources)

    def execute(self, work: Work) -> Awaitable[Any]:
        job = work.job
        given = work.secrets.unseal(job.input)
        if job.kind in ("skill", "source"):
            if (called := self._skills.get(job.name)) is None:
                raise NotCalled(f"The skill {job.name!r} is no longer loaded.")
            return self.runner.run(called, work, given)
        if job.kind == "model":
            model = MeteredModel(self._model, self._prices.get(job.name or DEFAULT_MODEL), work)
            return take_turn(work, model, self._skills, self._tool_servers)
        key = work.hand_out_key()
        if job.kind == "signal":
            return self.send_signal(work.signal_to_send(), key)
        if job.kind == "mcp":
            return self._tool_servers.call(given["server"], job.name, given["arguments"], key)
        return self._request(work, given, key)

    async def _request(self, work: Work, given: dict[str, Any], key: str) -> Any:
        request = build_request(
            method=work.job.name,
            written_url=work.node.config.url or "",
            idempotency_key=key,
            allowed_hosts=self._allowed_hosts,
            files=await files_to_send(work, given),
            **given,
        )
        return await exchange(work, self._http, request)
