"""Each limit at its edge and just past it, and input that would blow up, under a cap on memory and time."""

import json
import resource
import subprocess
import sys
from itertools import pairwise

import pytest

import trioflow
from tests.definition.support import PASS, around, load, problems_of
from trioflow.definition.problems import DEFAULT_LIMITS, DefinitionLimits
from trioflow.definition.reading.documents import MAX_PROBLEMS

MEMORY_CAP_BYTES = 768 * 1024 * 1024
PROCESSOR_CAP_SECONDS = 60


def chain(count, slip=""):
    ids = [f"step{number}" for number in range(count)]
    middle = [{"id": each, "type": "TASK", "subMode": "PASS"} for each in ids[1:-1]]
    activities = [{"id": ids[0], "type": "START"}, *middle, {"id": ids[-1], "type": "END"}]
    routes = [{"from": source, "to": target + slip} for source, target in pairwise(ids)]
    return json.dumps({"id": "main", "activities": activities, "routes": routes})


def of_size(size_bytes):
    text = chain(2).replace('"main"', '"main", "name": "名"')
    return text + " " * (size_bytes - len(text.encode()))


def with_value(value):
    return around(f"{PASS}, set: [{{variable: orders, value: {value}}}]")


def of_depth(depth):
    return with_value("[" * (depth - 4) + "]" * (depth - 4))


def with_condition(size_chars):
    return around(PASS, route=f"when: cTime != '{'x' * (size_chars - 11)}'")


def with_insertion(size_chars):
    return with_value(f"\"{'plain text ' * 500}{{{{'{'x' * (size_chars - 2)}'}}}}\"")


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (of_size, DEFAULT_LIMITS.size_bytes, "limit of 1,048,576 bytes"),
        (chain, DEFAULT_LIMITS.activities, "2,001 activities are more than the limit of 2,000"),
        (of_depth, DEFAULT_LIMITS.nesting, "limit of 32 levels"),
        (with_condition, DEFAULT_LIMITS.expression_chars, "limit of 4,000 characters"),
        (with_insertion, DEFAULT_LIMITS.expression_chars, "limit of 4,000 characters"),
    ],
)
def test_at_the_limit_it_loads_and_past_it_the_limit_is_named(make, limit, message):
    assert load(make(limit)).id == "main"
    [problem] = problems_of(make(limit + 1))
    assert message in problem.message


def test_the_limits_are_settings():
    limits = trioflow.Limits(definition=DefinitionLimits(activities=3))
    [problem] = problems_of(chain(4), settings=trioflow.Settings(limits=limits))
    assert "limit of 3" in problem.message


def test_a_flood_of_problems_is_cut_short_and_says_so():
    found = problems_of(chain(2000, slip="x"))
    assert len(found) == MAX_PROBLEMS + 1
    assert "there are more problems than these 1,000" in found[0].message


def capped(program, *arguments, text=None):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP_BYTES,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_CAP_SECONDS,) * 2)

    command = [sys.executable, *program, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, preexec_fn=cap)


def test_files_that_would_blow_up_are_refused(tmp_path):
    doubling = "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]" for n in range(20))
    merging = "\n".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}, *a{n}]}}" for n in range(20))
    files = {
        "aliases": (f"a0: &a0 {'x' * 100}\n{doubling}", "with its aliases written out"),
        "brackets": ("[" * 1_000_000, "nested deeper"),
        "itself": ("a: &a [*a]", "nested deeper"),
        "json": ("[" * 500 + "]" * 500, "nested deeper"),
        "merges": (f"a0: &a0 {{{'k' * 100}: 1}}\n{merging}", "with its aliases written out"),
        "number": (with_value("9" * 100_000).replace("main", "number"), "JSON cannot hold"),
        "parentheses": (around(PASS, route=f"when: {'(' * 1900}1{')' * 1900}"), "nested too deeply"),
        "sparse": ("", "larger than the limit"),
    }
    for name, (text, _) in files.items():
        (tmp_path / f"{name}.yaml").write_text(text)
    with (tmp_path / "sparse.yaml").open("wb") as sparse:
        sparse.truncate(4 * MEMORY_CAP_BYTES)
    *lines, summary = capped(["-m", "trioflow", "check"], tmp_path).stderr.splitlines()
    assert summary == f"Found {len(files)} problems."
    for line, (name, (_, message)) in zip(lines, files.items(), strict=True):
        assert f"/{name}.yaml" in line and message in line


EVALUATE_EACH_LINE = """
import sys
from trioflow.definition.expressions.compiling import ExpressionError, compile_template
for line in sys.stdin:
    try:
        print(compile_template(line.strip())({"big": "a" * 4_000_000, "many": [[1]] * 50_000}))
    except ExpressionError as error:
        print(error)
"""
TOO_LONG, TOO_MUCH, TOO_LARGE = "limit of 16,777,216 characters", "more work than", "number is too large"


def test_expressions_that_would_blow_up_fail_by_themselves():
    templates = {
        "{{ 'x' * 10 ** 12 }}": TOO_LONG,
        "{{ [big] * 1000 }}": TOO_LONG,
        "{{ big }}" * 500: TOO_LONG,
        "{{ big | replace('a', big) }}": TOO_LONG,
        "{{ many | join(big) }}": TOO_LONG,
        "{{ 'a' | indent(10 ** 10, true) }}": TOO_LONG,
        "{{ ('%999s' * 50000) % many }}": TOO_LONG,
        "{{ [[[[[[[[[[[[[[[[[[[[many]]]]]]]]]]]]]]]]]]]] | tojson(16) }}": TOO_LONG,
        "{{ '%999999999999d' % 1 }}": "at most three digits",
        "{{ big | trim(big) }}": "at most 100 characters",
        "{{ 1 | round(-10 ** 9) }}": "precision is at most",
        "{{ 9 ** (9 ** 99) }}": TOO_LARGE,
        "{% set a = 2 ** 999 %}" + "{% set a = a * a %}" * 40: TOO_LARGE,
        "{{ range(10 ** 15) }}": TOO_MUCH,
        "{% for a in many %}{% for b in many %}{% endfor %}{% endfor %}": TOO_MUCH,
        "{% for a in many %}{{ big }}{% endfor %}": TOO_MUCH,
        "{% set a = big %}" + "{% set a = [a, a] %}" * 40: TOO_MUCH,
        "{{ many | select('in', many) }}": TOO_MUCH,
        "{{ many | sort(attribute='0,' * 50000 ~ '0') }}": TOO_MUCH,
        "{{ big is matches('[ab]*a[ab]{900}c') }}": TOO_MUCH,
        "{{ big[:20000] is matches('([ab]*)' * 500 ~ '$') }}": TOO_MUCH,
        "{{ big[:900000] is matches('[ab]*a[ab]{900}c') }}": TOO_MUCH,
        "{{ (big ~ '!') is matches('^(a+)+$') }}": "False",
    }
    lines = capped(["-c", EVALUATE_EACH_LINE], text="\n".join(templates)).stdout.splitlines()
    for line, (template, message) in zip(lines, templates.items(), strict=True):
        assert message in line, template
