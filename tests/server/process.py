"""A real `trioflow serve` or `trioflow demo` in a process of its own, on loopback.

with ServerProcess("serve", flows, "--data", data, "--no-auth") as server:
    httpx2.get(f"{server.url}/v1/flows")
    server.kill()
    server.start()  # on the same port
"""

import os
import select
import signal
import subprocess
import sys
import tempfile
import time

_START_SECONDS = 60


class ServerProcess:
    def __init__(self, *arguments, env=None, cwd=None, **popen_options):
        self._command = [sys.executable, "-m", "trioflow", *map(str, arguments)]
        self._options = {"env": os.environ | (env or {}), "cwd": cwd, **popen_options}
        self.port = 0
        self.output = ""
        """What it has printed, up to the line that says where it listens."""

    def __enter__(self):
        self._log = tempfile.TemporaryFile("a+")
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self._log.close()

    def start(self):
        command = [*self._command, "--bind", f"127.0.0.1:{self.port}"]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=self._log, bufsize=0, **self._options
        )
        self.output, line, deadline = "", "", time.monotonic() + _START_SECONDS
        while not line.startswith("Listening on "):
            ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            line = self.process.stdout.readline().decode() if ready else ""
            assert line, f"The server did not start:\n{self.output}{self.log}"
            self.output += line
        self.url = line.split()[-1]
        self.port = int(self.url.rpartition(":")[2])

    @property
    def pid(self):
        return self.process.pid

    @property
    def log(self):
        """All that it has written to standard error, over every start."""
        return os.pread(self._log.fileno(), 1 << 24, 0).decode()

    def kill(self):
        self.stop(signal.SIGKILL)

    def stop(self, signal_number=signal.SIGTERM, timeout=30):
        """Returns the exit status."""
        self.process.send_signal(signal_number)
        status = self.process.wait(timeout)
        self.process.stdout.close()
        return status
