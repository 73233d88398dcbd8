"""`trioflow run` with a person at a real terminal."""

import re
import subprocess

import pytest

from tests.cli.support import CHOICE_PROMPT, COMMAND, EXAMPLES, EXPENSE, events_in, offered, project
from tests.support import PASS, child, event, flow, gives, group, human, sets, special, work

CTRL_C, CTRL_D = "\x03", "\x04"
PASSWORD = "@correct horse "


def operations_in(output):
    return [
        (each["operation"], each.get("action"), each["comment"])
        for each in events_in(output)
        if each["eventType"] == "human_operation"
    ]


def test_a_claim_is_approved_and_its_escalation_mended(terminal):
    run = terminal("run", EXPENSE, "--var", "amount=720", "--var", "currency=CHF")
    shown = run.choose("aprove")
    assert "Pay 720 CHF?" in shown
    assert shown.index("✓ Score the risk") < shown.index("Pay 720 CHF?")
    assert offered(shown) == ["approve", "reject", "RETURN", "DELEGATE_H2H", "PAUSE", "TERMINATE", "LEAVE"]
    assert "did you mean 'approve'?" in run.choose("")
    run.choose("1")
    shown = run.choose("resume")
    assert "no_route_matched" in shown
    assert offered(shown) == ["INTERVENE_EXCEPTION", "RESUME", "SEND", "PAUSE", "TERMINATE", "LEAVE"]
    assert "Refused: That would trip the same guard again." in run.choose("1")
    run.answer("Variable to change", "currency")
    run.answer("currency (text)", "USD")
    assert "now USD" in run.answer("Variable to change", "")
    run.answer("Go on at", "")
    assert run.result()["currency"] == "USD"
    assert "Completed in" in run.screen


def test_every_operation_of_a_task(terminal, tmp_path):
    listed = ["RETURN", "WITHDRAW", "DELEGATE_H2H", "DELEGATE_H2T"]
    activities = {
        "first": human("yes", "no"),
        "second": human("approve", operations=listed, delegateSkill="approver"),
        "third": special("last"),
        "last": human(),
        "end": gives("{{ outputs }}"),
    }
    path = project(tmp_path, flow("start > first > second > third > skipped > last > end", activities))
    run = terminal("run", path, "--json")
    run.choose("no: too soon")
    run.choose("RECALL")
    run.answer("Which task", "first")
    run.choose("yes")
    run.choose("RETURN: look again")
    assert offered(run.answer("Back to", "first")) == ["first"]
    run.choose("pause")
    assert "The instance is paused." in run.choose("resume")
    run.choose("yes")
    run.choose("delegate_h2h")
    run.answer("To (", "role:legal")
    run.choose("DELEGATE_H2T")
    run.choose("SPECIAL_SEND")
    run.answer("Jump to", "1")
    run.choose("WITHDRAW")
    status, output = run.finish()
    assert operations_in(output) == [
        ("SEND", "no", "too soon"),
        ("WITHDRAW", None, None),
        ("SEND", "yes", None),
        ("RETURN", None, "look again"),
        ("PAUSE", None, None),
        ("RESUME", None, None),
        ("SEND", "yes", None),
        ("DELEGATE_H2H", None, None),
        ("DELEGATE_H2T", None, None),
        ("SPECIAL_SEND", "confirm", None),
        ("WITHDRAW", None, None),
    ]
    events = events_in(output)
    assert ["role:legal"] in [each.get("assignees") for each in events]
    assert "skipped" not in [each.get("activityId") for each in events]
    assert (status, events[-1]["reasonCode"]) == (1, "no_end_reached")


