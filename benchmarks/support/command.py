"""`python -m benchmarks [NAME…]`: run them, print a table and draw a chart."""

import argparse
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import msgspec

from benchmarks.support.measure import OUTPUT, Options, Row, Skipped, WrongResult
from benchmarks.support.results import chart, line, table

# These take ten minutes or more, so they run only when named.
_ONLY_BY_NAME = ("soak",)


def benchmark_names() -> list[str]:
    modules = pkgutil.iter_modules([str(OUTPUT.parent)])
    return [module.name for module in modules if not module.ispkg and module.name != "__main__"]


def main(module_file: str | None = None) -> None:
    """A module passes its `__file__`, so that it can be run by itself."""
    arguments = _parse_arguments()
    usual = [name for name in benchmark_names() if name not in _ONLY_BY_NAME]
    names = [Path(module_file).stem] if module_file else arguments.names or usual
    options = Options(arguments.rounds, arguments.alone, arguments.scale)
    rows: list[Row] = []
    wrong = False
    for name in names:
        try:
            for row in import_module(f"benchmarks.{name}").run(options):
                print(f"{name}: {line(row)}", file=sys.stderr, flush=True)
                rows.append(row)
        except Skipped as reason:
            print(f"{name}: skipped. {reason}", file=sys.stderr)
        except WrongResult as error:
            print(f"{name}: WRONG RESULT. {error}", file=sys.stderr)
            wrong = True
    print(table(rows))
    if options.scale != 1:
        print(f"\nThese are at {options.scale:g} times the usual sizes, which the targets are for.")
    stem = OUTPUT / ("all" if names == usual else "-".join(names)[:100])
    OUTPUT.mkdir(exist_ok=True)
    stem.with_suffix(".json").write_bytes(msgspec.json.encode(rows))
    stem.with_suffix(".svg").write_text(chart(rows), encoding="utf-8")
    print(f"\nThe chart is {stem}.svg")
    sys.exit(1 if wrong or (arguments.strict and any(row.met is False for row in rows)) else 0)


def _parse_arguments() -> argparse.Namespace:
    known = benchmark_names()
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=Options().rounds, help="how many runs a median is of")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the sizes, as in 0.01 for a trial")
    parser.add_argument("--strict", action="store_true", help="exit with 1 if a target is missed")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in known]:
        parser.error(f"there is no benchmark named {', '.join(unknown)}; there are {', '.join(known)}")
    if arguments.rounds < 1 or arguments.scale <= 0:
        parser.error("--rounds and --scale must be above zero")
    return arguments
