"""Each slip gives exactly one problem, on its own line, with the nearest valid name."""

import pytest

from tests.definition.support import CHILD, PASS, around, load, problems_of

SKILL = "type: TASK, config: {skill: work}"
CHOICE = "type: HUMAN, subMode: CHOICE, config: {actions: [approve, reject]}"
CHAT = "type: LLM_AGENT, config: {prompt: hi, %s}"
HUMAN = "type: HUMAN, config: {%s}"
FORM = "type: HUMAN, subMode: FORM, config: {fields: {sum: {type: number, %s}}, %s}"
INPUT = 'type: TASK, config: {skill: work, input: {x: "%s"}}'
GROUP = (
    "type: SCENE_GROUP, config: {%s, activities: [{id: in, type: START}, {id: complete, type: HUMAN}, "
    "{id: out, type: END}], routes: [{from: in, to: complete}, {from: complete, to: out}]}"
)


def assert_only(text, line, message):
    [problem] = problems_of(text, CHILD)
    assert (problem.file, problem.line) == ("flow.yaml", line)
    assert message in problem.message


@pytest.mark.parametrize(
    ("activity", "message"),
    [
        (f"{SKILL}, timeot: 3s", "activities[a].timeot: unknown key 'timeot'; did you mean 'timeout'?"),
        ("type: TASK, sub_mode: PASS", "did you mean 'subMode'?"),
        (f"{SKILL}, name: x, name: y", "duplicate key 'name', first on line 5"),
        ("name: x", "activities[a].type: this key is required"),
        ("type: ＨＵＭＡＮ", "did you mean 'HUMAN'?"),
        ("type: HUMEN", "did you mean 'HUMAN'?"),
        ("type: TASK, subMode: PAS", "did you mean 'PASS'?"),
        ("type: TASK, subMode: FORM", "FORM is not a sub-mode of TASK; choose from SKILL, PASS, HTTP"),
        ("type: TASK", "config.skill: TASK SKILL needs this key"),
        (HUMAN % "actions: [a, b]", "does not read this key; did you mean `subMode: CHOICE`?"),
        (f"{SKILL}, name: [x]", "expected text, got a list"),
        (f"{SKILL}, retry: 3", "expected a mapping with keys such as attempts"),
        (f"{SKILL}, retry: {{attempts: 0}}", "this must be >= 1"),
        (f"{SKILL}, retry: {{attempts: 1.5}}", "expected a whole number"),
        (f"{SKILL}, retry: {{backoff: 2s}}", "give the number of attempts"),
        (f"{SKILL}, timeout: 3 weeks", "is not a duration"),
        (f"{SKILL}, timeout: true", "is not a duration"),
        (f"{SKILL}, timeout: 0", "at least 1ms"),
        (f"{SKILL}, estimate: -1", "between 0 and 100 years"),
        (f"{SKILL}, timeout: .inf", "JSON cannot hold '.inf'"),
        (f"{PASS}, timeout: 3s", "takes no time, so nothing reads this key"),
        (f"{PASS}, join: ARIVING", "did you mean 'ARRIVING'?"),
        (f"{PASS}, join: 2", "waits for 2 arrivals, but forward routes come from only 1"),
        (f"{PASS}, eventDisplayConfigs: {{complete: {{icon: x}}}}", "did you mean 'completed'?"),
        ("type: TASK, config: {skill: scoer}", "unknown skill 'scoer'; did you mean 'score'?"),
        ("type: TASK, config: {skill: score}", "skill 'score' needs the input 'amount'"),
        ("type: TASK, config: {skill: score, input: {amout: 1}}", "did you mean 'amount'?"),
        ("type: TASK, subMode: HTTP, config: {url: example.test}", "a URL starts with http"),
        ("type: SUBPROCESS, config: {flow: chlid}", "unknown flow 'chlid'; did you mean 'child'?"),
        ("type: SUBPROCESS, config: {flow: child}", "flow 'child' needs the input 'order'"),
        (
            "type: SUBPROCESS, subMode: EACH, config: {flow: child, items: orders, input: {The order: 1}}",
            'an expression such as "{{ orders }}"',
        ),
        (CHAT % "model: fsat", "unknown model 'fsat'; did you mean 'fast'?"),
        (CHAT % "files: orders", "give URLs, or an expression"),
        (CHAT % "tools: [{mcp: shp}]", "did you mean 'shop'?"),
        (CHAT % "tools: [{skill: work, flow: child}]", "exactly one of"),
        (CHAT % "tools: [{skill: work, tool: x}]", "it needs `mcp`"),
        (CHAT % "tools: [{flow: child, idempotent: false}]", "nothing reads it here"),
        (CHAT % "tools: [{flow: child, effect: true}]", "nothing reads it here"),
        (CHAT % "tools: [{skill: work, effect: false, idempotent: false}]", "simply runs again"),
        ("type: TASK, config: {skill: work, effect: false, idempotent: false}", "simply runs again"),
        ("type: TASK, subMode: PASS, config: {effect: true}", "does not read this key"),
        (CHAT % "tools: [{skill: work}, {skill: work}]", "duplicate tool 'work'"),
        (CHAT % "outputSchema: {type: objet}", "not JSON Schema"),
        (CHOICE, "nothing reads the answer to this CHOICE"),
        (HUMAN % "operations: [RETRUN]", "did you mean 'RETURN'?"),
        (HUMAN % "operations: [SPECIAL_SEND]", "the operation SPECIAL_SEND needs this key"),
        (HUMAN % "delegateSkill: work", "list DELEGATE_H2T here"),
        (HUMAN % "operations: [DELEGATE_H2T], delegateSkill: score", "it needs amount, and a delegate gets"),
        (HUMAN % "operations: [SPECIAL_SEND], specialTargets: [start]", "'start' does not lie ahead of 'a'"),
        (HUMAN % "assignees: [kim, kim]", "duplicate assignee 'kim'"),
        (HUMAN % "default: {action: confrim}", "did you mean 'confirm'?"),
        (FORM % ("merge: LAST", ""), "nothing reads this in a form's field"),
        (FORM % ("required: true", "default: {}"), "this field is required, so the default answer needs it"),
        (FORM % ("", "default: {data: {sum: abc}}"), "expected a number"),
        (GROUP % "humanStrategy: AUTO_HANDLE", "give a default answer"),
        (GROUP % "sceneEvents: [found]", "`sceneEvents` needs a scene"),
        (GROUP % "scene: tool, sceneEvents: [call]", "flow_tool_call is the engine's own event"),
        (f"{PASS}, set: [{{variable: amout, value: 1}}]", "unknown variable 'amout'; did you mean 'amount'?"),
        (f"{PASS}, set: [{{value: 1}}]", "exactly one of `variable` and `output`"),
        (f"{PASS}, set: [{{output: strat.x, value: 1}}]", "did you mean 'start'?"),
        (f"{PASS}, set: [{{variable: amount, op: add}}]", "`add` needs a value"),
        (f"{PASS}, set: [{{variable: amount, op: clear, value: 1}}]", "`clear` takes no value"),
        (INPUT % "{{ amout * 2 }}", "unknown variable 'amout'; did you mean 'amount'?"),
        (INPUT % "{% if amout %}x{% endif %}", "did you mean 'amount'?"),
        (INPUT % "{{ outputs.strat }}", "unknown activity 'strat'; did you mean 'start'?"),
        (INPUT % "{{ outputs['strat'].x }}", "did you mean 'start'?"),
        (INPUT % "{{ start.x }}", "write outputs.start"),
        (INPUT % "{{ output.x }}", "'output' is in scope only in"),
        (INPUT % "{{ item }}", "'item' is in scope only in"),
        (INPUT % "{{ returned.coment }}", "did you mean 'comment'?"),
        (INPUT % "{{ orders | lenght }}", "did you mean 'length'?"),
        (INPUT % "{{ len(orders) }}", "write VALUE | length"),
        (INPUT % "{{ amount", "unexpected end of template"),
        (INPUT % "{{ cTime is matches('(') }}", "not a regular expression"),
        ("type: TASK, config: {skill: work, input: {x: {{ amount }}}}", "put quotes around text"),
        (f"{PASS}, name: !important x", "quote text that starts with !"),
    ],
)
def test_in_an_activity(activity, message):
    assert_only(around(activity), 5, message)


