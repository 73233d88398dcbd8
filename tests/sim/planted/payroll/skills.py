from typing import NotRequired, TypedDict

import trioflow


class Timesheet(TypedDict):
    employee: str
    hours: float
    rate: float
    site: NotRequired[str]


@trioflow.skill
async def fetch_timesheets(week: str) -> list[Timesheet]:
    return [
        {"employee": "Ana", "hours": 38, "rate": 21, "site": "north"},
        {"employee": "Bo", "hours": 64, "rate": 19},
    ]


@trioflow.skill
async def transfer_wage(ctx: trioflow.Context, employee: str, amount: float) -> str:
    return ctx.idempotency_key
