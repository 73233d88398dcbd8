"""Each kind of finding, beside the mended flow that must not have it. The real engine replays each story."""

# ruff: noqa: E501 - a case reads best on one line

import pytest

from tests.sim.verify.support import assert_stories_replay, named, project_of
from trioflow.errors import InvalidInput
from trioflow.sim.verify.flows import verdict

N = "variables: {n: {type: number, required: true}, m: {type: number, required: true}, x: {internal: true}}\n"
TEXT = "variables: {t: {type: string, required: true}, u: {type: string, required: true}}\n"
LIST = "variables: {rows: {type: array, required: true}}\n"
COUNT = "variables: {k: {type: number, default: 0}}\n"
GAP, FAILS = "no_route_matched a", "expression_failed a"
UNCHECKED = "unchecked_value a"
AMOUNT = "f = form {fields: {v: {type: number, required: true}}}\n"
PAY = "p = pay {input: {amount: '{{ outputs.f.data.v }}'}}\n"
PAY_ONE = "p = pay {input: {amount: 1}}\n"
YES = "{when: output.action == 'yes'}"
ELSE = "{otherwise: true}"
BROKEN = "property_broken"
HEDGE = (
    PAY_ONE
    + "w = post; t = timer {duration: 1m}; j = pass {join: 1}; start > p > j > end; start > t > w > j\n"
)
UNPAID = "properties: [{atEnd: result != 'unpaid' or not effects.pay}]"
ADD = "set: [{variable: k, op: add, value: 1}]"
REDO = (
    COUNT + f"w = wait {{event: e, {ADD}}}; start > p > w > end {ELSE}; w < p {{when: output.redo and k < 2"
)
TIMED = "c = call {flow: child, timeout: 1h}; w = post; start > c > end\n"
PAID = "---" + PAY_ONE + "h = ask; start > p > h > end"
LOOP, SECOND = "unmarked_loop w", "effect_after_failure c"
RETURNED = "h = ask {operations: [RETURN]}; x = pass; z = stop; start > x > p > z; x > h > end\n"


def routes(*conditions, a="pass"):
    return f"a = {a}; start > a\n" + "".join(
        f'a > end{i} {{when: "{c}"}}\n' for i, c in enumerate(conditions)
    )


def value(expression, before="start"):
    return f'a = end {{output: "{{{{ {expression} }}}}"}}; {before} > a\n'


def alone(activity, before="start"):
    return f"a = {activity}; {before} > a > end"


