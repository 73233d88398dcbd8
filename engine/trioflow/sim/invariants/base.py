"""The base class of every checker."""

from typing import ClassVar, NoReturn

from trioflow.sim.harness.trace import Observer
from trioflow.sim.harness.world import Violation


class Invariant(Observer):
    """One is made for each root instance. Its name is that of its module."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.name = cls.__module__.rpartition(".")[2]

    def broken(self, message: str) -> NoReturn:
        raise Violation(self.name, message)
