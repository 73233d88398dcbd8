"""What is masked where: in messages, around a short password, in base64, and in a person's own text."""

import base64
import json
import random
import reprlib
import shlex
import string
import textwrap
from contextlib import suppress

import msgspec
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from tests.activities.flows import agent, chain, result_of
from tests.activities.support import agent_lab, script
from tests.support import child, event, flow, gives, human, started, work
from tests.variables.support import create, declare, restarted, update
from tests.variables.test_passwords import keeper_of, seeded
from trioflow import Caller, NotFound
from trioflow.variables import MASK, Author, Sealer, StreamMasker
from trioflow.variables.secrets.spelling import Spellings

ANN, BOB = Caller("ann"), Caller("bob")
SECRET = {"pw": {"type": "password"}}
KEY = "sk-" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=105))
LONG_KEY = KEY + KEY[::-1] + KEY.upper()


async def shown(run, *activities):
    """All that readers get, as one text."""
    parts = [await run.log(), await run.state()]
    for activity in activities:
        with suppress(NotFound):
            parts.append(await run.history(activity))
    return msgspec.json.encode(parts).decode()


async def stored(run):
    return b"".join((await run.lab.engine.store.load(run.id, whole_log=True)).facts).decode()


def parts_in(text, secret):
    return [secret[at : at + 10] for at in range(len(secret) - 9) if secret[at : at + 10] in text]


async def careless(how, pw):
    if how == "int":
        int(pw)
    raise ValueError(reprlib.repr(pw) if how == "reprlib" else "x" * 1_950 + pw)


@pytest.mark.parametrize("key", [KEY, LONG_KEY], ids=["108", "324"])
@pytest.mark.parametrize(
    "failing",
    [
        work(value="{{ plans[pw] }}"),
        work(value="{{ plans.free[pw] }}"),
        work(value="{{ plans['p' * 95 ~ pw] }}"),
        work(value="{{ [1] | map(pw) | list }}"),
        work(value="{{ 'a' is matches('(' ~ pw[:-1]) }}"),
        *(work(skill="careless", how=how, pw="{{ pw }}") for how in ("int", "reprlib", "long")),
    ],
)
async def test_no_cut_leaves_a_part_of_a_password_in_a_message(failing, key):
    variables = SECRET | {"plans": {"default": {"free": 1}}}
    main = flow("start > a > end", {"a": failing}, variables=variables)
    async with started(main, variables={"pw": key}, skills={"careless": careless}) as (run, _):
        assert (await run.task("a")).escalation.reason_code == "activity_failed"
        text = await shown(run, "a") + await stored(run)
        assert parts_in(text, key) == []
        assert key[:5] not in text


async def test_a_failed_look_up_still_says_what_failed():
    main = flow("start > a > end", {"a": work(value="{{ {'free': 1}[pw] }}")}, variables=SECRET)
    async with started(main, variables={"pw": KEY}) as (run, _):
        assert f"unknown key '{MASK}'; choose from free" in (await run.task("a")).escalation.message


async def test_text_around_a_short_password_is_hidden_whole_if_its_maker_was_given_it(autojump_clock):
    async def sign(ctx, pin):
        text = f"signed with {pin}"
        await ctx.progress(1, text, meta={"icon": text})
        await ctx.note(summary=text)
        await ctx.write_file("receipt.txt", text)
        for piece in ("So, 48", "21 and", " more"):
            await ctx.token(piece)
        if ctx.attempt == 1:
            raise ValueError(text)
        return {"text": text, "other": "kept", "header": base64.b64encode(f"ann:{pin}".encode()).decode()}

    async def check(text):
        return text == "signed with 4821!"

    activities = {
        "sign": work(skill="sign", pin="{{ pw }}") | {"retry": {"attempts": 2}},
        "ask": human(prompt="Was it {{ outputs.sign.text }}?"),
        "check": work(skill="check", text="{{ outputs.sign.text }}!"),
        "order": work(value="order 48210"),
    }
    main = flow("start > sign > ask > check > order > end", activities, variables=SECRET)
    async with started(main, variables={"pw": "4821"}, skills={"sign": sign, "check": check}) as (run, _):
        await trio.sleep(60)
        assert (await run.task("ask")).config["prompt"] == MASK
        await run.lab.crash()
        await run.answer("ask")
        await run.result()
        outputs = (await run.state()).outputs
        assert outputs["sign"] == {"text": MASK, "other": "kept", "header": MASK}
        assert (outputs["check"], outputs["order"]) == (True, "order 48210")
        assert "signed with" not in await shown(run, "sign", "ask", "check") + await stored(run)
        assert await run.lab.engine.read_path(f"process-inst/{run.id}/files/receipt.txt") == MASK.encode()
        assert (
            "".join(each.text for each in await run.log("flow_token") if each.attempt == 2) == "So, " + MASK
        )


