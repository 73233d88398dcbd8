"""Each filter that has Jinja's name takes Jinja's arguments and gives Jinja's result."""

import json

import pytest
from jinja2 import Environment

from trioflow.definition.expressions.compiling import ExpressionError, compile_template

SCOPE = {
    "rows": [
        {"city": "Oslo", "a": {"b": 2}, "tags": ["x", "y"], "team": "red"},
        {"city": "bern", "a": {"b": 1.5}, "tags": ["z"]},
        {"city": "oslo", "a": {"b": 4}, "tags": ["x"], "team": "blue"},
    ],
    "counts": {"b": 1, "A": 3, "c": 2},
    "numbers": [3, 1, 2],
    "text": "one two\n\nthree two",
}
EXPRESSIONS = [
    "rows | groupby('city') | map(attribute='grouper') | list",
    "(rows | groupby('city', case_sensitive=true) | first).list",
    "rows | groupby('a.b') | sort(attribute='grouper', reverse=true) | map(attribute='list.0.city') | list",
    "rows | groupby('team', default='none') | map(attribute='grouper') | list",
    "rows | groupby(attribute='tags.0') | selectattr('grouper', 'eq', 'x') | list",
    "[rows | sum(attribute='a.b'), rows | sum('a.b', 10), [[1, 2], [3, 4]] | sum(attribute=1)]",
    "rows | sum(attribute='tags', start=[])",
    "[rows | join(', ', attribute='a.b'), rows | join(d='-', attribute='tags.0')]",
    "[[] | max | default(0), [] | min | d(1), [] | first | d(2), [] | last | d(3), [] | max is defined]",
    "[rows | max(attribute='a.b'), rows | min(attribute='city'), ['a', 'B'] | max(case_sensitive=true)]",
    "[numbers | batch(2, 0) | list, numbers | batch(linecount=2, fill_with='') | list]",
    "['abc' | batch(2) | list, counts | batch(2) | list, [] | batch(2, 0) | list]",
    "[counts | first, counts | last, counts | list, counts | length, 'abc' | reverse]",
    "['ff' | int(base=16), '0b11' | int(0, 2), 'z' | int(default=7, base=16), '2.9' | int, 12 | int(0, 16)]",
    "['%(n)03d %(s)s' | format(n=5, s='x'), '%(b)d' % counts, '%s-%s' % ('a', 1), '%d%%' % 5]",
    "[text | indent('> '), text | indent(width=1, first=true, blank=true)]",
    "[text | replace('two', '2', 1), text | replace(old='two', new='', count=none)]",
    "[text | truncate(9), text | truncate(length=9, killwords=true, end='', leeway=0)]",
    "[2.5 | round, 2.11 | round(1, 'ceil'), 2.19 | round(precision=1, method='floor')]",
    "[counts | dictsort, counts | dictsort(by='value', reverse=true), counts | urlencode]",
    "rows | sort(attribute='city,a.b') | unique(attribute='city') | map(attribute='a.b') | list",
    "rows | map(attribute='a.c', default=0) | list",
    "[[0, 1, ''] | select | list, numbers | reject('odd') | list, rows | rejectattr('a.b', '>', 2) | list]",
    "['--a-' | trim(chars='-'), '' | default(default_value=1, boolean=true), 'x' | float(default=1.5)]",
    "[3 * 'ab', 2 * [0], 'a,b,c'.split(',', 1)]",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_an_expression(expression):
    expected = Environment().compile_expression(expression)(SCOPE)
    assert compile_template(f"{{{{ {expression} }}}}")(SCOPE) == json.loads(json.dumps(expected))


@pytest.mark.parametrize(
    "template",
    [
        "{% for g in rows | groupby('city') %}{{ g.grouper }}: {{ g.list | length }};{% endfor %}",
        "{% for city, members in rows | groupby('city') %}{{ city }}: {{ members | length }};{% endfor %}",
        "{% for n in numbers %}{{ loop.previtem | d('^') }}{{ n }}{{ loop.nextitem | d('$') }} {% endfor %}",
        "{% for n in numbers %}{{ loop.previtem is defined and 'y' or 'n' }}{% endfor %}",
    ],
)
def test_a_template(template):
    assert compile_template(template)(SCOPE) == Environment().from_string(template).render(SCOPE)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("[] | max", "empty"),
        ("([] | min) + 1", "empty"),
        ("rows | sum(attribute='a.c')", "unknown key 'c'"),
        ("rows | groupby('team')", "unknown key 'team'"),
        ("numbers.grouper", "cannot read 'grouper' from a list"),
        ("numbers | batch(0)", "at least 1"),
        ("numbers | batch(10 ** 12, 0)", "more work"),
        ("numbers | batch(100000, 'x' * 100000)", "more work"),
        ("('a\\n' * 100000) | indent('x' * 100000)", "limit"),
        ("('%(a)s' * 100000) | format(a='x' * 100000)", "limit"),
    ],
)
def test_what_has_no_value_or_no_bound_is_still_an_error(expression, message):
    with pytest.raises(ExpressionError, match=message):
        compile_template(f"{{{{ {expression} }}}}")(SCOPE)
