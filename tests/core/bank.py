"""A bank that honours idempotency keys, the skills that call it, and a model that follows a plan."""

import json
from contextlib import asynccontextmanager

import trio

import trioflow
from tests.support import started, work
from trioflow.activities.skills.skill import Skill
from trioflow.core.state.messages import FunctionCall, Message, ToolCall, Turn, Usage


class Bank:
    def __init__(self):
        self.payments = {}
        self.keys = []
        """Of every request, in order."""
        self.faults = []
        """For the next requests: None, "hang", or an exception. Only the engine's two leave it unpaid."""

    @property
    def paid(self):
        return list(self.payments.values())

    async def pay(self, ctx, amount, account=None):
        key, fault = ctx.idempotency_key, self.faults.pop(0) if self.faults else None
        self.keys.append(key)
        if not isinstance(fault, trioflow.FinalError | trioflow.RetryableError):
            self.payments.setdefault(key, amount if account is None else (amount, account))
        if fault == "hang":
            await trio.sleep_forever()
        if fault is not None:
            raise fault
        return f"paid {amount}"


def pay(amount=100, **arguments):
    return work(skill="pay", amount=amount, **arguments)


def agent(*tools):
    return {"type": "LLM_AGENT", "config": {"prompt": "Settle it.", "tools": tools or [{"skill": "pay"}]}}


class PlannedModel:
    """Each turn is a list of calls, each a tool's name and arguments. An empty turn is a final answer."""

    def __init__(self, *turns):
        self._turns = list(turns)
        self.told = []

    async def complete(self, request, on_text, on_thinking):
        self.told = [message.content for message in request.messages if message.role == "tool"]
        calls = tuple(
            ToolCall(f"call{len(self._turns)}-{index}", FunctionCall(name, json.dumps(arguments)))
            for index, (name, arguments) in enumerate(self._turns.pop(0))
        )
        return Turn(Message("assistant", None if calls else "Done.", calls), Usage(), "planned")


def paying(*amounts):
    return [("pay", {"amount": amount}) for amount in amounts]


@asynccontextmanager
async def banking(*flows, faults=(), idempotent=True, restarts=False, skills={}, **options):  # noqa: B006
    """With `restarts`, the engine is killed before and after every answer."""
    bank = Bank()
    bank.faults += faults
    skills = {"pay": Skill(bank.pay, idempotent=idempotent), "look": _look, **skills}
    async with started(*flows, skills=skills, **options) as (run, _):
        operate = run.operate

        async def operate_between_restarts(*arguments, **keywords):
            await run.lab.crash()
            await operate(*arguments, **keywords)
            await run.lab.crash()
            return await run.state()

        if restarts:
            run.operate = operate_between_restarts
        yield run, bank


async def _look(value=None):
    return value