def test_a_form_is_checked_field_by_field_and_hides_its_password(terminal, tmp_path):
    (tmp_path / "合同 1.txt").write_text("12345")
    fields = {
        "amount": {"type": "number", "label": "Amount", "required": True},
        "urgent": {"type": "boolean"},
        "note": {"type": "string", "default": "none"},
        "pin": {"type": "password", "required": True},
        "proof": {"type": "file", "maxFiles": 2},
    }
    data = "outputs.form.data"
    result = f"{{{{ [{data}.amount, {data}.urgent, {data}.note, {data}.pin == key, outputs.read] }}}}"
    activities = {
        "form": human(fields=fields, operations=[]),
        "read": work(skill="size_of", links=f"{{{{ {data}.proof }}}}"),
        "end": gives(result),
    }
    variables = {"key": {"type": "password", "required": True}}
    path = project(tmp_path, flow("start > form > read > end", activities, variables=variables))
    run = terminal("run", path)
    run.answer("key (password): ", PASSWORD)
    run.choose("send")
    run.expect("Amount (number): ")
    run.type(CTRL_D)
    run.choose("send")
    run.answer("Amount (number): ", "")
    assert "This one is required." in run.answer("Amount (number): ", "12px")
    assert "expected a number" in run.answer("Amount (number): ", "7" * 5000)
    assert "too long" in run.answer("Amount (number): ", " 12.5 ")
    run.answer("urgent (yes or no, optional): ", "Y")
    run.answer("note (text, Enter for none): ", "")
    run.answer("pin (password): ", PASSWORD)
    run.answer("proof (", "missing.txt")
    assert "No such file" in run.answer("proof (", f"'{tmp_path}/合同 1.txt'")
    run.answer("Another file", "")
    assert run.result() == [12.5, True, "none", True, [5]]
    assert "horse" not in run.screen


