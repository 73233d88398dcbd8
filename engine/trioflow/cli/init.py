"""`trioflow init`: a small project that runs, with a scenario and tests."""

import shlex
from pathlib import Path

from trioflow.errors import InvalidInput

_STARTER = Path(__file__).with_name("starter")
_NEXT_STEPS = (
    "trioflow run refund.yaml --var amount=150",
    "trioflow verify refund.yaml",
    "trioflow chaos refund.yaml --scenario scenarios/day.yaml",
    "trioflow simulate refund.yaml --scenario scenarios/day.yaml --sweep pools.role:support=2,3,4",
    "pip install pytest-trio && pytest",
    "trioflow serve .",
)


def init(folder: Path, /) -> int:
    """Write a small working project: a flow, its skills, a scenario and tests. No file is overwritten.

    Parameters
    ----------
    folder
        It is made if it does not exist.
    """
    sources = sorted(path for path in _STARTER.rglob("*") if path.is_file())
    targets = [folder / str(path.relative_to(_STARTER)).removesuffix(".template") for path in sources]
    try:
        if taken := [str(target) for target in targets if target.exists()]:
            raise InvalidInput(f"Nothing was written, because these exist already: {', '.join(taken)}")
        for target in targets:
            target.parent.mkdir(parents=True, exist_ok=True)
        for source, target in zip(sources, targets, strict=True):
            target.write_bytes(source.read_bytes())
            print(f"Wrote {target}")
    except OSError as error:
        raise InvalidInput(f"{error.filename or folder} cannot be written: {error.strerror}") from None
    print("\nTry:", f"cd {shlex.quote(str(folder))}", *_NEXT_STEPS, sep="\n  ")
    return 0
