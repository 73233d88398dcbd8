"""What a person's answer is checked against, and what is kept of it and of an escalation's cause."""

import pytest

import trioflow
from tests.support import flow, human, started, work
from trioflow.errors import InvalidInput

FIELDS = {
    "centre": {"type": "string", "required": True},
    "amount": {"type": "number"},
    "receipt": {"type": "file", "required": True},
}


def problems(refusal):
    return {each.field: each.code for each in refusal.value.errors}


async def test_one_refusal_names_every_field_and_an_action_can_need_none():
    form = human("approve", "reject", fields=FIELDS, actionsWithoutData=["reject"])
    async with started(flow("start > ask > end", {"ask": form})) as (run, _):
        confirm_id = (await run.task("ask")).confirm_id

        async def send(action, **data):
            return await run.operate(
                trioflow.Operation(operation="SEND", confirm_id=confirm_id, action=action, data=data)
            )

        with pytest.raises(InvalidInput) as refusal:
            await send("approve", centre=" \n", amount="12px")
        assert problems(refusal) == {"centre": "required", "amount": "invalid", "receipt": "required"}
        with pytest.raises(InvalidInput) as refusal:
            await send("reject", amount="12px")
        assert problems(refusal) == {"amount": "invalid"}
        assert (await send("reject")).outputs["ask"]["data"] == {
            "centre": None,
            "amount": None,
            "receipt": [],
        }


async def test_an_action_without_data_must_be_one_of_the_actions():
    form = human("approve", "reject", fields=FIELDS, actionsWithoutData=["rejcet"])
    with pytest.raises(trioflow.DefinitionError, match=r"rejcet.*reject"):
        async with started(flow("start > ask > end", {"ask": form})):
            pass


async def test_conditions_and_changes_are_kept_with_passwords_masked():
    routes = "start > check\ncheck > end if output.risk | upper == wanted and output.gone is defined and pin"
    variables = {"wanted": {"type": "string", "required": True}, "pin": {"type": "password"}}
    main = flow(routes, {"check": work(value={"risk": "low"})}, variables=variables)
    async with started(main, variables={"wanted": "HIGH", "pin": "4821"}) as (run, _):
        task = await run.task("check")
        [condition] = task.escalation.conditions
        assert condition["values"] == {"output.risk": "low", "wanted": "HIGH", "pin": "********"}
        assert condition["missing"] == ["output.gone"]
        assert task.variables == {"wanted": "HIGH"}

        def edit(**values):
            return trioflow.Operation(
                operation="INTERVENE_EXCEPTION", confirm_id=task.confirm_id, variables=values, target="end"
            )

        with pytest.raises(InvalidInput) as refusal:
            await run.operate(edit(wanted=""))
        assert problems(refusal) == {"wanted": "required"}
        await run.operate(edit(wanted="LOW", pin="tr0ub4dor-horse"))
        history = await run.history("check")
        assert history["escalations"][0]["conditions"] == [condition]
        pin, wanted = history["operations"][0]["changes"]
        assert wanted == {"kind": "variable", "name": "wanted", "before": "HIGH", "after": "LOW"}
        assert pin["before"]["value"] == pin["after"]["value"] == ""
        assert "tr0ub4dor" not in str(history)
