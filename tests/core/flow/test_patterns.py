import re
from pathlib import Path

import pytest
import trio

from trioflow.testing import open_lab

DOCS = Path(__file__).parents[3] / "docs"
# The signals to send, and the activities in the order in which they then close. `-` marks a cancelled one.
OUTCOMES = {
    "sequence": ("", "a b end"),
    "parallel": ("", "quick slow both end"),
    "choice": ("", "large merge end"),
    "multi_choice": ("", "pick clerk manager merge end"),
    "multi_merge": ("", "quick each end slow each end"),
    "discriminator": ("", "quick -slow first end"),
    "cycles": ("", "a b a b c b c end"),
    "implicit_end": ("", "quick end slow other_end"),
    "instances": ("", "beside end fixed listed end"),
    "open_group": ("item item close", "open item item close done work work done done -item intake after end"),
    "deferred_choice": ("paid", "paid -cancelled first ship end"),
    "cancel_case": ("cancel", "cancel end -slow"),
}
RECIPES = ("reminder", "saga", "told_parent", "telling_child")


@pytest.mark.parametrize("name", OUTCOMES)
async def test_a_pattern(autojump_clock, name):
    signals, closings = OUTCOMES[name]
    async with open_lab(DOCS / "patterns", skills={}) as lab:
        run = await lab.start(name)
        for signal in signals.split():
            await run.signal(signal)
        await run.result()
        marks = {"completed": "", "cancelled": "-"}
        steps = [
            each for each in await run.log("flow_step") if each.phase in marks and not each.parent_inst_id
        ]
        assert [marks[each.phase] + each.activity_id for each in steps] == ["start", *closings.split()]
        assert len((await run.state()).children) == (5 if name == "instances" else 0)


def test_the_table_has_twenty_patterns_and_links_only_to_tested_flows():
    table = (DOCS / "patterns.md").read_text()
    assert re.findall(r"^\| (\d+) ", table, re.MULTILINE) == [str(number) for number in range(1, 21)]
    assert set(re.findall(r"\(patterns/(\w+)\.yaml\)", table)) == {*OUTCOMES, *RECIPES}


async def completed(run):
    return [each.activity_id for each in await run.log("flow_step") if each.phase == "completed"]


async def test_a_reminder(autojump_clock):
    async with open_lab(DOCS / "patterns" / "reminder.yaml", skills={}) as lab:
        run = await lab.start("reminder")
        await trio.sleep(2.5 * 86_400)
        await run.signal("answer")
        assert await run.result() == 2


@pytest.mark.parametrize(
    ("signals", "failed", "compensated"),
    [
        ("", "flight", []),
        ("flight_booked", "hotel", ["cancel_flight"]),
        ("flight_booked hotel_booked", "payment", ["cancel_hotel", "cancel_flight"]),
        ("flight_booked hotel_booked paid", None, []),
    ],
)
async def test_a_saga(autojump_clock, signals, failed, compensated):
    async with open_lab(DOCS / "patterns" / "saga.yaml", skills={}) as lab:
        run = await lab.start("saga")
        for signal in signals.split():
            await run.signal(signal)
        assert await run.result() == (f"{failed}: It timed out after 900 s." if failed else "booked")
        assert [each for each in await completed(run) if each.startswith("cancel")] == compensated


async def test_a_child_that_tells_its_parent(autojump_clock):
    async with open_lab(DOCS / "patterns" / "told_parent.yaml", skills={}) as lab:
        run = await lab.start("told_parent")
        assert await run.result() == 50
        order = await completed(run)
        assert order.index("halfway") < order.index("rest")