CASES = [
    # Boundaries
    (N + routes("n < 500", "n > 500"), GAP),
    (N + routes("n < 500", "n >= 500"), ""),
    (N + routes("n <= 100", "n >= 101"), GAP),
    (routes("output.stars <= 2", "output.stars >= 3", a="rate"), ""),
    (N + routes("n * m > 1000", "n * m < 1000"), GAP),
    (N + routes("n * 1.25 + 10 > 60", "n * 1.25 + 10 <= 60"), ""),
    (N + routes("n > m", "n < m"), GAP),
    (N + routes("n > 5 and m > 5", "n <= 5 and m <= 5", "n > 5 and m <= 5"), GAP),
    (N + "start > s; s = pass {set: [{variable: x, value: '{{ n - m }}'}]}\n" + routes("x > 7", "x < 7").replace("start", "s"), GAP),
    (TEXT + routes("t == u"), GAP),
    (TEXT + routes("t != u"), GAP),
    (TEXT + routes("t is matches('(?i)^urgent|asap')", "'x' in u", "true"), ""),
    (LIST + routes("rows | length > 3", "rows | length < 3"), GAP),
    (routes("output | length > 0", "true", a="each {flow: child, items: '{{ rows }}'}") + LIST + "---h = choice; start > h > end " + YES + "; h > end2 " + ELSE, ""),
    (COUNT + "; ".join(f"{n} = work {{set: [{{variable: k, op: add, value: '{{{{ output }}}}'}}]}}; start > {n} > a" for n in "pqr") + "; a = pass; a > end {when: k > 0}", GAP),
    (LIST + routes("rows | sum(attribute='v') > 90", "rows | sum(attribute='v') < 90"), GAP),
    (routes("output.grade == 'a'", "output.grade == 'b'", a="rate"), ""),
    (routes("output.grade == 'a'", a="rate"), GAP),
    (routes("output.intent == 'p'", a="intent {intents: {p: P, q: Q}}"), GAP),
    (routes("output.status == 200", a="http {url: 'https://a.example/'}"), GAP),
    (N + "start > c > end; c = call {flow: child, input: {n: '{{ n * 2 }}', m: 1}}---" + N + routes("n < 9", "n > 9"), GAP),
    (N + routes("output > 9", "output < 9", a="call {flow: child, input: {n: '{{ n }}', m: 1}}") + "---" + N + value("n + 4"), GAP),
    # Filters that give one result for several values
    (N + routes("n | abs < 10", "n >= 10"), GAP),
    (N + routes("(n - m) | abs < 10", "n - m >= 10"), GAP),
    (N + routes("n | abs < 10", "n | abs >= 10"), ""),
    (N + routes("n | round > 10", "n <= 10"), GAP),
    (N + routes("n | round(2) < 10", "n >= 10"), GAP),
    (N + routes("n | round > 10", "n | round <= 10"), ""),
    (N + routes("n | int > 10", "n <= 10"), GAP),
    (TEXT + routes("t | lower != 'yes'", "t == 'yes'"), GAP),
    (TEXT + routes("t.upper() != 'EUR'", "t == 'EUR'"), GAP),
    (TEXT + routes("t | trim != 'yes'", "t == 'yes'"), GAP),
    (TEXT + routes("t | lower != 'yes'", "t | lower == 'yes'"), ""),
    (TEXT + routes("t | trim == t"), GAP),
    (TEXT + routes("t | trim == t", "t | trim != t"), ""),
    (TEXT + routes("t | trim | length == t | length"), GAP),
    (TEXT + routes("t | lower == t"), GAP),
    (TEXT + routes("t | upper == t", "t | upper != t"), ""),
    (TEXT + routes("t | replace('-', '') == t"), GAP),
    (TEXT + routes("t | trim != u", "t == u"), GAP),
    (TEXT + routes("t != u | trim", "t == u"), GAP),
    ("variables: {t: {type: string, default: x}}\n" + routes("not t", "t | trim"), GAP),
    (N + routes("n | int == n"), GAP),
    (N + routes("n | round(2) == n"), GAP),
    (N + routes("n | abs == n"), GAP),
    # Text that is built around a value
    (TEXT + routes("'to ' ~ t != 'to Bob'"), GAP),
    (N + routes("'A' ~ n != 'A77'"), GAP),
    (TEXT + "a = end {output: 'Hi {{ t }}'}; start > a; properties: [{sometimes: result == 'Hi Bob'}]", ""),
    # Lists of several elements
    (LIST + routes("rows is empty", "rows | max < 100", "rows | min >= 100"), GAP),
    (LIST + routes("rows is empty", "rows | max < 100", "rows | max >= 100"), ""),
    (LIST + routes("rows is empty", "rows | map(attribute='v') | max < 9", "rows | map(attribute='v') | min >= 9"), GAP),
    (LIST + routes("rows | unique | list | length == rows | length"), GAP),
    (LIST + routes("rows | selectattr('ok') | list is empty", "rows | rejectattr('ok') | list is empty"), GAP),
    # Values of no declared type fit where they go
    ("variables: {d: {type: file}}\na = work {set: [{variable: d, value: '{{ output }}'}]}; start > a > end", ""),
    ("variables: {d: {type: array, items: number}}\na = work {set: [{variable: d, value: '{{ output }}'}]}; start > a > end", ""),
    # Expressions
    (N + value("[1, 2, 3][n | int]"), FAILS),
    (N + value("[1, 2, 3][n | int] if 0 <= n < 3 else 0"), ""),
    ("variables: {t: {type: string, required: true}, k: {type: number}}\na = pass {set: [{variable: k, value: '{{ t }}'}]}; start > a > end", FAILS),
    (N + value("n / (m - 3)"), FAILS),
    (N + value("n / m if m else 0"), ""),
    (LIST + value("rows[0]"), FAILS),
    (LIST + value("rows | first | default(0)"), ""),
    (LIST + value("10 / rows | length"), FAILS),
    ("variables: {n: {type: number}}\n" + value("n + 1"), FAILS),
    ("r = rate\n" + value("outputs.r.note", "start > r"), FAILS),
    ("r = rate\n" + value("outputs.r.note | default('')", "start > r"), ""),
    ("r = rate\n" + value("outputs.r.owner + '!'", "start > r"), FAILS),
    ("r = rate\n" + value("outputs.r.star", "start > r"), FAILS),
    (TEXT + value("{'a': 1, 'b': 2}[t]"), FAILS),
    (N + "start > b {when: n > 1}; start > a {otherwise: true}\n" + value("outputs.b", "b"), FAILS),
    (N + "a = pay {input: {amount: '{{ n / m }}'}}; start > a > end; a ! end2", FAILS),
    ("variables: {n: {type: number}}; a = pay {input: {amount: '{{ n }}'}}; start > a > end", FAILS),
    (N + "a = pass {set: [{variable: x, op: add, value: 1}]}; start > a > end", FAILS),
    (LIST + "a = each {flow: child, items: '{{ rows }}', input: {k: '{{ 1 / item.v }}'}}; start > a > end---" + COUNT + "start > end", FAILS),
    (N + "a = wait {event: e, filter: payload.v > x}; start > a > end", FAILS),
    (N + "guards: {onTrip: FAIL}\n" + routes("n < 500", "n > 500"), GAP),
    # Values that their type allows, and their use does not
    (N + alone("order {input: {count: '{{ n }}'}}"), UNCHECKED),
    (N + alone("order {input: {count: '{{ n * 100 }}'}}"), UNCHECKED),
    (N + alone("order {input: {sizes: ['{{ n }}']}}"), UNCHECKED),
    (N + alone("order {input: {count: '{{ n | int }}'}}"), ""),
    (N + alone("order {input: {count: '{{ n }}'}}") + "; a ! end2", ""),
    ("variables: {v: {type: array, items: number, required: true}}\n" + alone("order {input: {sizes: '{{ v }}'}}"), UNCHECKED),
    (AMOUNT + alone("order {input: {count: '{{ outputs.f.data.v }}'}}", "start > f"), UNCHECKED),
    ("r = rate\n" + alone("order {input: {count: '{{ outputs.r.stars }}'}}", "start > r"), ""),
    ("r = rate\n" + alone("order {input: {count: '{{ outputs.r.stars / 2 }}'}}", "start > r"), UNCHECKED),
    ("r = rate\n" + alone("stock {input: {count: '{{ outputs.r.stars }}'}}", "start > r"), UNCHECKED),
    (TEXT + alone("order {input: {day: '{{ t }}'}}"), UNCHECKED),
    (TEXT + alone("order {input: {grade: '{{ t }}'}}"), UNCHECKED),
    (N + value("range(n) | list"), UNCHECKED),
    (N + alone("timer {duration: '{{ n }}'}"), UNCHECKED),
    (N + alone("timer {duration: '{{ n }}d'}"), UNCHECKED),
    (N + alone("timer {duration: '{{ 100 - n }}'}"), UNCHECKED),
    (N + alone("timer {duration: '{{ n | abs }}'}"), ""),
    (N + alone("ask {timeout: '{{ n }}'}") + "; a ! end2 {when: error.type == 'Timeout'}", UNCHECKED),
    (TEXT + alone("timer {duration: '{{ t }}'}"), UNCHECKED),
    (TEXT + alone("timer {until: '{{ t }}'}"), UNCHECKED),
    (TEXT + alone("timer {until: '{{ t }}'}") + "; a ! end2", ""),
    (COUNT + value("k + 1"), UNCHECKED),
    (COUNT + routes("k > 1", "k <= 1"), UNCHECKED),
    (COUNT.replace("0}", "0, required: true}") + value("k + 1"), ""),
    (COUNT.replace("0}", "0, internal: true}") + value("k + 1"), ""),
    (COUNT + value("(k or 0) + 1"), ""),
    ("f = form {fields: {v: {type: number, default: 1}}}\n" + value("outputs.f.data.v + 1", "start > f"), UNCHECKED),
    # Joins and conflicts
    (N + "j = pass {join: ALL}; start > a {when: n > 1}; start > b; a > j; b > j > end", "join_unreachable j"),
    (f"a = choice; start > a; start > b > j > end; a > j {YES}; a > end2 {ELSE}", "join_unreachable j"),
    (f"a = choice; no = fail; start > a; start > b > j > end; a > j {YES}; a > no {ELSE}", ""),
    (N + "a = work {set: [{variable: x, value: '{{ output }}'}]}; b = work {set: [{variable: x, value: '{{ output }}'}]}; start > a > end; start > b > end", "write_conflict a, write_conflict b"),
    # Effects
    (AMOUNT + PAY + "r = ask {operations: [RETURN]}; start > f > p > r > end", "repeated_effect p"),
    (AMOUNT + PAY.replace("= pay", "= show") + "r = ask {operations: [RETURN]}; start > f > p > r > end", ""),
    (PAY_ONE + "r = ask {operations: [RETURN]}; start > p > r > end; properties: [{atMostOnce: p}]", ""),
    ("p = post; r = ask {operations: [RETURN]}; start > p > r > end", "repeated_effect p"),
    (PAY_ONE + f"r = choice; start > p > r > end {YES}; r < p {ELSE}", "repeated_effect p"),
    (PAY_ONE + f"r = choice; start > p > r > end {YES}; r < p {{otherwise: true, rework: false}}", ""),
    (PAY_ONE + f"r = choice; start > p > r > end {YES}; r < p {{otherwise: true, rework: false}}; properties: [{{atMostOnce: p}}]", "property_broken p"),
    ("a = chat {tools: [{skill: pay, confirm: true}]}; start > a > end; properties: [{atMostOnce: a}]", "property_broken a"),
    (AMOUNT + PAY + "r = ask {operations: [RETURN]}; start > f > p {when: output.data.v > 0}; f > end {otherwise: true}; p > r > end", "repeated_effect p"),
    ("p = post; start > p > end; p !< p {when: error.type == 'Timeout'}", ""),
    ("a = chat {tools: [{skill: pay, confirm: arguments.amount > 100}]}; start > a > end; properties: [{sometimes: effects.pay and not operations}, {atEnd: \"operations or effects.pay | selectattr('amount', 'gt', 100) | list is empty\"}]", ""),
    ("a = chat {tools: [{skill: pay, confirm: arguments.amount > 100}]}; start > a > end; properties: [{atEnd: \"operations or effects.pay | selectattr('amount', 'gt', 50) | list is empty\"}]", "property_broken"),
    (N + "a = chat {tools: [{skill: pay, input: {amount: '{{ 1 / n }}'}}]}; start > a > end", FAILS),
    (N + "c = chat {tools: [{flow: child, input: {m: 1}}]}; start > c > end---" + N + routes("n < 9", "n > 9"), GAP),
    # Properties
    (PAY_ONE + f"r = choice {{timeout: 1d}}; start > r > p {YES}; r > end {ELSE}; r ! p > end; properties: [{{before: p, holds: outputs.r.action == 'yes'}}]", "property_broken p"),
    (PAY_ONE + "l = listen {event: e}; w = ask; start > l > p > end; start > w > end2; properties: [{atEnd: effects.pay | length <= 1}]", "property_broken"),
    (PAY_ONE + "r = ask {operations: [SPECIAL_SEND], specialTargets: [end]}; start > r > p > end; properties: [{atEnd: effects.pay}]", "property_broken"),
    ("r = ask {operations: [WITHDRAW]}; start > r > end; properties: [{atEnd: status == 'completed'}]", "property_broken"),
    ("r = ask {operations: [DELEGATE_H2A], delegateAgent: {}}; start > r > end; properties: [{atEnd: \"'agent' not in outputs.r.by\"}]", "property_broken"),
    (N + value("n") + "properties: [{atEnd: result == inputs.n}, {sometimes: result > 70}]", ""),
    (N + value("n") + "properties: [{sometimes: status == 'failed'}]", "property_never_applied"),
    (N + routes("n > 1") + "properties: [{mayEscalate: a, reason: no_route_matched}]", ""),
    (N + routes("n > 1", "true") + "properties: [{mayEscalate: a, reason: no_route_matched}]", "property_never_applied a"),
    ("variables: {s: {type: password, required: true}}; a = end {output: '{{ s }}'}; start > b > a; properties: [{atEnd: result == 'x'}]", "property_broken"),
    ("r = ask {operations: [TERMINATE]}; start > r > end; properties: [{atEnd: \"'TERMINATE' not in operations\"}]", "property_broken"),
    ("c = call {flow: child, input: {n: 1, m: 1}}; start > c > end---" + N + value("n") + "properties: [{sometimes: result > 5}]", ""),
    ("c = call {flow: child}; start > c > end---" + value("1") + "properties: [{sometimes: result > 5}]", "property_never_applied"),
    # Calls that may or may not have taken effect
    (HEDGE + "properties: [{atEnd: (effects.pay | length) + (effects.post | length) <= 1}]", BROKEN),
    (HEDGE + "properties: [{atEnd: effects.pay | length <= 1 and effects.post | length <= 1}]", ""),
    (HEDGE + "properties: [{atEnd: effects.pay}]", BROKEN),
    (HEDGE + "properties: [{sometimes: effects.pay and effects.post}]", ""),
    (HEDGE + "properties: [{before: w, holds: not effects.pay}]", "property_broken w"),
    (PAY_ONE + "h = ask; s = stop {output: unpaid}; start > p > z; z = stop; start > h > s;" + UNPAID, BROKEN),
    (PAY_ONE + "s = stop {output: unpaid}; start > p > end; start > x > y > s; x = pass; y = pass;" + UNPAID, "unreached_activity end"),
    (PAY_ONE + "h = ask {operations: [TERMINATE]}; z = stop; start > p > z; start > h > end; properties: [{atEnd: status != 'terminated' or not effects.pay}]", BROKEN),
    (PAY_ONE + "h = ask {operations: [SPECIAL_SEND], specialTargets: [z]}; j = pass; z = end; start > p > j; start > h > j > z; properties: [{atEnd: outputs.p is defined or not effects.pay}]", BROKEN),
    (PAY_ONE + "no = end {output: unpaid}; start > p > end; p ! no;" + UNPAID, BROKEN),
    (PAY_ONE + "no = end {output: unpaid}; start > p > end; p ! end2 {when: error.type == 'Timeout'}; p ! no {otherwise: true};" + UNPAID, ""),
    ("c = call {flow: child, timeout: 1h}; no = end {output: unpaid}; start > c > end; c ! no;" + UNPAID + "---" + PAY_ONE + "start > p > end", BROKEN),
    ("a = chat {tools: [{skill: pay}]}; t = timer {duration: 1m}; s = stop; start > a > end; start > t > s; properties: [{sometimes: effects.pay and outputs.a is undefined}, {atEnd: effects.pay | length <= 3}]", ""),
    ("p = post; h = ask; s = stop {output: unpaid}; z = stop; start > p > z; start > h > s;" + UNPAID.replace("pay", "post"), BROKEN),
    (PAY_ONE + RETURNED + "properties: [{atMostOnce: p}, {atEnd: effects.pay | length <= 1}]", ""),
    ("p = work; " + RETURNED + "properties: [{atMostOnce: p}]", "property_broken p"),
    ("p = work {retry: {attempts: 2}}; start > p > end; p ! end2; properties: [{atMostOnce: p}]", "property_broken p"),
    ("p = pay {input: {amount: 1}, retry: {attempts: 2}}; start > p > end; p ! end2; properties: [{atMostOnce: p}]", ""),
    # A second effect that nobody is asked about
    (PAY_ONE + REDO + "}", LOOP),
    (PAY_ONE + REDO + ", rework: true}", ""),
    (PAY_ONE + REDO + ", rework: false}", ""),
    ("p = post; " + REDO + "}", LOOP),
    ("p = show {input: {amount: 1}}; " + REDO + "}", ""),
    ("p = pay {input: {amount: '{{ k }}'}}; " + REDO + "}", ""),
    ("p = chat {tools: [{skill: pay}]}; " + REDO + "}", LOOP),
    ("p = call {flow: child}; " + REDO + "}---" + PAY_ONE + "start > p > end", LOOP),
    ("p = each {flow: child, items: [1, 2]}; " + REDO + ", rework: false}---" + PAY_ONE + "start > p > end", ""),
    (PAY_ONE + REDO + ", rework: false}; w < p {when: output.next and k < 2}", LOOP),
    (PAY_ONE + REDO + "}; w < p {when: output.next and k < 2, rework: false}", LOOP),
    (PAY_ONE + REDO + ", rework: false}; w < p {when: output.redo and k < 2}", ""),
    (PAY_ONE + REDO.replace("w < p", "w < x").replace("p > w", "p > x > w") + "}", ""),
    (COUNT + PAY_ONE + "h = ask; t = timer {duration: 1h}; w = pass {join: 1, " + ADD + "}; start > p > h > w; p > t > w; w < p {when: outputs.h is undefined and k < 2}; w > end " + ELSE, LOOP),
    # Each round of the marked outer loop makes the calls of the unmarked inner one again.
    (COUNT + "z = pass {maxBackward: 1, set: [{variable: k, value: 0}]}; p = pay {input: {amount: '{{ k }}'}}; w = pass {" + ADD + "}; r = choice; start > z > p > w; w < p {when: k < 2}; w > r " + ELSE + "; r > end " + YES + "; r < z {otherwise: true, rework: false}", ""),
    (TIMED + "c ! w > end2" + PAID, SECOND),
    (TIMED + "c ! x > w > end2" + PAID, SECOND),
    (TIMED + "c ! w {rework: false}; w > end2" + PAID, ""),
    (TIMED.replace("= post", "= work") + "c ! w > end2" + PAID, ""),
    (TIMED + "c ! w > end2; c > w" + PAID, ""),
    (TIMED + "c ! end2; start > x > w > end3" + PAID, ""),
    (TIMED + "c ! w > end2---h = ask; start > h > end", ""),
    ("c = each {flow: child, items: [1, 2]}; w = post; start > c > end; c ! w > end2---" + PAY_ONE + "no = fail; start > p > end {when: output.ok}; p > no " + ELSE, SECOND),
    ("c = chat {tools: [{skill: pay}]}; w = post; start > c > end; c ! w > end2", SECOND),
    ("c = chat {tools: [{skill: show}]}; w = post; start > c > end; c ! w > end2", ""),
    # Warnings
    ("a = ask {timeout: 1d}; start > a > end", "unhandled_deadline a"),
    ("a = wait {event: e, timeout: 1d}; start > a > end; a ! end2", ""),
    ("a = work {timeout: 1s, retry: {attempts: 3}}; start > a > end; a ! end2 {when: error.type == 'Timeout'}", ""),
    ("start > a > end; a ! end2 {when: error.type == 'Declined'}; a ! end3 {when: \"'404' in error.message\"}", ""),
    ("start > w > a > end {when: output.score > 8}; a < w {otherwise: true}", "unbounded_loop a"),
    (COUNT + "w = work {set: [{variable: k, op: add, value: 1}]}; start > w > a > end {when: output.ok or k > 2}; a < w {otherwise: true}", ""),
    (f"a = choice; start > w > a > end {YES}; a < w {ELSE}", ""),
    ("a = loop {flow: child, until: last.done, maxIterations: 5}; start > a > end---" + value("outputs.w", "start > w"), "unbounded_loop a"),
    (f"a = call {{flow: child}}; start > a > end---c = choice; no = fail; start > c > end {YES}; c > no {ELSE}", "unhandled_child_failure a"),
    (N + routes("n > 10", "n > 100", "true"), "unreached_activity end1"),
    (N + routes("n > 10", "true") + "a > b {when: n > 20}; b > end0", "unreached_activity b"),
    (N + routes("n > 10", "true") + "start > b > end2; a > end2 {when: n > 20}", "unreached_route a"),
    ("t = timer {duration: 1h}; a = ask {timeout: 2h}; s = stop; start > t > s; start > a > end; a ! late > end", "unreached_activity late"),
]  # fmt: skip


