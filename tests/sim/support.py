import json
from functools import cache
from pathlib import Path

import trioflow
from trioflow.cli import main
from trioflow.sim.scenario.plan import Request

FLOWS = Path(__file__).parent / "flows"
EXAMPLES = Path(trioflow.__file__).parent / "examples"
EXPENSE = EXAMPLES / "expense" / "expense.yaml"


@cache
def plan_of(name):
    return Request(FLOWS / f"{name}.yaml").plan()


def command(capsys, *arguments):
    status = main([str(each) for each in arguments])
    return status, *capsys.readouterr()


def report_of(capsys, *arguments):
    status, out, err = command(capsys, *arguments, "--json")
    assert status in (0, 1), err
    return json.loads(out)


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
