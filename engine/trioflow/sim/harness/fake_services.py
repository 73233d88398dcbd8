"""Skills, requests, models and tool servers as the engine meets them in a simulation."""

from random import Random
from typing import Any

import trio
from msgspec.structs import replace

from trioflow.activities.agents.turns import take_turn
from trioflow.activities.http.content import HttpFile, possible_files
from trioflow.activities.http.request import HttpError, HttpReply, build_request, files_to_send, output_of
from trioflow.activities.skills.runner import SkillRunner
from trioflow.activities.work import TokenStream, Work
from trioflow.core.state.messages import Usage
from trioflow.definition.expressions.values import as_text
from trioflow.errors import FinalError, NotCalled, RetryableError
from trioflow.models.interface import ModelError
from trioflow.sim.harness.bad_code import odd_exception
from trioflow.sim.harness.faulty_store import DOWN_SECONDS
from trioflow.sim.harness.trace import Answered, Called, Declined, Presented, Trace, Traces
from trioflow.sim.harness.world import World
from trioflow.sim.llm.invented import InventedModel, InventedToolServers
from trioflow.sim.model import SimulatedModel
from trioflow.sim.scenario.declarations import declared
from trioflow.sim.scenario.plan import UNWRITTEN, Conduct
from trioflow.sim.scenario.recipes import ScenarioError
from trioflow.sim.scenario.shapes import INVENTED_FILES_URL, Shape
from trioflow.sim.scenario.structs import Failures
from trioflow.sim.virtual.ledger import recorder

_POINTS = {
    "skill": "skill",
    "mcp": "skill",
    "source": "skill",
    "signal": "skill",
    "http": "request",
    "model": "model",
}
_WRITTEN_FAILURES = {
    "skill": ("skill_fails", "skill_refuses"),
    "request": ("request_fails", "request_refused"),
    "model": ("model_busy", "model_refuses"),
}
"""How a scenario's `retryable` and `final` failures come about."""
_USUAL_SECONDS = (0, 0, 0, 1)


class FakeServices:
    """Takes the place of the engine's executor."""

    def __init__(self, world: World, traces: Traces) -> None:
        self.world = world
        self.traces = traces
        self.looping: set[tuple[str, int]] = set()
        """The runs whose model will not stop calling tools."""
        self.runner = SkillRunner(world.plan.project.settings.limits)
        script = world.plan.script
        self.scripted_model = script and SimulatedModel(script, seed=world.seed)

    async def execute(self, work: Work) -> Any:
        trace = self.traces.by_root.get(work.root_id)
        if trace is None:
            raise LookupError("The instance's start is not stored")
        trace.tell(Called(work))
        if work.job.kind == "skill" and not self.world.has_skills:
            self.world.skills_were_missed = True
            raise NotCalled(f"The skill {work.job.name!r} is no longer loaded.")
        trace.calls_under_way[work] = None
        try:
            output = await _Call(self, trace, work).make()
        except ScenarioError as error:
            self.world.stop(error)
            raise
        except (FinalError, HttpError) as error:
            if isinstance(error, FinalError) or error.refused:
                trace.tell(Declined(work.job))
            raise
        finally:
            del trace.calls_under_way[work]
        trace.tell(Answered(work.job))
        return output