@pytest.mark.parametrize(
    ("activity", "route", "message"),
    [
        (PASS, "when: ", "this has no value"),
        (PASS, "when: amount = 1", "unexpected '='"),
        (PASS, "when: '{{ amount }} > 1'", "a condition is one expression"),
        (PASS, "when: amount > 1, otherwise: true", "not both"),
        (PASS, "when: error.message", "'error' is in scope only in"),
        (PASS, "otherwise: yes", "expected true or false, got 'yes'"),
        (CHOICE, """when: 'output.action == "aprove"'""", "did you mean 'approve'?"),
        (CHOICE, """when: 'output.action in ["approve", "rejected"]'""", "did you mean 'reject'?"),
        (CHOICE, "when: output.action == true", "put quotes around"),
        (CHOICE, "when: output.acton", "did you mean 'action'?"),
        (FORM % ("", ""), "when: output.data.sun > 1", "did you mean 'sum'?"),
    ],
)
def test_in_a_route(activity, route, message):
    assert_only(around(activity, route=route), 9, message)


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("id: main", "id: a/b", 1, "cannot contain '/'"),
        ("id: main", "name: x", 1, "id: this key is required"),
        ("id: main", "id: main\nguards: {maxSteps: many}", 2, "expected a whole number"),
        ("id: main", "id: main\nguards: {assignees: []}", 2, "name someone"),
        ("id: main", "id:\tmain", 1, "use spaces, not tabs"),
        ("id: main", "name: x\nid：main", 2, "full-width colon"),
        ("id: main", "name: x\nid:\xa0main", 2, "no-break space"),
        ("id: main", "id:\xa0main", 2, "no-break space"),
        ("id: main", "id: main\nname: Note: this", 2, "put quotes around text"),
        ("id: main", "id: main\nname: \x07", 2, "U+0007"),
        ("id: main", 'id: main\nname: "\\ud800"', 2, "half of a surrogate pair"),
        ("id: main", "%YAML 1.1\n---\nid: main", 1, "read as YAML 1.2"),
        ("id: main", "id: main\n---\nid: other", 2, "another document"),
        ("amount:", "userId:", 2, "'userId' has a meaning in expressions"),
        ("amount:", "unit price:", 2, "use `label` for other text"),
        ("amount:", "ｏrders:", 2, "could not tell this name from"),
        ("type: number", "type: integer, default: x", 2, "choose from any, array, boolean"),
        ("type: number", "type: number, default: abc", 2, "expected a number"),
        ("type: number", "type: password, default: hunter22", 2, "a password cannot have a default"),
        ("type: number", "type: number, items: string", 2, "only `type: array` has items"),
        ("type: number", "type: number, maxFiles: 1", 2, "only `type: file` has maxFiles"),
        ("type: START", PASS, 3, "one of these must have `type: START`"),
        ("END}", "END}\n  - {id: end, type: END}", 7, "duplicate id 'end', first on line 6"),
        ("END}", "END}\n  - {id: lost, type: END}", 7, "unreachable"),
        ("END}", "END, join: ALL}", 6, "never waits"),
        ("END}", "END, split: ALL}", 6, "no route leaves an END"),
        ("type: END", PASS, 6, "dead end"),
        ("to: end, ", "to: end, onError: true", 5, "dead end"),
        ("to: end", "to: ennd", 9, "unknown activity 'ennd'; did you mean 'end'?"),
        ("from: start", "from: strat", 8, "did you mean 'start'?"),
        ("to: a}", "to: a}\n  - {from: start, to: a}", 9, "duplicate route"),
        ("to: a}", "to: a}\n  - {from: a, to: a}", 9, "the cycle a → a needs `backward: true`"),
        ("to: a}", "to: a}\n  - {from: start, to: end, rework: false}", 9, "it needs `backward: true`"),
        ("to: a}", "to: a}\n  - {from: a, to: start}", 9, "only a route with `backward: true`"),
        ("to: a}", "to: a}\n  - {from: start, to: end, backward: true}", 9, "does not go back"),
        ("to: a}", "to: a}\n  - {from: end, to: a, backward: true}", 9, "no route leaves an END"),
    ],
)
def test_in_the_flow(old, new, line, message):
    assert_only(around(PASS).replace(old, new, 1), line, message)


