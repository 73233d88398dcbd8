"""Steps a second, beside Burr, LangGraph and a bare actor loop.

A step is an async function that adds one to a counter, and an instance has ten. START and END are run but
not counted. Durable means SQLite in WAL mode with `synchronous=FULL`, for all three engines. An open
trioflow engine raises the garbage collector's threshold, so the durable chain also gives Burr that threshold.
"""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.support.floor import floor_steps_per_second
from benchmarks.support.measure import Options, Row, medians
from benchmarks.support.peers import ask_peer
from benchmarks.support.workloads import chain_flow, data_folder, fan_out_flow, steps_per_second
from trioflow.runtime.process.collector import ALLOCATIONS_PER_COLLECTION

FLOOR = "a bare actor loop"
TUNED_BURR = "Burr with trioflow's gc threshold"


class Workload(NamedTuple):
    title: str
    instances: int
    waves: int
    targets: dict[str, float | None]
    durable: bool = True
    shape: str = "chain"


def compare(workload: Workload, options: Options) -> Iterator[Row]:
    instances, waves, durable = options.sized(workload.instances), workload.waves, workload.durable
    flow = chain_flow() if workload.shape == "chain" else fan_out_flow()

    def peer(module: str, waves: int, **more) -> float:
        with data_folder(durable) as folder:
            return ask_peer(module, workload.shape, instances=instances, waves=waves, folder=folder, **more)

    contestants = {
        "trioflow": lambda: steps_per_second(flow, instances, waves, durable=durable),
        FLOOR: lambda: floor_steps_per_second(instances, waves, durable),
        "Burr": lambda: peer("burr_flows", waves),
        TUNED_BURR: lambda: peer("burr_flows", waves, threshold=ALLOCATIONS_PER_COLLECTION),
        # A fifth of the waves already takes it several times as long as the others take for all.
        "LangGraph": lambda: peer("langgraph_flows", max(1, waves // 5)),
    }
    names = ["trioflow", *([] if options.alone else workload.targets)]
    figures = medians({name: contestants[name] for name in names}, options.rounds)
    for name, target in workload.targets.items():
        yield Row(workload.title, figures["trioflow"], "steps/s", name, figures.get(name), at_least=target)


def run(options: Options) -> Iterator[Row]:
    for workload in (
        Workload(
            "Durable chain, 200 instances",
            200,
            5,
            {"Burr": 2, TUNED_BURR: None, "LangGraph": 25, FLOOR: None},
        ),
        Workload(
            "Chain in memory, 200 instances", 200, 5, {"LangGraph": 8, "Burr": None, FLOOR: None}, False
        ),
        Workload("Durable fan-out of eight", 200, 5, {"LangGraph": 15}, shape="fan_out"),
        Workload("One instance alone, durable", 1, 100, {"Burr": 1}),
    ):
        yield from compare(workload, options)
