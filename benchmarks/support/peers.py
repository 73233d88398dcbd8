"""Other engines, installed into an environment of their own and run in processes of their own."""

import json
import subprocess
import sys
import venv
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.support.measure import ROOT, WrongResult

ENVIRONMENT = ROOT / ".venv-peers"
REQUIREMENTS = ROOT / "benchmarks" / "peers" / "requirements.txt"


@cache
def peer_python() -> Path:
    python = ENVIRONMENT / "bin" / "python"
    installed = ENVIRONMENT / REQUIREMENTS.name
    wanted = REQUIREMENTS.read_text()
    if not installed.exists() or installed.read_text() != wanted:
        print(f"Installing the peers into {ENVIRONMENT}", file=sys.stderr)
        venv.create(ENVIRONMENT, clear=True, symlinks=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", REQUIREMENTS], check=True)
        installed.write_text(wanted)
    return python


def ask_peer(module: str, workload: str, **arguments: object) -> Any:
    """Call `workload(**arguments)` of `benchmarks/peers/MODULE.py` in a fresh process, for its JSON reply."""
    request = json.dumps(arguments, default=str)
    command = [peer_python(), "-m", "benchmarks.peers", module, workload, request]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if finished.returncode:
        raise WrongResult(f"{module}.{workload} failed:\n{finished.stderr}")
    return json.loads(finished.stdout.splitlines()[-1])