def test_a_flow_that_can_only_go_round_needs_an_end():
    text = around(PASS, route="backward: true").replace("  - {id: end, type: END}\n", "")
    assert_only(text.replace("to: end", "to: start"), 3, "one of these must have `type: END`")


def test_no_route_crosses_the_edge_of_a_group():
    assert_only(
        around(GROUP % "scene: s", top="  - {from: start, to: out}"), 10, "across the edge of a group"
    )


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "[]", "some words"])
def test_a_file_that_is_no_flow(text):
    [problem] = problems_of(text)
    assert problem.line == 1


def test_every_problem_comes_at_once_in_the_order_of_the_lines():
    text = around("type: TASK, config: {skill: scoer}, timeot: 1", route="when: amout > 1", top="nmae: x")
    broken = CHILD._replace(text=CHILD.text.replace("END", "ENDE"))
    found = [(each.file, each.line, each.message.split()[-1]) for each in problems_of(text, broken)]
    assert found == [
        ("child.yaml", 4, "'END'?"),
        ("flow.yaml", 5, "'timeout'?"),
        ("flow.yaml", 5, "'score'?"),
        ("flow.yaml", 9, "'amount'?"),
        ("flow.yaml", 10, "'name'?"),
    ]


@pytest.mark.parametrize(
    "reader",
    [
        {"route": 'when: output.action == "approve"'},
        {"route": 'when: outputs.a.action != "reject"'},
        {"activity": f'{CHOICE}, set: [{{variable: orders, op: append, value: "{{{{ output }}}}"}}]'},
    ],
)
def test_a_choice_loads_once_anything_reads_its_answer(reader):
    assert load(around(**{"activity": CHOICE} | reader)).activities[1].config.actions == ("approve", "reject")
