"""The person at the terminal: what they are shown, on standard error, and what they type."""

import logging
import os
import re
import sys
import termios
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import trio
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trioflow.definition.spelling import unknown
from trioflow.errors import InvalidInput

_STDIN = 0
_LINE_BYTES = 4096
"""A terminal cuts a longer line without a word."""
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def harmless(text: str) -> str:
    """A model's or a user's text must not move the cursor, or rewrite the question that a person answers."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True
        raise BrokenPipeError


class Terminal:
    """A question leaves the engine running, and can be cancelled. Ctrl+D raises `EOFError`."""

    def __init__(self) -> None:
        self.console = _Console(stderr=True, markup=False, emoji=False, highlight=False)
        self.can_ask = os.isatty(_STDIN) and sys.stderr.isatty()

    def say(self, text: str, style: str = "", *, wrap: bool = True) -> None:
        self.console.print(Text(harmless(text), style), soft_wrap=not (wrap and self.console.is_terminal))

    def log_handler(self) -> logging.Handler:
        say = self.say

        class Handler(logging.Handler):
            def emit(self, record: logging.LogRecord) -> None:
                say(self.format(record), "dim", wrap=False)

        return Handler()

    async def ask(self, question: str, *, hidden: bool = False) -> str:
        while True:
            with self._echo(shown=not hidden):
                self.console.print(Text(f"{harmless(question)}: ", "bold"), end="", soft_wrap=True)
                line = await self._read_line()
            if len(line) >= _LINE_BYTES:
                self.say("That is too long for a terminal's line. Put it in a file, and type @PATH.", "red")
                continue
            try:
                text = line.decode(sys.stdin.encoding).removesuffix("\n")
            except UnicodeDecodeError:
                self.say(f"That is not {sys.stdin.encoding} text.", "red")
                continue
            return text if hidden else text.strip()

    async def _read_line(self) -> bytes:
        line = b""
        try:
            while not line.endswith(b"\n"):
                await trio.lowlevel.wait_readable(_STDIN)
                if not (piece := os.read(_STDIN, _LINE_BYTES)):
                    raise EOFError
                line += piece
        except BaseException:
            # Half an answer must not become the start of the next one.
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            self.console.print()
            raise
        return line

    @contextmanager
    def _echo(self, *, shown: bool) -> Iterator[None]:
        usual = termios.tcgetattr(_STDIN)
        if not shown:
            local_modes = usual[3] & ~termios.ECHO | termios.ECHONL
            termios.tcsetattr(_STDIN, termios.TCSANOW, [*usual[:3], local_modes, *usual[4:]])
        try:
            yield
        finally:
            termios.tcsetattr(_STDIN, termios.TCSANOW, usual)

    async def choose(self, question: str, choices: Mapping[str, str], *, optional: bool = False) -> str:
        """One of the keys, typed or picked by its number. Where `optional`, a bare Enter gives empty text."""
        self.show_choices(choices)
        while True:
            typed = await self.ask(question)
            try:
                return "" if optional and not typed else meant(typed, choices)
            except InvalidInput as error:
                self.say(str(error), "red")

    def show_choices(self, choices: Mapping[str, str]) -> None:
        table = Table.grid(padding=(0, 2), pad_edge=True)
        numbers = {key: number for number, key in _numbered(choices).items()}
        for key, meaning in choices.items():
            row = (numbers.get(key, ""), "cyan"), (key, "bold"), (meaning, "dim")
            table.add_row(*(Text(harmless(text), style) for text, style in row))
        self.console.print(table)


def meant(typed: str, choices: Mapping[str, str]) -> str:
    if typed in choices:
        return typed
    if not typed:
        raise InvalidInput("Type one of the names, or its number.")
    alike = [key for key in choices if key.casefold() == typed.casefold()]
    key = alike[0] if len(alike) == 1 else _numbered(choices).get(typed)
    if key is None:
        raise InvalidInput(unknown("choice", typed, choices))
    return key


def _numbered(choices: Mapping[str, str]) -> dict[str, str]:
    """Where a choice is itself a number, as in a rating, a number beside it could only mislead."""
    if any(key.isdigit() for key in choices):
        return {}
    return {str(number): key for number, key in enumerate(choices, 1)}
