"""A simulation must never call these."""

import trioflow


@trioflow.skill
async def work(text: str = "") -> dict[str, float]:
    raise AssertionError("A real skill was called")


@trioflow.skill(idempotent=False)
async def send(text: str = "") -> str:
    raise AssertionError("A real skill was called")


@trioflow.skill
async def decide(prompt: str) -> str:
    raise AssertionError("A real skill was called")


@trioflow.skill
async def pay(ctx: trioflow.Context, amount: int = 0, account: str = "") -> str:
    raise AssertionError(f"A real skill was called, with the key {ctx.idempotency_key}")


@trioflow.skill
async def follow(ctx: trioflow.Context) -> None:
    raise AssertionError("The simulator stands in for a source")
