"""`trioflow run`: one instance, from its start or from where it was left."""

import logging
import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import TextIO

import trio

from trioflow.cli import FAILED, WAITING
from trioflow.cli.options import Flag, Repeated
from trioflow.cli.running.attending import Attendant
from trioflow.cli.running.prepared import PreparedAnswers
from trioflow.cli.running.terminal import Terminal
from trioflow.cli.running.typed_values import TypedValues
from trioflow.cli.running.usage import usage_lines
from trioflow.core.state.callers import ADMIN, Caller
from trioflow.core.state.ids import root_id
from trioflow.definition.expressions.values import to_json
from trioflow.errors import InvalidInput, NotFound
from trioflow.runtime.engine import Engine
from trioflow.runtime.instance import Instance
from trioflow.runtime.opening import open_engine
from trioflow.store.sqlite.data_folder import DATABASE_NAME
from trioflow.tracing.propagation import continuing, from_environment

_CLOSING_SECONDS = 30
_NOT_KEPT = "The instance was in memory, and is gone. With --data DIR it is kept, for --resume."


def run(
    file: Path,
    /,
    *,
    var: Repeated = None,
    answer: Repeated = None,
    data: Path | None = None,
    resume: str | None = None,
    json: Flag = False,
    user: str | None = None,
    role: Repeated = None,
    skills: Repeated = None,
    settings: Path | None = None,
    verbose: Flag = False,
) -> int:
    """Run one instance, and answer its tasks at the terminal.

    Parameters
    ----------
    file
        The flow. The flows that it calls, skills.py and trioflow.toml are found beside it.
    var
        KEY=VALUE, or KEY=@PATH to upload a file or read the value from one. Can be repeated.
    answer
        ACTIVITY=ACTION, or ACTIVITY= and an operation as JSON. It answers one task. Can be repeated.
    data
        A folder to keep the instance in. Without it, the instance lives in memory.
    resume
        The id of an instance in the data folder, to go on with.
    json
        Print each event as one line of JSON, in place of the progress and the result.
    user
        Act as this user, and not as an admin.
    role
        A role of that user. Can be repeated.
    skills
        A module or a file of skills, in place of skills.py. Can be repeated.
    settings
        A settings file, in place of trioflow.toml.
    verbose
        Show the engine's log, which has the traceback of a skill that raises.
    """
    if file.is_dir():
        raise InvalidInput(f"{file} is a folder. Name the flow file to run.")
    if role and not user:
        raise InvalidInput("--role needs --user.")
    if resume is not None:
        _check_resuming(data, var)
    caller = ADMIN if user is None else Caller(user, tuple(role or ()))
    output, terminal = sys.stdout, Terminal()
    logging.basicConfig(format="%(message)s", handlers=[terminal.log_handler()])
    if verbose:
        logging.getLogger("trioflow").setLevel(logging.INFO)
    command = _command_line(file, data=[data], skills=skills, settings=[settings], user=[user], role=role)

    async def attend() -> int:
        async with open_engine(file, data, skills=skills, settings=settings) as engine:
            program = engine.flows.program(engine.flows.ids[0])
            flow, instance = program.root.flow, None
            if resume is not None:
                instance = await _stored(engine, resume, flow.id, caller)
                program = await engine.host.inspect(instance.id, lambda decision: decision.program)
            prepared = PreparedAnswers(answer or [], program)
            if instance is None:
                given = await TypedValues(engine, caller).from_options(flow.variables, var or [], terminal)
                with continuing(from_environment()):
                    instance = await engine.start(flow.id, given, caller=caller)
            attendant = Attendant(engine, instance, program, terminal, prepared, output if json else None)
            try:
                with continuing(from_environment()):
                    await attendant.attend()
            finally:
                if not attendant.has_ended:
                    advice = f"Go on with: {command} --resume {instance.id}" if data else _NOT_KEPT
                    terminal.say(advice, wrap=False)
            # Other instances in the data folder have been running too.
            await engine.finish_unrepeatable_work(_CLOSING_SECONDS if data else 0)
            return await _conclude(instance, terminal, None if json else output)

    # What skills print must not get in among the events or the result.
    with redirect_stdout(sys.stderr):
        return trio.run(attend)


def _command_line(file: Path, **options: Sequence[object] | None) -> str:
    words = ["trioflow", "run", str(file)]
    for name, values in options.items():
        words += [word for value in values or () if value is not None for word in (f"--{name}", str(value))]
    return shlex.join(words)


def _check_resuming(data: Path | None, variables: list[str] | None) -> None:
    if data is None:
        raise InvalidInput("--resume needs --data, the folder that holds the instance.")
    if variables:
        raise InvalidInput("--var gives the variables of a new instance, so it does not go with --resume.")
    if not (data / DATABASE_NAME).is_file():
        raise NotFound(f"There is no store in {data}.")


async def _stored(engine: Engine, instance_id: str, flow_id: str, caller: Caller) -> Instance:
    instance = engine.instance(root_id(instance_id), caller)
    try:
        state = await instance.state()
    except NotFound as error:
        latest = (await engine.instances(flow_id=flow_id, caller=caller)).items
        unfinished = ", ".join(each.process_inst_id for each in latest if each.ended_at is None)
        raise NotFound(f"{error} Unfinished instances of {flow_id}: {unfinished or 'none'}.") from None
    if state.flow_id != flow_id:
        raise InvalidInput(f"That is an instance of the flow {state.flow_id!r}, and not of {flow_id!r}.")
    return instance


async def _conclude(instance: Instance, terminal: Terminal, output: TextIO | None) -> int:
    state = await instance.state()
    for line in usage_lines(state.usage):
        terminal.say(line, wrap=False)
    if state.ended_at is None:
        return WAITING
    if state.error is not None:
        return FAILED
    if output is not None and state.result is not None:
        output.buffer.write(to_json(state.result) + b"\n")
    return 0
