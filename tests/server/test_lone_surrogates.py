"""JSON that holds half of a surrogate pair is refused by that name, wherever it comes in."""

import msgspec
import pytest

from tests.activities.flows import chain, human, until
from tests.activities.support import script
from tests.server.support import http_client, serving
from tests.sim.support import command, saved
from trioflow.errors import InvalidInput
from trioflow.json_input import LoneSurrogate, decode_json
from trioflow.sim.llm.server import serve_model
from trioflow.sim.model import SimulatedModel
from trioflow.testing import open_lab

CAUSE = "lone surrogate"
LIST = r'["\ud83d"]'


@pytest.mark.parametrize("content", [LIST, LIST.encode(), r'{"\udc00": 1}', r'"\ud83d\u0041"', '"\ud83d"'])
def test_each_spelling_is_named(content):
    with pytest.raises(LoneSurrogate, match=CAUSE):
        decode_json(content)


@pytest.mark.parametrize("content", [r'"\ud83d', r'["\\ud83d"', r'["\ud83d\ude00",]', b'"\xff"'])
def test_other_mistakes_are_not_taken_for_it(content):
    with pytest.raises(msgspec.DecodeError) as raised:
        decode_json(content)
    assert CAUSE not in str(raised.value)


async def test_over_http_and_the_websocket():
    body = {"flowId": "ask", "variables": {"note": "\ud83d"}}
    async with serving() as server, server.socket() as socket:
        content = r'{"flowId": "ask", "variables": {"note": "\ud83d"}}'
        headers = {"content-type": "application/json"}
        response = await server.post("/v1/instances", content=content, headers=headers)
        assert response.status_code == 400 and CAUSE in response.json()["detail"]
        assert CAUSE in str(await socket.ask("start", body=body))


async def test_at_the_simulated_model(nursery):
    async with http_client(await nursery.start(serve_model, SimulatedModel(script()))) as http:
        content = r'{"messages": [{"role": "user", "content": "\ud83d"}]}'
        response = await http.post("/chat/completions", content=content)
    assert response.status_code == 400 and CAUSE in response.text


async def test_in_a_variables_json_text_and_in_fromjson():
    variables = {"list": {"type": "array"}, "text": {"type": "string"}}
    async with open_lab(chain(human(prompt="{{ text | fromjson }}"), variables=variables)) as lab:
        with pytest.raises(InvalidInput, match=CAUSE):
            await lab.start("main", {"list": LIST})
        [escalation] = await until(await lab.start("main", {"text": LIST}), "guard_escalation")
    assert CAUSE in escalation.message


@pytest.mark.parametrize("kind", ["array", "any"])
def test_on_the_command_line(tmp_path, capsys, kind):
    path = saved(tmp_path, "main.json", chain(human(), variables={"value": {"type": kind}}).text)
    status, out, err = command(capsys, "run", path, "--var", f"value={LIST}")
    assert status != 0 and CAUSE in out + err