@pytest.fixture
def model_url():
    script = EXAMPLES / "refund_agent" / "model" / "script.yaml"
    command = [*COMMAND, "mock-llm", script, "--bind", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f"{server.stdout.readline().split()[-1]}/v1"
        server.terminate()


def test_tool_calls_are_approved_changed_and_rejected_and_rounds_granted(terminal, model_url):
    run = terminal("run", EXAMPLES / "refund_agent" / "refund_agent.yaml", OPENAI_BASE_URL=model_url)
    shown = run.choose("next")
    assert '"order_id": "A-1"' in shown
    assert offered(shown) == [
        "approve",
        "reject",
        "EDIT",
        "DELEGATE_H2H",
        "PAUSE",
        "TERMINATE",
        "SIGNAL",
        "NEXT",
        "LEAVE",
    ]
    assert '"order_id": "A-2"' in run.choose("edit")
    run.answer("order_id (text, Enter for A-2): ", "")
    run.answer("amount (number, Enter for 120): ", "60")
    assert '"order_id": "A-3"' in run.choose("reject: it was not damaged")
    run.choose("approve")
    assert "tool_rounds_exhausted" in run.choose("RESUME")
    run.answer("Raise the limit by (Enter for 5): ", "many")
    run.answer("Raise the limit by (Enter for 5): ", "3")
    reply = run.result()
    assert sorted(re.findall(r'"refunded":([\d.]+)', run.screen)) == ["40.0", "60.0"]
    assert "A person rejected this call: it was not damaged" in run.screen
    assert f"│ {reply}" in run.screen


def test_a_model_answers_in_a_persons_place(terminal, tmp_path, model_url):
    task = human("approve", operations=["DELEGATE_H2A"], delegateAgent={"system": "Decide."})
    path = project(tmp_path, flow("start > ask > end", {"ask": task, "end": gives("{{ outputs.ask }}")}))
    run = terminal("run", path, OPENAI_BASE_URL=model_url)
    run.choose("DELEGATE_H2A")
    run.answer("Instruction", "Be kind.")
    assert run.result()["by"] == "agent:default"


def test_an_escalation_moves_on_with_an_output_or_at_a_target(terminal, tmp_path):
    broken = work(skill="fail", message="the bank is down")
    activities = {"one": broken, "two": broken, "three": broken, "end": gives("{{ outputs.one }}")}
    run = terminal("run", project(tmp_path, flow("start > one > two > three > end", activities)))
    assert "the bank is down" in run.choose("SEND")
    run.answer("Go on to", "")
    run.answer("Output (JSON or text, optional): ", '{"paid": 3}')
    run.choose("INTERVENE_EXCEPTION")
    assert offered(run.answer("Go on at", "end")) == ["one", "three", "end"]
    assert run.result() == {"paid": 3}


def test_a_question_is_withdrawn_with_what_was_typed_when_its_task_closes(terminal, tmp_path):
    gate = tmp_path / "gate"
    activities = {
        "ask": human(prompt="Too late?"),
        "other": work(skill="wait_for_file", path=str(gate)),
        "either": {"type": "TASK", "subMode": "PASS", "join": 1},
        "again": human("stay", "go"),
        "end": gives("{{ outputs.again.action }}"),
    }
    run = terminal("run", project(tmp_path, flow("start > ask, other > either > again > end", activities)))
    run.expect(CHOICE_PROMPT)
    run.type("conf")
    run.expect("conf")
    gate.touch()
    assert "no longer waits for that" in run.choose("go")
    assert run.result() == "go"


def test_tasks_in_children_and_groups_and_signals(terminal, tmp_path):
    inner = flow(
        "start > ask > end", {"ask": human("2", "1"), "end": gives("{{ outputs.ask.action }}")}, id="child"
    )
    activities = {
        "call": child(),
        "scene": group("start2 > inside > end2", {"inside": human()}),
        "wait": event("WAIT", event="paid"),
        "end": gives(["{{ outputs.call }}", "{{ outputs.wait }}"]),
    }
    run = terminal("run", project(tmp_path, flow("start > call > scene > wait > end", activities), inner))
    run.choose("1")
    run.choose("confirm")
    assert "It listens for paid." in run.choose("signal")
    run.answer("Payload", '{"sum": 5}')
    assert run.result() == ["1", {"sum": 5}]


def test_leaving_gives_the_command_that_goes_on(terminal, tmp_path):
    run = terminal("run", EXPENSE, "--var", "amount=720", "--data", tmp_path / "data")
    run.expect(CHOICE_PROMPT)
    run.type(CTRL_D)
    assert run.finish() == (3, "")
    again = terminal(*re.search(r"Go on with: trioflow (.*)", run.screen)[1].split())
    again.choose("terminate: a duplicate")
    assert again.finish() == (1, "")
    assert "Terminated: admin terminated it: a duplicate" in again.screen


def test_ctrl_c_at_a_password_leaves_the_terminal_as_it_was(terminal, tmp_path):
    form = human(fields={"pin": {"type": "password"}})
    run = terminal("run", project(tmp_path, flow("start > form > end", {"form": form})))
    run.choose("send")
    run.expect("pin (password, optional): ")
    assert not run.echoes
    run.type(CTRL_C)
    assert run.finish() == (130, "")
    assert run.echoes


def test_running_work_is_shown_live_and_can_be_interrupted(terminal, tmp_path):
    activities = {"slow": work(skill="measure") | {"name": "Slow [bold]one\x1b[2J"}}
    run = terminal("run", project(tmp_path, flow("start > slow > end", activities)))
    assert "Slow [bold]one\\x1b[2J" in run.expect("40% measuring")
    run.type(CTRL_C)
    assert run.finish() == (130, "")
    assert run.raw.rindex(b"\x1b[?25h") > run.raw.rindex(b"\x1b[?25l"), "the cursor is shown again"


def test_a_call_with_no_result_is_not_offered_as_one(terminal, tmp_path):
    card, wire = work(skill="fail", idempotent=False, message="No reply"), work(idempotent=False)
    main = flow("start > card > end; card ! wire > end", {"card": card, "wire": wire})
    shown = terminal("run", project(tmp_path, main)).choose("SEND")
    assert "with a result that you give" in shown and "earlier result" not in shown


def test_a_repeated_effect_shows_both_calls(terminal, tmp_path):
    pay = work(value="{{ n }}")
    pay["config"]["effect"] = True
    activities = {
        "add": PASS | sets("n", 100, "add"),
        "pay": pay,
        "review": human(),
        "end": gives("{{ outputs.pay }}"),
    }
    main = flow("start > add > pay > review > end", activities, variables={"n": {"default": 0}})
    run = terminal("run", project(tmp_path, main))
    run.choose("RETURN")
    run.answer("Back to", "add")
    shown = run.choose("SEND")
    assert re.search(r'Earlier call: .*"value": 100.*This call: .*"value": 200', shown, re.DOTALL)
    assert "make this call as well" in shown and "by default with the earlier result" in shown
    run.answer("Go on to", "")
    run.answer("Output", "")
    run.choose("confirm")
    assert run.result() == 100