class _Call:
    """One attempt at a job: it queues, takes its time, perhaps meets a fault, and gives an output."""

    def __init__(self, fake_services: FakeServices, trace: Trace, work: Work) -> None:
        self.fake_services, self.world, self.plan = fake_services, trace.world, trace.world.plan
        self.trace, self.work, self.job = trace, work, work.job
        self.flow_id = work.flow_id
        self.label = self.plan.label(self.flow_id, work.node.id)
        self.dice = self.world.dice(trace.number, self.label)
        # A tool or a delegate is not the activity's own work, so the activity's scenario does not apply.
        self.is_own = not self.job.part or (self.job.kind == "model" and work.node.definition.type != "HUMAN")
        own = self.plan.activities.get((self.flow_id, work.node.id), UNWRITTEN) if self.is_own else UNWRITTEN
        shared = self.plan.skills.get(self.job.name, UNWRITTEN) if self.job.kind == "skill" else UNWRITTEN
        self.conduct = Conduct(own.written, own.delay or shared.delay, own.output or shared.output)
        self.conduct.tool_calls = own.tool_calls
        self.failures = own.written.failures or shared.written.failures
        self.has_own_output = own.output is not None
        self.quote = self._password_given() if trace.passwords else ""

    def _password_given(self) -> str:
        """A password in the call's input, which the fake service repeats in its output and its errors."""
        conversation = self.work.conversation() if self.job.kind == "model" else None
        given = str(self.work.secrets.unseal(conversation.messages if conversation else self.job.input))
        return next((password for password in self.trace.passwords if password in given), "")

    async def make(self) -> Any:
        world, job, is_model = self.world, self.job, self.job.kind == "model"
        kind, dice = world.faults.draw(_POINTS[job.kind], f"{self.trace.number}.{self.label}")
        if kind == "skill_kills_process":
            world.poison.add(self.trace.root, job)
        if world.machine.is_up and world.poison.strikes(self.trace.root, job):
            world.machine.kill(self.dice.choice(DOWN_SECONDS))
            await trio.sleep_forever()
        if job.kind == "source":
            return await self._follow(kind, dice)
        written = self.conduct.delay or (self.plan.model_delay if is_model else None)
        timeout = job.timeout_ms / 1000
        name = "model" if is_model and not self.conduct.delay else self.label if self.is_own else job.name
        seconds = world.delay(self.trace.number, name, written, _USUAL_SECONDS if timeout > 1 else (0,))
        if kind.endswith("_late"):
            seconds = dice.choice((timeout, timeout, timeout / 2, min(60, timeout / 2)))
        pool = world.pool(*[self.label] * self.is_own, *[job.name] * (job.kind == "skill"))
        if not kind and self.failures is not None:
            kind, dice = self._written_failure(self.failures), self.dice
        async with self.trace.working(pool or (world.model_pool if is_model else None), job, seconds):
            if kind == "skill_raises_oddly":
                raise odd_exception(dice, self.quote)
            if kind.endswith(("_fails", "_refuses", "_refused", "_breaks", "_busy")):
                await self._fail(kind, dice)
            if kind.endswith("_hangs") and dice.random() < 0.5:
                await trio.sleep_forever()
            output = await (self._think(kind) if is_model else self._act())
            if kind.startswith("crash"):
                world.machine.kill(dice.choice(DOWN_SECONDS))
            if kind.startswith("crash") or kind.endswith("_hangs"):
                await trio.sleep_forever()
        if kind == "skill_reply_lost":
            raise dice.choice((TimeoutError, ConnectionResetError))("A simulated reply was lost")
        if kind == "request_reply_lost":
            raise HttpError("A simulated reply was lost", retryable=True, outcome_unknown=True)
        return output

    def _written_failure(self, failures: Failures) -> str:
        roll = self.dice.random()
        if roll >= failures.retryable + failures.final:
            return ""
        return _WRITTEN_FAILURES[_POINTS[self.job.kind]][roll >= failures.retryable]

    async def _follow(self, fault: str, dice: Random) -> None:
        """A source delivers what a sender would, and then fails, crashes or waits on."""
        if fault in ("skill_fails", "skill_refuses"):
            await self._fail(fault, dice)
        await self.trace.follow_source(self.work)
        if fault == "skill_breaks":
            await self._fail(fault, dice)
        if fault.startswith("crash"):
            self.world.machine.kill(dice.choice(DOWN_SECONDS))
        await trio.sleep_forever()

    async def _fail(self, kind: str, dice: Random) -> None:
        """The call has no effect. If it `breaks`, the engine cannot know that."""
        message = f"A simulated failure {self.quote}".strip()
        wait_seconds = 0 if self.failures is not None else dice.choice((0, 0, 30))
        if kind in _WRITTEN_FAILURES["model"]:
            raise ModelError(message, retryable=kind == "model_busy")
        if self.job.kind == "model":
            await TokenStream(self.work, self.job.input["turn"]).text(
                "This reply breaks off at " + self.quote[:-1]
            )
            raise ModelError(message, retryable=dice.random() < 0.8, retry_after_seconds=wait_seconds)
        if kind == "request_fails":
            raise HttpError(message, retryable=True, retry_after_seconds=wait_seconds)
        raise {
            "request_refused": HttpError(message, refused=True),
            "request_breaks": HttpError(message, retryable=True, outcome_unknown=True),
            "skill_fails": RetryableError(message),
            "skill_refuses": FinalError(message),
            "skill_breaks": ConnectionResetError(message),
        }[kind]

    async def _think(self, fault: str) -> Any:
        place = (self.trace.root, self.job.run)
        if fault == "model_loops":
            self.fake_services.looping.add(place)
        model = self.fake_services.scripted_model or InventedModel(
            self.work,
            self.dice,
            self.quote,
            self._output({}) if self.is_own else None,
            self.trace.tool_calls[self.label],
            loops=place in self.fake_services.looping,
            rambles=fault == "model_rambles",
            planned=self._planned_tools(),
            arguments=lambda tool: self.world.invented.arguments(
                self.flow_id, self.work.node, tool, self.dice, self.quote
            ),
        )
        result = await take_turn(
            self.work, model, self.plan.project.skills, InventedToolServers(self.work.node)
        )
        if tokens := self.conduct.written.tokens or self.plan.scenario.model.tokens:
            return replace(result, usage=Usage(tokens.input, tokens.output, tokens.input + tokens.output))
        return result

    def _planned_tools(self) -> list[str] | None:
        """Those that the scenario's `toolCalls` give for this turn. Each run draws its list once."""
        if self.conduct.tool_calls is None:
            return None
        planned = self.trace.planned_tools
        if self.job.run not in planned:
            planned[self.job.run] = self.conduct.tool_calls(self.dice, {})
        turns, turn = planned[self.job.run], self.job.input["turn"]
        if not isinstance(turns, list):
            raise ScenarioError(f"The scenario's `toolCalls` of {self.label} must give a list.")
        names = turns[turn - 1] if turn <= len(turns) else []
        return [*map(str, names if isinstance(names, list) else [names])]

    async def _act(self) -> Any:
        work, job = self.work, self.job
        given, key = work.secrets.unseal(job.input), work.key
        # A service for work that is not idempotent takes no notice of keys.
        honoured = key if declared(work.node, job, self.plan.project.skills).idempotent else None

        def record(name: str, service_key: str | None, details: dict[str, Any]) -> bool:
            if is_new := self.world.ledger.record(name, service_key, details):
                self.trace.effects[name].append(details)
                self.world.remark(self.trace.number, f"effect {name}")
            self.trace.tell(Presented(work, name, is_new, key in str(service_key)))
            return is_new

        if job.kind == "skill":
            if (called := self.plan.callable_skills.get(job.name)) and not self.has_own_output:
                recorder.set(record)
                return await self.fake_services.runner.run(called, work, given)
            self.plan.project.skills[job.name].checked(given)
        if job.kind != "http":
            work.hand_out_key()
            if job.effect is None:
                work.report_key_read()
            record(job.name, honoured, given)
            return self._output(given)
        hosts, url = self.plan.project.settings.allowed_hosts, work.node.config.url or ""
        invented = (link for link in possible_files(given) if link.startswith(INVENTED_FILES_URL))
        files = dict.fromkeys(invented, HttpFile("invented.txt", b"")) | await files_to_send(work, given)
        request = build_request(
            method=job.name, written_url=url, idempotency_key=key, allowed_hosts=hosts, files=files, **given
        )
        reply = self._output(given)
        status = reply.get("status", 200) if isinstance(reply, dict) else None
        if type(status) is not int or not reply.keys() <= {"status", "headers", "body"}:
            raise ScenarioError(
                f"The scenario's output of {self.label} must have only `status`, `headers` and `body`."
            )
        if not isinstance(written := reply.get("headers", {}), dict):
            raise ScenarioError(f"The scenario's `headers` of {self.label} must be a mapping.")
        headers = {name.lower(): as_text(value) for name, value in written.items()}
        if not self.conduct.output and not 200 <= status < 400:
            status = 200
        if status < 400:
            record(work.node.id, honoured, given)
        return output_of(request, HttpReply(status, reply.get("body"), headers=headers))

    def _output(self, given: Any) -> Any:
        if self.conduct.output is not None:
            return self.conduct.output(self.dice, {"input": given})
        shapes, node = self.plan.shapes, self.work.node
        if self.is_own:
            return self.world.invented.output(self.flow_id, node, self.dice, self.quote)
        if node.definition.type == "HUMAN":
            data = shapes.outputs[self.flow_id].key(node.id).key("data").invent(self.dice, self.quote)
            return {"action": self.dice.choice(node.config.actions or [None]), "data": data}
        schema = shapes.returned_by(self.job.name) if self.job.kind == "skill" else {}
        return Shape().declare(schema).invent(self.dice, self.quote)
