from typing import TypedDict

import trioflow


class Report(TypedDict):
    score: int | None
    debt: float


@trioflow.skill
async def credit_report(applicant: str) -> Report:
    """The score is None for an applicant with no credit history."""
    return {"score": 720, "debt": 400.0}


@trioflow.skill
async def pay_out(ctx: trioflow.Context, applicant: str, amount: float) -> str:
    return ctx.idempotency_key
