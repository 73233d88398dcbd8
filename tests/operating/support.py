import re

import trioflow
from tests.docs.pages import read

PAGE = read("operations.md")
ORDER = trioflow.FlowText("order", re.search(r"(?s)```yaml\n(.*?)```", PAGE)[1])


async def order(engine, number, country="de", **options):
    """It waits at `pack`, or for any other country is escalated."""
    return await engine.start("order", {"number": str(number), "country": country}, **options)


async def found(source, **filters):
    return [each.process_inst_id for each in (await source.instances(**filters)).items]


async def with_tasks(source, **filters):
    return sorted(each.process_inst_id for each in (await source.tasks(**filters)).items)
