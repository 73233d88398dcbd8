"""Explores more than the tests have time for, and prints counts and findings. Ctrl+C ends it early.

Wide, the first few moves of many flows:    --states 200 --detours 2 --pauses 1 --seconds 600
Deep, every state of a flow of each size:   --full --moves-back 1 --detours 1 --retries 0 --faults 0
                                            (about half an hour, and 5 GB of memory)
Long, random stories to their ends:         --walks 12 --detours 2 --pauses 1 --seconds 600
"""

import argparse
import gc
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from math import inf
from random import Random

from tests.core.explored_flows import (
    explorer_of,
    full_flows,
    larger_flows,
    three_task_flow,
    three_task_graphs,
    written,
)
from trioflow.definition.problems import DefinitionError
from trioflow.errors import Refused
from trioflow.sim.verify import Budget, Finding, Violation
from trioflow.sim.verify.bank import Bank
from trioflow.sim.verify.moves import COSTS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--three", action="store_true", help="every graph of three tasks, not larger flows")
    parser.add_argument("--full", action="store_true", help="one flow of each size, with every feature")
    parser.add_argument("--seed", type=int, default=0, help="of the first flow")
    parser.add_argument("--flows", type=int, default=10**9)
    parser.add_argument("--seconds", type=float, default=inf, help="of processor time, in all")
    parser.add_argument("--states", type=int, default=1_000_000, help="for each flow")
    parser.add_argument("--walks", type=int, help="follow so many random stories of each flow instead")
    parser.add_argument("--findings", type=int, default=5, help="stop after so many flows with one")
    parser.add_argument("--most", type=int, default=7, choices=range(4, 8), help="activities in a flow")
    parser.add_argument("--fewest", type=int, default=4, choices=range(4, 8))
    parser.add_argument("--span", type=int, default=7, help="how many activities ahead a route can go")
    parser.add_argument(
        "--every-feature", action="store_true", help="a group, a child, a LISTEN, a backward route and a jump"
    )
    parser.add_argument("--verbose", action="store_true", help="print each flow's counts")
    for name in (*COSTS, "depth"):
        option = "--" + name.replace("_", "-")
        parser.add_argument(option, type=int, default=getattr(Budget(), name), help="in one story")
    given = parser.parse_args()
    bounds = {name: getattr(given, name) for name in Budget.__struct_fields__ if name != "seconds"}
    gc.set_threshold(100_000)  # Every state is kept, so a collection finds little.
    totals, began = Counter(), time.process_time()
    with suppress(KeyboardInterrupt):
        for seed, flows, description in _flows(given):
            left = began + given.seconds - time.process_time()
            if left <= 0 or totals["flows"] >= given.flows or totals["with findings"] >= given.findings:
                break
            budget = Budget(**bounds, seconds=left)
            try:
                explorer = explorer_of(flows, budget, observers=[Bank()], modelled=True)
            except DefinitionError as error:
                if "no path can satisfy this join" not in str(error):
                    raise
                totals["refused by loading"] += 1
                continue
            result = (
                explorer.walk(given.walks, Random(seed)) if given.walks else explorer.explore(max_findings=1)
            )
            totals.update(flows=1, complete=not result.cut_short, states=result.states, moves=result.moves)
            totals["with findings"] += bool(result.findings)
            if given.verbose:
                print(f"Flow {seed}: {description}\n{str(result).splitlines()[0]}\n", flush=True)
            if result.findings:
                print(f"Seed {seed}: {description}\n{_shortened(explorer, result.findings[0])}\n", flush=True)
    spent = time.process_time() - began
    print(", ".join(f"{number:,} {name}" for name, number in totals.items()), f"in {spent:.0f} s")
    return bool(totals["with findings"])


def _shortened(explorer, finding):
    """The finding without the moves that it does not need."""
    for length in (1, 2):
        for at in reversed(range(len(finding.moves) - length)):
            moves = finding.moves[:at] + finding.moves[at + length :]
            try:
                explorer.follow([move.words for move in moves])
            except Violation as violation:
                return _shortened(explorer, Finding(str(violation), moves))
            except (LookupError, Refused):
                continue
    return finding


def _flows(given):
    """Each with its seed and its description."""
    if given.three:
        for seed, (edges, joins) in list(enumerate(three_task_graphs()))[given.seed :]:
            yield seed, [three_task_flow(edges, joins)], f"{written(edges)}, with the joins {joins}"
    elif given.full:
        yield from ((size, *full_flows(size)) for size in range(given.fewest, given.most + 1))
    else:
        shape = {name: getattr(given, name) for name in ("most", "fewest", "span", "every_feature")}
        yield from ((seed, *larger_flows(seed, **shape)) for seed in count(given.seed))


if __name__ == "__main__":
    sys.exit(main())
