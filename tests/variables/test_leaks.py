"""A password goes everywhere that a value can go, and is then sought everywhere that the engine writes."""

import json
import shutil
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest

from tests.activities.flows import (
    agent,
    call,
    chain,
    human,
    lab_on_disk,
    request,
    result_of,
    spoken,
    stored_bytes,
    task,
    until,
)
from tests.activities.http_server import Site, reply
from tests.activities.people import visiting
from tests.activities.support import agent_lab, calls, script, tool_results
from tests.server.process import ServerProcess
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel

PASSWORDS = ["hunter2-Secret", 'p@ss "wörd\\/&中', "481516234299"]
SHORT = "qZ#7k"
SECRET = {"pw": {"type": "password"}}
PW = "{{ pw }}"
MASKING_OFF = "\nimport trioflow.variables\ntrioflow.variables.Sealer.watch = lambda *_: None\n"


def echo(received):
    return reply(
        200, json.dumps([received.target, received.headers]).encode(), content_type="application/json"
    )


def write_project(folder, site_url):
    in_text = [
        request(site_url + "/{{ pw }}", query={"key": PW}, headers={"Authorization": "Bearer {{ pw }}"}),
        agent("Repeat {{ pw }}.", tools=[{"skill": "blab"}]),
    ]
    form = human("ask", "FORM", fields={"again": {"type": "password"}})
    check = task("compare", password="{{ outputs.ask.data.again }}", texts="{{ outputs.child.texts }}")
    flows = [
        chain(
            call("child", pw=PW), task("stumble", password=PW), form, *more, check, id=name, variables=SECRET
        )
        for name, more in [("whole_values", []), ("in_text", in_text)]
    ]
    folder.mkdir()
    for name, text in [
        (each.name, each.text)
        for each in (*flows, chain(task("blab", password=PW), id="child", variables=SECRET))
    ]:
        (folder / f"{name}.json").write_text(text)
    shutil.copy(Path(__file__).with_name("leaky_skills.py"), folder / "skills.py")


async def replies_about(person, flow_id, password):
    tab = await person.start(flow_id, pw=password)
    guard = await tab.until("guard_escalation")
    replies = [await person.get("/v1/tasks"), await person.operate(tab, "SEND", guard, comment=password)]
    asked = await tab.until("human_confirm")
    wrong = {"operation": "SEND", "confirmId": asked["confirmId"], "data": {"again": [password]}}
    replies.append((await person.send("POST", f"{tab.path}/operations", json=wrong)).json())
    body = wrong | {"data": {"again": password}}
    replies.append(
        await person.post(f"{tab.path}/operations", json=body, headers={"Idempotency-Key": tab.id})
    )
    await tab.until("flow_completed", 2)
    state = await person.get(tab.path)
    assert state["result"] is True, "a later activity must still get the password whole"
    child = f"/v1/vfs/process-inst/{state['children'][0]['processInstId']}"
    replies += [state, await person.get(f"{child}/instance.json"), await person.get("/v1/instances")]
    replies.append((await person.send("GET", f"{child}/files/out.txt")).text)
    history = [await tab.history(each) for each in [*state["outputs"], "stumble"]]
    history.append(await person.get(f"{child}/activities/blab/history.json"))
    tokens = "".join(event["text"] for event in tab.of_type("flow_token"))
    return {"events": tab.events, "tokens": tokens, "history": history, "replies": replies}


def spellings(password):
    """Also those that are inside JSON once more, as the events and replies are searched."""
    texts = {password, quote(password), quote(password, safe=""), quote_plus(password), repr(password)[1:-1]}
    for _ in range(2):
        texts |= {json.dumps(text, ensure_ascii=escaped)[1:-1] for text in texts for escaped in (True, False)}
    return [text.encode() for text in texts]


async def leaks(nursery, tmp_path, passwords, patch=""):
    site = await Site(echo).start(nursery)
    replies = [
        {"when": each, "turns": [calls(("blab", {"password": each})), {"text": [*f"It is {each}."]}]}
        for each in passwords
    ]
    env = {"OPENAI_BASE_URL": await nursery.start(serve_model, SimulatedModel(script(replies=replies)))}
    write_project(tmp_path / "flows", site.url)
    with (tmp_path / "flows/skills.py").open("a") as skills:
        skills.write(patch)
    found = set()
    with ServerProcess("serve", "flows", "--data", "data", "--no-auth", env=env, cwd=tmp_path) as server:
        async with visiting(server, "ann", "admin") as ann:
            for password in passwords:
                shown = await replies_about(ann, "whole_values" if password == SHORT else "in_text", password)
                places = {name: json.dumps(each, ensure_ascii=False).encode() for name, each in shown.items()}
                places |= {"data folder": stored_bytes(tmp_path / "data"), "log": server.log.encode()}
                found |= {
                    name for name in places if any(text in places[name] for text in spellings(password))
                }
        assert "raised ValueError" in server.log
    sent = [each.headers["authorization"] for each in site.requests]
    assert sent == [f"Bearer {each}" for each in passwords if each != SHORT]
    return found


async def test_a_password_is_nowhere(nursery, tmp_path):
    assert await leaks(nursery, tmp_path, [*PASSWORDS, SHORT]) == set()


async def test_with_masking_off_the_same_search_finds_it(nursery, tmp_path):
    found = await leaks(nursery, tmp_path, PASSWORDS[1:2], MASKING_OFF)
    assert found == {"data folder", "events", "tokens", "history", "replies"}


async def test_a_password_that_a_model_repeats_in_pieces_is_masked_live_and_replayed(nursery):
    turn = {
        "thinking": "Is hunter2-Secret it?",
        "text": ["It is hun", "ter2", "-Sec", "ret, not hunt", "ing."],
    }
    async with agent_lab(nursery, chain(agent(), variables=SECRET), script(turn)) as (lab, _):
        run = await lab.start("main", {"pw": "hunter2-Secret"})
        live = await until(run, "flow_token", 3)
        assert (await result_of(run))["text"] == spoken(live) == "It is ********, not hunting."
        await lab.crash()
        assert await run.log("flow_token") == live
        assert "".join(each.thinking for each in await run.log("flow_thinking")) == "Is ******** it?"


@pytest.mark.parametrize(
    "password", ["0", "2", "user", "tool", "add", "content", "assistant", "prompt", "function"]
)
async def test_a_password_that_equals_a_count_or_a_word_of_the_protocol_breaks_nothing(nursery, password):
    async def add(a: int, b: int):
        return a + b

    flow = chain(agent(tools=[{"skill": "add"}]), variables=SECRET, result="{{ outputs.agent.text }}")
    turns = script(calls(("add", {"a": 2, "b": 0})), {"text": "Done it."})
    async with agent_lab(nursery, flow, turns, skills=[add]) as (lab, model):
        assert await result_of(await lab.start("main", {"pw": password})) == "Done it."
    assert tool_results(model.requests[1]) == ["2"]


async def test_an_output_that_becomes_a_password(tmp_path):
    async def log_in():
        return {"token": "fresh-Token-1"}

    keep = task("log_in") | {"set": [{"variable": "pw", "value": "{{ output.token }}"}]}
    async with lab_on_disk(tmp_path, chain(keep, variables=SECRET), skills=[log_in]) as lab:
        assert await result_of(await lab.start("main")) == {"token": "********"}
    assert b"fresh-Token-1" not in stored_bytes(tmp_path)