@pytest.mark.parametrize("password", ["4821", "e", "user"])
async def test_a_model_that_was_given_a_short_password_cannot_repeat_it(nursery, password):
    main = chain(agent("Use {{ pw }}."), variables=SECRET, result="{{ outputs.agent.text }}")
    async with agent_lab(nursery, main, script({"text": f"I took {password} as told"})) as (lab, model):
        run = await lab.start("main", {"pw": password})
        assert await result_of(run) == MASK
        assert "as told" not in await shown(run, "agent")
    assert f"Use {password}." in str(model.requests[0])


@seeded
@given(
    password=st.text(min_size=6, max_size=30),
    before=st.binary(max_size=7),
    after=st.binary(max_size=3),
    encode=st.sampled_from([base64.b64encode, base64.urlsafe_b64encode]),
)
def test_base64_of_any_data_with_a_password_in_it_shows_none_of_its_bits(password, before, after, encode):
    secrets, content = keeper_of(password), password.encode()
    text = encode(before + content + after).decode()
    first, last = 8 * len(before) // 6, -(-8 * (len(before) + len(content)) // 6)
    head, mask, tail = secrets.mask(text).partition(MASK)
    assert mask
    assert len(head) <= first
    assert len(tail.rpartition(MASK)[2]) <= len(text) - last
    assert secrets.unseal(secrets.seal(text)) == text
    masker = StreamMasker(secrets)
    assert text[first + 1 : last] not in "".join(map(masker.feed, text)) + masker.flush()


async def test_an_echoed_basic_header_is_masked():
    async def echo(pw):
        return "Basic " + base64.b64encode(f"ann:{pw}".encode()).decode()

    main = flow("start > a > end", {"a": work(skill="echo", pw="{{ pw }}")}, variables=SECRET)
    async with started(main, variables={"pw": "hunter22"}, skills={"echo": echo}) as (run, _):
        await run.result()
        assert (await run.state()).outputs["a"] == f"Basic YW5uO{MASK}"
        assert "h1bnRlcjIy" not in await shown(run, "a") + await stored(run)


GUESSING = flow(
    "start > ask > echo > again > wait > last > end",
    {
        "ask": human(fields={"list": {}, "one": {}, "number": {}}, assignees=["bob"]),
        "echo": work(value="Bob said {{ outputs.ask.data.one }}"),
        "again": human(prompt="{{ outputs.echo }}", assignees=["bob"]),
        "wait": event("WAIT", event="go", senders=["bob"]),
        "last": human(assignees=["bob"], operations=["DELEGATE_H2H", "TERMINATE"]),
    },
    variables=SECRET,
)


@pytest.mark.parametrize("guesses", [["48151623", "48151624"], ["4821", "4822"]])
async def test_a_person_cannot_tell_a_right_guess_from_a_wrong_one(guesses):
    async def seen_after(guess):
        async with started(GUESSING, variables={"pw": guesses[0]}, caller=ANN) as (run, _):
            text = f"is it {guess}?"
            data = {"list": [text, {guess: 1}], "one": guess, "number": int(guess)}
            await run.answer("ask", data=data, comment=text, caller=BOB)
            await run.lab.crash()
            await run.answer("again", caller=BOB)
            await run.lab.engine.signal("go", text, instance_id=run.id, caller=BOB)
            await run.answer("last", operation="DELEGATE_H2H", to=text, caller=BOB)
            assert (await run.task("last")).assignees == [text]
            await run.operate("TERMINATE", comment=text, caller=Caller("eve", ("admin",)))
            state = await run.state()
            assert (state.outputs["ask"]["data"], state.outputs["echo"]) == (data, f"Bob said {guess}")
            assert state.error == f"eve terminated it: {text}"
            return await shown(run, "ask", "echo", "again", "wait", "last")

    right, wrong = [await seen_after(guess) for guess in guesses]
    assert MASK not in right
    assert "⟦" not in right
    assert right.count(f"it {guesses[0]}?") == wrong.count(f"it {guesses[1]}?") > 5


