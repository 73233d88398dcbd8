import copy
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trioflow.definition.expressions.compiling import (
    ExpressionError,
    compile_condition,
    compile_template,
    compile_url,
)
from trioflow.definition.expressions.vocabulary import FILTERS, METHODS, TESTS

SCOPE = {
    "n": 7,
    "text": " Héllo, wörld ",
    "digits": "0.2",
    "nothing": None,
    "yes": True,
    "tags": ["b", "a", "b"],
    "order": {"id": "A/1", "items": [{"sku": "x", "price": 3}, {"sku": "y", "price": 2, "gift": True}]},
    "sly": "{{ n }}",
    "名前": "値",
}
VALUES = {
    "n * 2 - 1": 13,
    "[n / 2, n // 2, n % 2, 2 ** 3, -n | abs]": [3.5, 3, 1, 8, 7],
    "n ~ nothing ~ yes ~ tags": '7true["b","a","b"]',
    "'big' if n > 5 else 'small'": "big",
    "'small' if n < 5": None,
    "{'a': n, 'b': (1, null)}": {"a": 7, "b": [1, None]},
    "order.items[-1].sku": "y",
    "order['id'][:1] + 名前": "A値",
    "tags + [1] * 2": ["b", "a", "b", 1, 1],
    "range(1, 3)": [1, 2],
    "sly": "{{ n }}",
    "[missing | default(1), nothing | d(2), order.a.b | default(3), '' | default(4, true)]": [1, 2, 3, 4],
    "[tags | length, text | count, tags | first, tags | last, tags | min, tags | max]": [3, 14, *"bbab"],
    "[tags | sort, tags | unique | list, tags | reverse, tags | batch(2)]": [
        ["a", "b", "b"], ["b", "a"], ["b", "a", "b"], [["b", "a"], ["b"]]
    ],
    "'ab' | list": ["a", "b"],
    "[tags | select('eq', 'a'), tags | reject('in', ['a']), tags | map('upper') | join('-')]": [
        ["a"], ["b", "b"], "B-A-B"
    ],
    "order.items | map(attribute='gift', default=false) | list": [False, True],
    "order.items | selectattr('gift', 'defined') | join(attribute='sku')": "y",
    "order.items | rejectattr('price', 'lt', 3) | sum(attribute='price')": 3,
    "order.items | sort(attribute='price') | map(attribute='sku')": ["y", "x"],
    "order.items | groupby('sku') | map('first')": ["x", "y"],
    "[{'b': 1, 'a': 2} | dictsort, {'a': 1} | items]": [[["a", 2], ["b", 1]], [["a", 1]]],
    "[text | trim | upper, text | lower | trim(' h'), 'a b' | title, 'a b' | capitalize]": [
        "HÉLLO, WÖRLD", "éllo, wörld", "A B", "A b"
    ],
    "[text | wordcount, 'a,b' | split(','), text | replace('l', '') | truncate(6, true, '…', 0)]": [
        2, ["a", "b"], " Héo,…"
    ],
    "['<a>' | escape, 'a b/' | urlencode, 'a\\nb' | indent(2), yes | string]": [
        "&lt;a&gt;", "a%20b/", "a\n  b", "true"
    ],
    "[digits | float, '12' | int, 'x' | int(0), 2.567 | round(1)]": [0.2, 12, 0, 2.6],
    "['%.2f %s' | format(n, yes), '%03d' % n]": ["7.00 true", "007"],
    "[名前 | tojson, [1] | tojson(2), '[1]' | fromjson]": ['"値"', "[\n  1\n]", [1]],
    "[order.id | regex_search('/(\\\\d)'), order.id | regex_search('z')]": ["1", None],
    "[text.strip().lower().replace('ö', 'o').split(), 'a\\nb'.upper().splitlines()]": [
        ["héllo,", "world"], ["A", "B"]
    ],
    "[order.get('x', 1), order.keys(), {'a': 1}.values(), {'a': 1}.items()]": [
        1, ["id", "items"], [1], [["a", 1]]
    ],
}  # fmt: skip
SPELT = [
    "n == '7'", "'7.0' != n", "digits == 0.2", "n in ['1', '7']", "'7' not in [n]", "n in {'7': 1}",
    "[n] | select('eq', '7')", "[n] is contains '7'", "{'id': [n]} == {'id': ['7']}",
]  # fmt: skip
TRUTHS = [
    "nothing is empty and [] is empty and '' is empty and 0 is not empty and not nothing",
    "n == 7.0 and n != '8' and n not in ['7a', '70'] and n in ['7', 7] and 5 < n <= 7 and 'a' < 'b'",
    "'a' in tags and 'id' in order and 'ö' in text and 'z' not in tags and tags is contains 'a'",
    "order.id is startswith 'A' and order.id is endswith(['1', '2'])",
    "order.id.startswith('A') and order.id.endswith('1')",
    "text is matches('(?i)HÉLLO') and text is not matches('^H')",
    "n is defined and order.nope is undefined and nothing is none and nothing is null",
    "n is number and n is integer and yes is not number and yes is boolean and digits is string",
    "tags is list and tags is sequence and order is mapping and yes is true and n is not false",
    "n is odd and n is not even and n is divisibleby 7",
    "n is eq 7 and n is equalto 7 and n is ne 1 and n is lt 8 and n is le 7 and n is gt 6 and n is ge 7",
    "n is in [7] and yes != '1' and [n, 1] != ['7', 2]",
    " {{ n > 1 }} ",
]


