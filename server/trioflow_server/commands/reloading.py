"""`serve --reload`: the server runs in a child process, which is replaced whenever a source file changes."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import watchfiles

from trioflow.errors import Refused, Unavailable
from trioflow.store.interface import StoreError

_FLOW_AND_SETTINGS_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_SHUTDOWN_SECONDS = 60


def serve_reloading(
    serve: Callable[[], int], folder: Path, skills: Iterable[str], settings: Path | None
) -> int:
    """Python files are watched under `folder`, and beside the `skills`: for a module, the current folder."""
    folder = folder.resolve()
    settings = settings and settings.resolve()
    code = {folder, *(Path(each).resolve().parent for each in skills)}
    is_python = watchfiles.PythonFilter()

    def is_source(change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if path.name.startswith("."):
            return False
        is_flow = path.parent == folder and path.suffix.lower() in _FLOW_AND_SETTINGS_SUFFIXES
        return is_flow or path == settings or (is_python(change, name) and not code.isdisjoint(path.parents))

    def announce(changes: set[tuple[watchfiles.Change, str]]) -> None:
        print(f"Reloading for {', '.join(sorted({name for _, name in changes}))}", flush=True)

    # Python takes cached bytecode for current if the source has the same size and second.
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    watchfiles.run_process(
        *code | ({settings.parent} if settings else set()),
        target=_serve_once,
        args=(serve,),
        target_type="function",
        watch_filter=is_source,
        callback=announce,
        sigint_timeout=_SHUTDOWN_SECONDS,
        ignore_permission_denied=True,
    )
    return 0


def _serve_once(serve: Callable[[], int]) -> None:
    try:
        serve()
    except* KeyboardInterrupt:
        pass  # It was replaced before it had begun to serve.
    except* (Refused, Unavailable, StoreError) as errors:
        print(*errors.exceptions, "Waiting for a change.", sep="\n", file=sys.stderr, flush=True)
