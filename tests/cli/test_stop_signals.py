"""`timeout` signals a command and then its whole process group, so the command can get one signal twice."""

import signal
import time

import pytest

from tests.server.process import ServerProcess


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", [("demo", "--data", "data"), ("mock-llm",)])
def test_further_signals_do_not_cut_a_shutdown_short(tmp_path, command, number):
    with ServerProcess(*command, cwd=tmp_path) as server:
        deadline = time.monotonic() + 60
        while server.process.poll() is None and time.monotonic() < deadline:
            server.process.send_signal(number)
            time.sleep(0.002)
        assert server.process.returncode == 0, server.log