@pytest.mark.parametrize(("text", "expected"), CASES, ids=range(len(CASES)))
def test_findings(text, expected):
    project = project_of(text)
    report = verdict.verify(project)
    found = named(report["findings"])
    if report["verdict"] == "fail":
        found = {each for each in found if not each.startswith("unreached")}
    assert found == set(filter(None, expected.split(", "))), report["findings"]
    assert report["cutShort"] is None
    assert_stories_replay(project, report)


@pytest.mark.parametrize(
    ("payer", "label"), [(PAY_ONE, "p"), ("p = chat {tools: [{skill: pay}]}\n", "p"), ("p = call {flow: child}\n", "child.p")]
)  # fmt: skip
def test_the_story_and_the_message_name_the_call_that_was_cut_short(payer, label):
    text = (
        HEDGE.replace(PAY_ONE, payer)
        + "properties: [{atEnd: outputs.w is undefined or outputs.p is defined or not effects.pay}]"
    )
    project = project_of(f"{text}---{PAY_ONE}start > p > end")
    [finding] = verdict.verify(project)["findings"]
    assert finding["trace"][-1]["text"].endswith(f", while {label} is under way")
    assert finding["message"].endswith("a call by 'p' that had no answer, but may have taken effect.")
    assert [each["message"] for each in verdict.replay(project, finding["trace"])["findings"]] == [
        finding["message"]
    ]