@pytest.mark.parametrize("expression", VALUES)
def test_one_expression_keeps_its_type(expression):
    scope = copy.deepcopy(SCOPE)
    assert json.dumps(compile_template(f"{{{{ {expression} }}}}")(scope)) == json.dumps(VALUES[expression])
    assert scope == SCOPE


@pytest.mark.parametrize("condition", TRUTHS)
def test_conditions(condition):
    assert compile_condition(condition)(SCOPE) is True
    assert compile_condition(f"not ({condition.strip(' {}')})")(SCOPE) is False


def test_every_filter_method_and_test_is_tried_above():
    tried = " ".join([*VALUES, *TRUTHS])
    assert set(FILTERS) <= set(re.findall(r"\| (\w+)", tried))
    assert set(METHODS) <= set(re.findall(r"\.(\w+)\(", tried))
    assert set(filter(str.isalpha, TESTS)) <= set(re.findall(r" is (?:not )?(\w+)", tried))


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ n }} {{ yes }} {{ nothing }}{{ tags }}", '7 true ["b","a","b"]'),
        (" {{ n }}", " 7"),
        ("{{ n }}\n", "7\n"),
        ("{{ sly }} and {{ sly | trim }}", "{{ n }} and {{ n }}"),
        ("{% for tag in tags if tag == 'b' %}{{ loop.index }}{{ tag }}{% endfor %}", "1b2b"),
        ("{% set m = n + 1 %}{% if m > 7 %}{{ m }}{% else %}no{% endif %}{# why #}", "8"),
        ("{% raw %}{{ n }}{% endraw %}", "{{ n }}"),
        ('{"a": {"b": 1}}', '{"a": {"b": 1}}'),
        ({"{{ n }}": ["{{ n }}", 1, {"t": "{{ yes }}"}]}, {"{{ n }}": [7, 1, {"t": True}]}),
    ],
)
def test_templates(template, expected):
    assert compile_template(template)(SCOPE) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("missing", "'missing' is not defined here"),
        ("not missing", "'missing' is not defined here"),
        ("missing == 1", "'missing' is not defined here"),
        ("[missing]", "'missing' is not defined here"),
        ("order.itmes | length", "did you mean 'items'?"),
        ("nothing.x", "cannot read 'x' from null"),
        ("tags[3]", "a list of 3 has no element 3"),
        ("digits > 0.8", "cannot order text against a number"),
        ("nothing < 1", "cannot order null against a number"),
        ("yes > 0", "cannot order a boolean against a number"),
        ("digits + 1", "cannot work out text + a number"),
        ("n in text", "cannot look for a number in text"),
        *[(spelt, "number that it spells") for spelt in SPELT],
        ("n / 0", "division by zero"),
        ("text | int", "does not hold a number"),
        ("'nan' | float", "not a number"),
        ("tags.append(1)", "unknown method 'append'"),
        ("order.pop('id')", "unknown method 'pop'"),
        ("text.__class__", "cannot read '__class__' from text"),
        ("text | attr('upper')", "unknown filter 'attr'"),
        ("tags | map('#iterate', -1)", "unknown filter '#iterate'"),
        ("lipsum()", "unknown function 'lipsum'"),
        ("self", "'self' is not available"),
        ("text is matches('(a)\\\\1')", "RE2"),
    ],
)
def test_what_would_be_a_guess_is_an_error(expression, message):
    with pytest.raises(ExpressionError, match=re.escape(message)):
        compile_template(f"{{{{ {expression} }}}}")(SCOPE)


@pytest.mark.parametrize(
    "statement", ["include 'x'", "import 'os' as x", "macro f() %}{% endmacro", "extends 'x'"]
)
def test_a_template_cannot_load_or_define_anything(statement):
    with pytest.raises(ExpressionError, match="the only statements are"):
        compile_template(f"{{% {statement} %}}")


@pytest.mark.parametrize("suffix", ["", " | default('')", " | urlencode", " | trim | urlencode"])
def test_values_in_a_url_are_percent_encoded_except_its_base(suffix):
    url = compile_url(f"{{{{ base }}}}/orders/{{{{ id{suffix} }}}}")
    assert (
        url({"base": "https://x.test/v1", "id": "a/b?c é"}) == "https://x.test/v1/orders/a%2Fb%3Fc%20%C3%A9"
    )
    with pytest.raises(ExpressionError, match="as a segment"):
        url({"base": "https://x.test", "id": ".."})


def test_urlencode_makes_a_query_of_an_object_in_a_url():
    url = compile_url("https://x.test/?{{ filters | urlencode }}")
    assert url({"filters": {"q": "a&b/é", "page": 2}}) == "https://x.test/?q=a%26b%2F%C3%A9&page=2"


PIECES = [f"{{{{ {path} }}}}" for path in (*SCOPE, "order.id", "order.items", "order.x", "n.x", "missing")]


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*PIECES, "a", " ", "\n", "}", "名"]), min_size=1, max_size=4))
def test_the_quick_path_for_names_agrees_with_jinja(pieces):
    def outcome(template):
        try:
            return compile_template(template)(SCOPE)
        except ExpressionError as error:
            return str(error).rpartition("`: ")[2]

    template = "".join(pieces)
    assert outcome(template) == outcome(re.sub(r"\{\{ (\S+) \}\}", r"{{ (\1) }}", template))
