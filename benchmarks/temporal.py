"""The durable chain of `steps`, beside Temporal. It needs Temporal's command line, `temporal`, on the path.

That is the development server: one process on loopback, with SQLite in WAL mode and `synchronous=FULL`. It
shares the machine's cores with a Python worker, whose sandbox is off. A production cluster is not measured.

An activity is stored as it finishes, as a step is here. Local activities are faster, and promise less: their
results are stored together when the workflow task ends, so a crash can run finished ones again.
"""

import shutil
from collections.abc import Iterator

from benchmarks.support.measure import Options, Row, Skipped, medians
from benchmarks.support.peers import ask_peer
from benchmarks.support.workloads import chain_flow, data_folder, steps_per_second

WAVES = 5


def run(options: Options) -> Iterator[Row]:
    program, instances = shutil.which("temporal"), options.sized(200)
    if program is None and not options.alone:
        raise Skipped("Temporal's command line, `temporal`, is not installed.")

    def temporal(*, local: bool) -> float:
        with data_folder(True) as folder:
            return ask_peer(
                "temporal_flows",
                "chain",
                instances=instances,
                waves=1,
                folder=folder,
                program=program,
                local=local,
            )

    peers = {
        "Temporal": lambda: temporal(local=False),
        "Temporal, local activities": lambda: temporal(local=True),
    }
    own = {"trioflow": lambda: steps_per_second(chain_flow(), instances, WAVES)}
    figures = medians(own if options.alone else own | peers, options.rounds)
    for name in peers:
        yield Row("Durable chain, beside Temporal", figures["trioflow"], "steps/s", name, figures.get(name))