@pytest.mark.parametrize("text", [PAY_ONE + REDO + "}", TIMED + "c ! w > end2" + PAID], ids=[LOOP, SECOND])
def test_a_second_effect_is_a_warning_at_the_route_to_mend(text):
    project = project_of(text)
    report = verdict.verify(project)
    [finding] = report["findings"]
    assert (report["verdict"], finding["severity"]) == ("pass", "warning")
    assert "`rework: false`" in finding["message"]
    route = "".join(project.flows["main"].source.splitlines()[finding["line"] - 1 :][:4])
    assert '"backward": true' in route or '"onError": true' in route


def test_thirty_calls_that_are_cut_short_together_are_not_combined_in_every_way():
    each = f"c = each {{flow: child, items: {list(range(30))}, concurrency: 30}}; start > c > end\n"
    text = each + "h = ask; s = stop; start > h > s; properties: [{atEnd: effects.post | length != 29}]"
    report = verdict.verify(project_of(text + "---p = post; start > p > end"), None, verdict.Bounds(states=2))
    [finding] = report["findings"]
    assert "This counts 29 calls by 'p'" in finding["message"]


def test_a_property_that_is_only_a_text_is_refused():
    with pytest.raises(InvalidInput, match="reads no value"):
        project_of(N + "start > end; properties: [{atEnd: \"'variables.n < 5'\"}]")
