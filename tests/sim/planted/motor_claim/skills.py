from typing import TypedDict

import trioflow


class Policy(TypedDict):
    active: bool
    excess: float


@trioflow.skill
async def look_up_policy(policy_id: str) -> Policy:
    return {"active": True, "excess": 300.0}


@trioflow.skill
async def pay_claim(ctx: trioflow.Context, policy_id: str, amount: float) -> str:
    return ctx.idempotency_key