async def test_a_right_guess_unmasks_nothing_else_and_a_person_is_guarded_against_their_own_slip():
    activities = {
        "ask": human(assignees=["bob"], fields={"own": {"type": "password"}, "note": {}}),
        "use": work(value="{{ outputs.ask.data.note }} {{ pw }}"),
        "echo": work(value="hunter22"),
        "child": child(input={"pw": "{{ outputs.ask.data.own }}"}),
        "last": human(assignees=["ann"]),
    }
    main = flow("start > ask > use > echo > child > last > end", activities, variables=SECRET)
    inner = flow("start > end", id="child", variables=SECRET)
    async with started(main, inner, variables={"pw": "hunter22"}, caller=ANN) as (run, _):
        both = "hunter22 or swordfish"
        await run.answer("ask", data={"own": "swordfish", "note": "hunter22"}, comment=both, caller=BOB)
        await run.lab.crash()
        await run.answer("last", comment=both, caller=ANN)
        comments = [each.comment for each in await run.log("human_operation")]
        assert comments == [f"hunter22 or {MASK}", f"{MASK} or swordfish"]
        outputs = (await run.state()).outputs
        assert (outputs["use"], outputs["echo"]) == (f"{MASK} {MASK}", MASK)


async def test_a_comment_is_not_masked_by_a_password_that_comes_later():
    activities = {"ask": human(assignees=["bob"]), "give": human(fields=SECRET)}
    async with started(flow("start > ask > give > end", activities), caller=ANN) as (run, _):
        await run.answer("ask", comment="hunter21 hunter22", caller=BOB)
        await run.answer("give", data={"pw": "hunter22"}, caller=ANN)
        assert (await run.history("ask"))["operations"][0]["comment"] == "hunter21 hunter22"


async def test_a_service_that_echoes_a_password_in_a_signal_is_masked():
    main = flow("start > wait > end", {"wait": event("WAIT", event="go", senders=["bank"])}, variables=SECRET)
    async with started(main, variables={"pw": "hunter22"}, caller=ANN) as (run, _):
        await run.lab.engine.signal("go", "key hunter22", instance_id=run.id, caller=Caller("bank"))
        assert "hunter22" not in await shown(run, "wait") + await stored(run)


async def test_a_user_whose_name_is_a_password_gets_their_task_but_no_name_comes_from_one():
    activities = {"ask": human(prompt="{{ pw }}", assignees=["bob"]), "bad": human(assignees=["{{ pw }}"])}
    async with started(
        flow("start > ask > bad > end", activities, variables=SECRET), variables={"pw": "bob"}
    ) as (run, _):
        await run.answer("ask", caller=BOB)
        assert "cannot be made from a password" in (await run.task("bad")).escalation.message


def test_the_form_for_digests_is_what_format_1_showed():
    secrets = create(
        declare(long="password", short="password"), {"long": "hunter22", "short": "4821"}
    ).context.secrets
    value = ["a hunter22", "pin 4821", "4821", 4821, 148210, "aHVudGVyMjI=", {"4821": 1}]
    expected = [f"a {MASK}", "pin 4821", MASK, MASK, 148210, "aHVudGVyMjI=", {"4821": 1}]
    for author in (None, Author("bob"), Author(given={"4821"})):
        with secrets.written_by(author):
            sealed = secrets.seal(value)
        assert secrets.unseal(sealed) == value
        assert secrets.mask_as_format_1(sealed) == secrets.mask_as_format_1(value) == expected


