"""Text that someone typed, after `--var` or into a form, as the value of a declared variable."""

from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any

import trio

from trioflow.cli.running.terminal import Terminal
from trioflow.core.state.callers import Caller
from trioflow.definition.expressions.values import as_text
from trioflow.definition.reading.json_errors import json_or_text, must_be_json, read_json
from trioflow.definition.structs import VariableDefinition
from trioflow.errors import InvalidInput, Refused
from trioflow.runtime.engine import Engine
from trioflow.runtime.services.files import CHUNK_BYTES
from trioflow.variables.inputs import by_key
from trioflow.variables.values import VariableError, check_size, fit, parsed, plain

Declarations = Mapping[str, VariableDefinition]
_BOOLEAN_WORDS = {"y": True, "yes": True, "1": True, "n": False, "no": False, "0": False}
_HINTS = {
    "boolean": "yes or no",
    "object": "JSON",
    "array": "a JSON list",
    "file": "a path or a URL",
    "any": "JSON or text",
    "string": "text",
}


class TypedValues:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller

    async def from_options(
        self, declarations: Declarations, options: list[str], terminal: Terminal
    ) -> dict[str, Any]:
        texts: dict[str, list[str]] = {}
        for position, option in enumerate(options, 1):
            name, equals, text = option.partition("=")
            if not equals:
                # It is not quoted, since it may be a password.
                raise InvalidInput(f"--var takes KEY=VALUE, and number {position} has no `=`.")
            [key] = by_key(declarations, {name.strip(): None}, "variable")
            texts.setdefault(key, []).append(text)
        values = {}
        for key, declaration in declarations.items():
            if key in texts:
                try:
                    values[key] = await self._combined(declaration, texts[key])
                except VariableError as error:
                    raise error.within(f"variable {key!r}") from None
            elif declaration.type == "password" and declaration.required and terminal.can_ask:
                try:
                    values[key] = await self.ask(terminal, key, declaration)
                except EOFError:
                    raise InvalidInput(f"variable {key!r} is required") from None
        return values

    async def _combined(self, declaration: VariableDefinition, texts: list[str]) -> Any:
        if len(texts) > 1 and declaration.type not in ("array", "file"):
            raise VariableError("it is given twice, and only an array or a file takes several values")
        values = [await self.value(declaration, text) for text in texts]
        return values[0] if len(values) == 1 else [element for value in values for element in value]

    async def value(self, declaration: VariableDefinition, text: str) -> Any:
        limit = self._engine.settings.limits.value_bytes
        kind, text = declaration.type, plain(text, limit)
        file_name = ""
        if text.startswith("@@"):
            text = text[1:]
        elif text.startswith("@") and kind == "file":
            return [await self._upload(text[1:])]
        elif text.startswith("@"):
            file_name = text[1:]
            text = self._read(file_name, is_secret=kind == "password")
        if (is_json := must_be_json(kind, text, file_name)) or kind == "any":
            try:
                decoded = (read_json if is_json else json_or_text)(text, file_name or "the value")
            except InvalidInput as error:
                raise VariableError(str(error)) from None
            return fit(plain(decoded, limit), kind, declaration.items)
        if kind == "file":
            files = parsed(text, "[")
            if isinstance(files, str) and "://" not in text:
                raise VariableError("write @PATH to upload a file, or give a URL")
            return files if isinstance(files, list) else [text]
        if kind == "password":
            return text
        given = _BOOLEAN_WORDS.get(text.strip().lower(), text) if kind == "boolean" else text
        return fit([] if kind == "array" and not text else given, kind, declaration.items)

    def _read(self, name: str, *, is_secret: bool) -> str:
        limit, shown = self._engine.settings.limits.value_bytes, "the file" if is_secret else repr(name)
        try:
            with Path(name).expanduser().open("rb") as file:
                content = file.read(limit + 1)
            check_size(len(content), limit)
            return content.decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
        except UnicodeDecodeError:
            raise VariableError(f"{shown} is not UTF-8 text") from None
        except (OSError, RuntimeError) as error:
            advice = "for text that starts with @, write @@"
            raise VariableError(f"cannot read {shown}: {_cause(error)}; {advice}") from None

    async def _upload(self, name: str) -> Any:
        async def read() -> AsyncGenerator[bytes]:
            while chunk := await file.read(CHUNK_BYTES):
                yield chunk

        try:
            path = Path(name).expanduser()
            self._engine.files.check_size(path.stat().st_size)
            async with await trio.open_file(path, "rb") as file, aclosing(read()) as chunks:
                return await self._engine.files.upload(path.name, chunks, self._caller)
        except (OSError, RuntimeError) as error:
            raise VariableError(f"cannot read {name!r}: {_cause(error)}") from None

    async def ask(self, terminal: Terminal, key: str, declaration: VariableDefinition) -> Any:
        """Asks until the value fits. None stands for a bare Enter, where that will do."""
        is_needed = declaration.required and declaration.default is None
        fallback = "optional" if declaration.default is None else f"Enter for {as_text(declaration.default)}"
        hints = [_HINTS.get(declaration.type, declaration.type), *([] if is_needed else [fallback])]
        question = f"{declaration.label or key} ({', '.join(hints)})"
        while True:
            text = await terminal.ask(question, hidden=declaration.type == "password")
            if not text and not is_needed:
                return None
            try:
                if not text:
                    raise InvalidInput("This one is required.")
                if declaration.type == "file":
                    return await self._ask_files(terminal, declaration, text)
                return text if declaration.type == "password" else await self.value(declaration, text)
            except Refused as error:
                terminal.say(str(error), "red")

    async def _ask_files(self, terminal: Terminal, declaration: VariableDefinition, text: str) -> list[Any]:
        files: list[Any] = []
        while text:
            # A terminal puts quotes around the path of a file that is dropped on it.
            place = text.removeprefix("@").strip("'\"")
            files.append(place if "://" in place else await self._upload(place))
            text = await terminal.ask("Another file (optional)") if len(files) < declaration.max_files else ""
        return files


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
