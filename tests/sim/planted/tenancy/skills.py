import trioflow


@trioflow.skill
async def final_utility_bill(tenant: str) -> float:
    return 84.0


@trioflow.skill
async def collect_instalment(ctx: trioflow.Context, tenant: str, amount: float) -> str:
    return ctx.idempotency_key