def test_a_list_that_grows_is_read_right():
    state = create(declare(pw="password", log="array"), {"pw": "hunter22", "log": []})
    expected = []
    for element in ("a", "b hunter22", "c", {"d": "hunter22"}):
        update(state, ("log", "append", element))
        assert state.get("log") == (expected := [*expected, element])
    assert restarted(state).get("log") == expected


@pytest.fixture
def work_done(monkeypatch):
    """The bytes of JSON that the keeper goes through."""
    sizes, is_clear = [], Sealer._is_clear

    def counted(secrets, value, side):
        sizes.append(len(json.dumps(value)))
        return is_clear(secrets, value, side)

    monkeypatch.setattr(Sealer, "_is_clear", counted)
    return sizes


@pytest.mark.parametrize("note", ["plain", "with hunter22"])
async def test_an_each_over_an_output_costs_the_same_for_each_item(work_done, note):
    async def cost(count):
        async def rows():
            return {"note": note, "rows": [{"n": n} for n in range(count)]}

        each = child("EACH", items="{{ outputs.a.rows }}", input={"n": "{{ outputs.a.rows[index].n }}"})
        main = flow("start > a > each > end", {"a": work(skill="rows"), "each": each}, variables=SECRET)
        inner = flow("start > end", {"end": gives("{{ n }}")}, id="child", variables={"n": {}})
        async with started(main, inner, variables={"pw": "hunter22"}, skills={"rows": rows}) as (run, _):
            work_done.clear()
            await run.result()
            assert (await run.state()).outputs["each"] == list(range(count))
            return sum(work_done)

    assert await cost(300) < 15 * await cost(30)


def test_among_many_passwords_a_text_is_searched_only_for_those_that_it_might_hold(monkeypatch):
    secrets, searched, spans = keeper_of("!?!?!?"), [], Spellings.spans
    secrets.watch([f"password{number:05}" for number in range(2_000)] + ["a-b-c-d"])
    monkeypatch.setattr(Spellings, "spans", lambda form, text: searched.append(form) or spans(form, text))
    assert secrets.mask("password01234, a-b-c-d and !?!?!?") == f"{MASK}, {MASK} and {MASK}"
    assert len(searched) < 30


def streamed(keeper, text):
    masker = StreamMasker(keeper)
    return "".join(map(masker.feed, text)) + masker.flush()


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\n    ", "\\r\\n"])
@pytest.mark.parametrize("password", ["hunter22", "n\u00e9?>>~ rn&x", KEY], ids=["plain", "odd", "key"])
def test_base64_is_masked_wherever_its_lines_end(password, line_break):
    keeper = keeper_of(password)
    for before in range(39, 48):
        digits = base64.b64encode(bytes(before) + password.encode() + bytes(9)).decode()
        text = line_break.join(textwrap.wrap(digits, 64))
        for masked in (keeper.mask({"mail": text})["mail"], streamed(keeper, text)):
            assert MASK in masked
            assert len(masked.replace(MASK, "").replace(line_break, "").strip("A=")) <= 2
        assert keeper.unseal(keeper.seal(text)) == text


@pytest.mark.parametrize("repeats", [27, 30, 41, 77])
def test_a_long_password_that_repeats_itself_is_masked_to_its_end(repeats):
    password = "".join(random.Random(3).choices(string.ascii_letters, k=39)) * repeats
    keeper = keeper_of(password)
    for text in (password, base64.b64encode(password.encode()).decode()):
        assert keeper.mask(f"<{text}>").replace(MASK, "") == "<>"


def test_a_long_key_is_masked_in_mime():
    password = "".join(random.Random(2).choices(string.ascii_letters, k=3000))
    masked = keeper_of(password).mask(base64.encodebytes(password.encode()).decode())
    assert masked.replace(MASK, "").strip() == ""


@pytest.mark.parametrize(
    "quote", [shlex.quote, lambda text: text.replace("'", "''"), lambda text: text.replace('"', '""')]
)
def test_a_password_is_masked_as_a_shell_sql_and_csv_quote_it(quote):
    password = "left'middle\"right"
    keeper, text = keeper_of(password), quote(password)
    assert keeper.mask(text).strip("'") == streamed(keeper, text).strip("'") == MASK
