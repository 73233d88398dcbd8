"""Random damage to the example flows. `python -m tests.definition.mutations COUNT` tries more seeds."""

import copy
import json
import random
import sys
from functools import cache
from pathlib import Path

import msgspec

import trioflow
from trioflow.cli.mermaid import mermaid
from trioflow.definition.graph import Program
from trioflow.definition.reading.documents import read_document
from trioflow.runtime.flows.catalogue import check_flows
from trioflow.runtime.opening import Project

FILES = sorted(Path(trioflow.__file__).with_name("examples").glob("*/*.yaml"))
SCRAPS = [
    *"{}[]:,-#&*!|>'\"%@`\\?\t\n\r \x00\ufeff\u2028😀",
    "{{", "}}", "{%", "%}", "&a ", "*a", "<<: ", "!!int ", "!!set ", "!!bool ", "!!float ", "---\n", "? ",
    "\\U99999999", "1e999", "0x", " | ", " is ", "(", ")", ".", " if ", " not ",
]  # fmt: skip
VALUES = [
    None,
    True,
    0,
    -1,
    2.5,
    10**30,
    "",
    " ",
    [],
    {},
    [[]],
    [None],
    {"": None},
    "{{",
    "{{ }}",
    "a.b",
    "END",
]


@cache
def _project(path):
    project = Project(path)
    known = {key: flow.definition for key, flow in project.flows.items()}
    return project, known, read_document("", path.read_text()).value


def _slots(value):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(member, dict | list):
            yield from _slots(member)


def _damaged_text(dice, text):
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(text))
        text = text[:at] + dice.choice(["", *SCRAPS]) + text[at + dice.choice([0, 0, 1, 5, 40]) :]
    return text


def _damaged_value(dice, value):
    value = copy.deepcopy(value)
    for _ in range(dice.randint(1, 3)):
        slots = list(_slots(value))
        (owner, key), (other, other_key) = dice.choice(slots), dice.choice(slots)
        borrowed = copy.deepcopy(other[other_key])
        match dice.randrange(5):
            case 0:
                del owner[key]
            case 1:
                owner[key] = copy.deepcopy(dice.choice(VALUES))
            case 2 if isinstance(owner, dict):
                owner[str(other_key)] = borrowed
            case 3 if isinstance(owner[key], str) and len(owner[key]) > 1:
                owner[key] = _damaged_text(dice, owner[key] + " " * 130).rstrip()
            case _:
                owner[key] = borrowed
    return json.dumps(value)


def try_seed(seed):
    """Whether the damaged flow loads. If so it also compiles, and comes back from storage unchanged."""
    dice = random.Random(seed)
    path = dice.choice(FILES)
    project, known, value = _project(path)
    text = _damaged_value(dice, value) if seed % 4 else _damaged_text(dice, path.read_text())
    try:
        [loaded] = check_flows(
            [trioflow.FlowText("f", text)], project.skills, project.settings, known
        ).values()
    except trioflow.DefinitionError as error:
        assert error.problems and str(error).encode()
        assert all(0 < (each.line or 1) <= len(text.splitlines()) + 1 for each in error.problems)
        return False
    flow = loaded.definition
    program = Program(flow.id, known | {flow.id: flow})
    assert Program.decode(program.encoded).root.flow == flow
    assert mermaid(program.root)
    stored = trioflow.FlowText("f", msgspec.json.encode(flow).decode())
    assert check_flows([stored], project.skills, project.settings, known)[flow.id].definition == flow
    return True


if __name__ == "__main__":
    print(sum(map(try_seed, range(int(sys.argv[1])))), "of the damaged flows load")
