from typing import NamedTuple

import pytest

from tests.cli.support import AtTerminal
from trioflow.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """The command in this process, with no terminal."""

    def call(*arguments):
        return Outcome(main([str(each) for each in arguments]), *capsys.readouterr())

    return call


@pytest.fixture
def terminal(tmp_path):
    opened = []

    def start(*arguments, **environment):
        opened.append(AtTerminal(arguments, tmp_path / f"output{len(opened)}.txt", environment))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
