"""Schemas on their way to a provider, and answers on their way back."""

import shutil
from copy import deepcopy

import pytest
import trio

from tests.activities.flows import PATIENCE_SECONDS, agent, chain, result_of
from tests.activities.support import (
    HELLO,
    RecordingModel,
    Refuse,
    agent_lab,
    ask,
    body_of,
    frames,
    lab_at,
    models_at,
    script,
    serve_bytes,
)
from tests.migrations.stored.write import HERE
from trioflow import open_engine
from trioflow.activities.agents.answers import read_answer
from trioflow.errors import InvalidInput
from trioflow.models.interface import ModelRequest, ToolSchema
from trioflow.models.schemas import strict_schema
from trioflow.testing import open_lab

TEXT, ANY_LIST = {"type": "string"}, {"type": "array", "items": {}}


def record(**properties):
    return {"type": "object", "properties": properties}


def demand_items_and_properties(value):
    if isinstance(value, dict):
        if value.get("type") == "array" and not isinstance(value.get("items"), dict):
            raise Refuse("array schema missing items")
        if value.get("type") == "object" and "properties" not in value:
            raise Refuse("object schema missing properties")
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        demand_items_and_properties(inner)
    return frames({"content": "Hi"})


async def test_a_skill_with_bare_containers_can_be_offered(nursery):
    async def tag(names: list, rows: list[list] | None, extra: dict, pair: tuple[int, str]) -> None: ...

    url, requests = await serve_bytes(nursery, demand_items_and_properties)
    async with lab_at(url, chain(agent(tools=[{"skill": "tag"}])), skills=[tag]) as lab:
        assert (await result_of(await lab.start("main")))["text"] == "Hi"
    assert len(requests) == 1


@pytest.mark.parametrize(
    ("written", "offered"),
    [
        ({}, record()),
        ({"type": "object"}, record()),
        (record(a={"type": ["array", "null"]}), record(a={"type": ["array", "null"], "items": {}})),
        (record(a={"type": "object"}), record(a=record() | {"additionalProperties": True})),
        (record(type={"default": {"type": "array"}}), record(type={"default": {"type": "array"}})),
        (record(a={"type": "array", "items": [TEXT]}), record(a=ANY_LIST | {"prefixItems": [TEXT]})),
        (
            record(a={"type": "array", "prefixItems": [TEXT], "items": False}),
            record(a=ANY_LIST | {"prefixItems": [TEXT], "maxItems": 1}),
        ),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": record(a={"type": "array"}) | {"required": ["a"]}}},
            record(a=ANY_LIST)
            | {"required": ["a"], "$defs": {"A": record(a=ANY_LIST) | {"required": ["a"]}}},
        ),
        (
            {"oneOf": [record(kind={"const": 1}, a=TEXT) | {"required": ["a"]}, record(kind={"const": 2})]},
            record(kind={"anyOf": [{"const": 1}, {"const": 2}]}, a=TEXT),
        ),
    ],
)
async def test_a_tool_s_schema_is_offered_in_a_form_that_providers_take(nursery, written, offered):
    url, requests = await serve_bytes(nursery, frames())
    tool = ToolSchema("t", "", deepcopy(written))
    async with models_at(url) as models:
        await ask(models, ModelRequest(HELLO.messages, tools=(tool,)))
    assert body_of(requests[0])["tools"][0]["function"]["parameters"] == offered
    assert tool.parameters == written


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        record(optional=TEXT),
        record(a={"type": "object"}) | {"required": ["a"]},
        record(a=TEXT) | {"required": ["a"], "additionalProperties": True},
        record(a={"type": "number", "minimum": 0}) | {"required": ["a"]},
        record(a={}) | {"required": ["a"]},
    ],
)
def test_a_schema_is_not_made_strict_where_that_would_change_it_or_be_refused(schema):
    assert strict_schema(schema) is None


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ('Here it is:\n```json\n{"a": 1}\n```\nAnything else?', {"a": 1}),
        ('```{"a": 1}```', {"a": 1}),
        ('```json{"a": 1}```', {"a": 1}),
        ("```json\ntrue\n```", True),
        ("```json 7```", 7),
        ('Sure: {"a": [1]}', {"a": [1]}),
        ('Run:\n```sh\nls -l\n```\nand get\n```JSON\n{"a": 1}\n```', {"a": 1}),
        ('So:\n```json\n{"a": "use ``` here"}\n```', {"a": "use ``` here"}),
        ('Maybe {"a": 2}.\n</think>\n{"a": 1}', {"a": 1}),
        ('So:\n```json\n{"a": "</think>"}\n```', {"a": "</think>"}),
    ],
)
def test_the_json_in_an_answer_is_found(text, data):
    assert read_answer(text, {}) == (data, None)


