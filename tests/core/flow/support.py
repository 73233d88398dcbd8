"""Activities and questions that the tests of routing share."""

from tests.support import event, human

LISTEN = event("LISTEN", event="order")
TOTAL = {"total": {"default": 0}}
ORDERS = "start > setup > listen, hold; listen > check > end; hold > end"
CHECKED = {"setup": human(), "hold": human(), "listen": LISTEN, "check": human(prompt="{{ outputs.listen }}")}


async def prompts(run, activity):
    return [task.config["prompt"] for task in (await run.state()).tasks if task.activity_id == activity]
