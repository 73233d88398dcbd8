"""`trioflow load` as a user runs it. Nothing here may import Locust, which would break trio."""

import json
import socket
import subprocess
import sys


def load_command(*arguments):
    return [sys.executable, "-m", "trioflow", "load", *map(str, arguments)]


def run_load(*arguments, **options):
    return subprocess.run(load_command(*arguments), capture_output=True, text=True, timeout=90, **options)


def figures(*arguments, status, duration="1s", **options):
    finished = run_load("--duration", duration, *arguments, "--json", **options)
    assert finished.returncode == status, finished.stdout + finished.stderr
    assert "Traceback" not in finished.stderr, finished.stderr
    return json.loads(finished.stdout)


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"