@pytest.mark.parametrize(
    ("text", "miss"),
    [
        ('```json\n{"a": 1}\n```\nor rather\n```json\n{"a": 2}\n```', "more than one"),
        ('Like\n```json\n{"a": 1}\n```\nso: {"a": 2}', "more than one"),
        ('I cannot say {"a": 1} here.', "not JSON"),
        ('{"rows": [{"a": 1}', "not JSON"),
        ("```" * 100_000, "not JSON"),
    ],
    ids=range(5),
)
def test_an_answer_is_not_guessed(text, miss):
    assert miss in read_answer(text, {})[1]


@pytest.mark.parametrize(
    ("step", "value", "fits"),
    [(0.01, 19.99, True), (0.1, 0.3, True), (1e-8, 1e300, True), (0.01, 19.995, False), (2, 7, False)],
)
def test_multiples_are_judged_by_their_digits(step, value, fits):
    schema = record(price={"multipleOf": step}, part={"$ref": "#"})
    schema["$schema"] = "https://json-schema.org/draft/2020-12/schema"
    assert (read_answer(f'{{"part": {{"price": {value}}}}}', schema)[1] is None) is fits


@pytest.mark.parametrize("turns", [[{"json": {"price": 19.99}}], []], ids=["scripted", "seeded"])
async def test_a_price_in_cents_costs_one_round(nursery, turns):
    schema = record(price={"type": "number", "multipleOf": 0.01 if turns else 0.25, "minimum": 0.1})
    async with agent_lab(nursery, chain(agent(outputSchema=schema)), script(*turns)) as (lab, model):
        assert (await result_of(await lab.start("main")))["data"]["price"] > 0
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (
            record(a={"$ref": "#/$defs/missing"}),
            r"properties\.a\.\$ref.*'#/\$defs/missing' leads to no schema",
        ),
        (record(a={"$ref": "other.json"}), "leads to no schema"),
        (record(a={"$ref": "#nowhere"}), "leads to no schema"),
        ({"required": ["a"], "items": {"$ref": "#/required"}}, "leads to no schema"),
        ({"allOf": [{}], "items": {"$ref": "#/allOf/x"}}, "leads to no schema"),
        ({"$ref": "#/shapes/a", "shapes": {"a": {"$ref": "#/shapes/b"}}}, "'#/shapes/b' leads to no schema"),
        ({"$defs": {"a": {"anyOf": [{"$ref": "#"}]}}, "$ref": "#/$defs/a"}, "in a circle"),
    ],
)
async def test_a_reference_that_leads_nowhere_is_refused_on_loading(schema, cause):
    with pytest.raises(InvalidInput, match=cause):
        async with open_lab(chain(agent(outputSchema=schema))):
            pass


@pytest.mark.parametrize("answer", [{}, {"a": 1}])
async def test_an_instance_stored_with_a_dead_reference_opens_and_goes_on(tmp_path, answer):
    """0.1.0 wrote the archive. Its instances wait before an agent whose `a` is `#/$defs/gone`."""
    shutil.unpack_archive(HERE / "format-1-dead-reference.zip", tmp_path)
    model = RecordingModel(script({"json": answer}))
    async with open_engine(chain(agent()), tmp_path, model=model) as engine:
        task = (await engine.tasks()).items[0]
        instance = engine.instance(task.process_inst_id)
        await instance.operate("SEND", confirm_id=task.confirm_id, action="confirm")
        with trio.fail_after(PATIENCE_SECONDS):
            async for last in instance.events():
                if last.event_type == "guard_escalation":
                    break
        if answer:
            assert (
                "'/$defs/gone' leads to no schema" in last.message and last.reason_code == "activity_failed"
            )
        else:
            assert await instance.result() == {}
    assert len(model.requests) == 1


async def test_references_that_lead_somewhere_load_and_are_followed(nursery):
    schema = record(
        tree={"$ref": "#"},
        old={"$ref": "#/definitions/a~1b"},
        anchored={"$ref": "#name"},
        own={"$id": "urn:own", "$defs": {"n": TEXT}, "$ref": "#/$defs/n"},
        shape={"$ref": "https://json-schema.org/draft/2020-12/schema"},
        data={"const": {"$ref": "only data"}},
    ) | {"definitions": {"a/b": TEXT | {"$anchor": "name"}}}
    good = {"tree": {"old": "a"}, "anchored": "b", "own": "c", "shape": TEXT}
    lines = script({"json": {"tree": {"old": 1}}}, {"json": good})
    async with agent_lab(nursery, chain(agent(outputSchema=schema)), lines) as (lab, _):
        assert (await result_of(await lab.start("main")))["data"] == good
