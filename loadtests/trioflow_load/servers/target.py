"""What the load goes to: a server at `--host`, or one that is started here, with its faults."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from trioflow_load.cli.options import Options
from trioflow_load.profiles import BUNDLED_FLOWS
from trioflow_load.servers.faults import FLAGGED_FAULTS, MODEL_FAULTS, STRUCK, Fault, Trouble, flag
from trioflow_load.servers.processes import local_server, simulated_model
from trioflow_load.servers.relay import relay_to


@dataclass
class Target:
    scratch: Path
    urls: list[str]
    """Where the users go."""
    servers: list[str]
    """Where trioflow servers answer directly, whatever is cut."""
    model_pid: int | None = None
    troubles: dict[str, Trouble] = field(default_factory=dict)
    """Empty for a server that was not started here."""

    def was_struck_by(self, kind: str) -> bool:
        return kind not in FLAGGED_FAULTS or (self.scratch / kind).with_suffix(STRUCK).exists()


@contextmanager
def open_target(file: Path | None, options: Options, faults: Sequence[Fault]) -> Iterator[Target]:
    kinds = {fault.kind for fault in faults}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trioflow-load-")))
        if urls := options.urls():
            yield Target(scratch, urls, urls if options.protocol == "trioflow" else [])
            return
        model = None
        if not options.real_model:
            is_faulty = not kinds.isdisjoint(MODEL_FAULTS)
            model = stack.enter_context(simulated_model(scratch, options.model_script, faulty=is_faulty))
        server = stack.enter_context(
            local_server(scratch, file or BUNDLED_FLOWS, options.skills, model, faulty="slow_disk" in kinds)
        )
        troubles: dict[str, Trouble] = {"kill": server.killed, "freeze": server.frozen}
        troubles |= {kind: partial(flag, scratch / kind) for kind in FLAGGED_FAULTS}
        url = server.url
        if "cut" in kinds:
            relay = stack.enter_context(relay_to(server.port))
            url, troubles["cut"] = relay.url, relay.cut
        yield Target(scratch, [url], [server.url], model.pid if model else None, troubles)
