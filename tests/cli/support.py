"""Projects on disk, and `trioflow` at a real pseudo-terminal."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import trioflow

EXAMPLES = Path(trioflow.__file__).with_name("examples")
EXPENSE = EXAMPLES / "expense" / "expense.yaml"
COMMAND = [sys.executable, "-m", "trioflow"]
CHOICE_PROMPT = "Your choice (a comment can follow a colon): "
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_PATIENCE_SECONDS = 60

SKILLS = """
import trio
import trioflow

@trioflow.skill
async def work(value=None, seconds: float = 0):
    print("a skill's own print")
    await trio.sleep(seconds)
    return value

@trioflow.skill
async def fail(message: str):
    raise RuntimeError(message)

@trioflow.skill
async def size_of(ctx: trioflow.Context, links: list[str]):
    return [len(await ctx.read_file(link)) for link in links]

@trioflow.skill
async def measure(ctx: trioflow.Context):
    await ctx.progress(40, "measuring")
    await trio.sleep_forever()

@trioflow.skill
async def wait_for_file(path: str):
    while not await trio.Path(path).exists():
        await trio.sleep(0.01)

@trioflow.skill
async def approver():
    return "approve"
"""


def project(folder, *flows):
    """Saves the flows beside `SKILLS`, and gives the first one's path."""
    (folder / "skills.py").write_text(SKILLS)
    for each in flows:
        (folder / f"{each.name}.json").write_text(each.text)
    return folder / f"{flows[0].name}.json"


def events_in(output):
    return [json.loads(line) for line in output.split("\n") if line]


class AtTerminal:
    """Standard output is kept apart, as when a person pipes the result somewhere."""

    def __init__(self, arguments, output_path, environment):
        self._terminal, far_end = pty.openpty()
        fcntl.ioctl(far_end, termios.TIOCSWINSZ, struct.pack("4H", 50, 200, 0, 0))
        self._output_path = output_path
        self._position = 0
        self.raw = b""
        inherited = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")}
        with output_path.open("wb") as output:
            self.process = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                stdin=far_end,
                stdout=output,
                stderr=far_end,
                env=inherited | {"TERM": "xterm"} | environment,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
        os.close(far_end)

    @property
    def screen(self):
        return _ESCAPES.sub("", self.raw.decode(errors="replace")).replace("\r", "")

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._terminal)[3] & termios.ECHO)

    def _read(self, deadline):
        assert select.select([self._terminal], [], [], max(deadline - time.monotonic(), 0))[0], self.screen
        try:
            piece = os.read(self._terminal, 65536)
        except OSError:
            return False
        self.raw += piece
        return bool(piece)

    def expect(self, text):
        """Waits for the text, and gives all that was shown since the last one."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (found := self.screen.find(text, self._position)) < 0:
            assert self._read(deadline), f"It ended without showing {text!r}:\n{self.screen}"
        start, self._position = self._position, found + len(text)
        return self.screen[start : self._position]

    def type(self, keys):
        os.write(self._terminal, keys.encode())

    def answer(self, question, text):
        shown = self.expect(question)
        self.type(f"{text}\n")
        return shown

    def choose(self, text):
        return self.answer(CHOICE_PROMPT, text)

    def finish(self):
        """The exit status and standard output."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self._read(deadline):
            pass
        assert "Traceback" not in self.screen, self.screen
        return self.process.wait(_PATIENCE_SECONDS), self._output_path.read_text()

    def result(self):
        status, output = self.finish()
        assert status == 0, self.screen
        return json.loads(output)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._terminal)


def offered(shown):
    """The names in the last numbered list."""
    return re.findall(r"^ +\d+ +(\S+)", shown[shown.rindex("  1 ") :], re.MULTILINE)
