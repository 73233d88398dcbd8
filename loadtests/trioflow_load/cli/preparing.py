"""Before any load: is the server there, does it have the flow, and do the options fit that flow?"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

import msgspec

from trioflow.definition.reading.documents import read_document, read_text
from trioflow.definition.reading.json_errors import json_or_text, must_be_json, read_json
from trioflow.definition.spelling import unknown
from trioflow.definition.structs import FlowDefinition
from trioflow.errors import InvalidInput, Unavailable
from trioflow.events.contract import ReasonCode
from trioflow.runtime.flows.python_flows import PythonFlows
from trioflow_load.api import TOKEN_VARIABLE, Api, Broken, Rejected
from trioflow_load.cli.options import Options, pairs
from trioflow_load.profiles import BUNDLED_FLOWS, MODEL_FLOW, PROFILES, ProfileName

Flow = Mapping[str, Any]
"""A flow of the user's own, as the server has it."""
_TIMEOUT_SECONDS = 30
_ADVICE = {
    401: f" Put a token in {TOKEN_VARIABLE}.",
    403: " The bundled flows need an admin's token. With a flow of your own, any token will do.",
}


def choose_profiles(options: Options, *, own_flow: bool) -> list[ProfileName]:
    if options.locustfile or options.protocol != "trioflow":
        return []
    if options.profile:
        return list(dict.fromkeys(options.profile))
    if own_flow:
        return ["stream"]
    # Tokens of a real model cost money, so they are spent only on request.
    has_real_model = options.real_model or options.host
    usable = [name for name, each in PROFILES.items() if not has_real_model or each.flow_id != MODEL_FLOW]
    return [name for name in usable if name != "readers" or not options.has_rate()]


def flow_id_in(file: Path) -> str:
    """Only the server loads a flow's file, since its skills may not be installed here."""
    source = PythonFlows([file]).sources[0]
    if isinstance(source, FlowDefinition):
        return source.id
    content = read_document(str(file), read_text(source) if isinstance(source, Path) else source.text).value
    if not isinstance(content, dict) or not isinstance(content.get("id"), str):
        raise InvalidInput(f"{file} is not a flow: it has no `id`.")
    return str(content["id"])


def deploy_bundled(urls: Sequence[str], profiles: Sequence[ProfileName]) -> None:
    for flow_id in {PROFILES[name].flow_id for name in profiles}:
        for url in urls:
            _ask(url, "PUT", flow_id, (BUNDLED_FLOWS / f"{flow_id}.yaml").read_bytes())


def fetch_flow(flow_id: str, urls: Sequence[str]) -> Flow:
    """Every server must have it. It is never deployed, since that would replace the one in use."""
    flows: list[Flow] = [_ask(url, "GET", flow_id) for url in urls]
    return flows[0]


def script_for(flow: Flow, options: Options) -> dict[str, Any]:
    flow_id, declared, given = flow["flowId"], flow["variables"], pairs("--var", options.var)
    keys = {each["label"]: key for key, each in declared.items() if each.get("label")}
    keys |= {key: key for key in declared}
    if strays := [name for name in given if name not in keys]:
        raise InvalidInput(f"--var: {unknown('variable', strays[0], declared)}")
    variables = {keys[name]: _value(declared[keys[name]], text) for name, text in given.items()}
    for key, each in declared.items():
        if each.get("required") and each.get("default") is None and key not in variables:
            raise InvalidInput(f"{flow_id} needs a value for {key}. Add --var {key}=VALUE.")
    activities = list(_activities(flow["definition"]))
    if not any(_calls_flows(each) for each in activities):
        answerable = [*(each["id"] for each in activities), *get_args(ReasonCode)]
        if strays := [name for name in pairs("--answer", options.answer) if name not in answerable]:
            raise InvalidInput(f"--answer: {unknown('activity or reason code', strays[0], answerable)}")
    return {"flow_id": flow_id, "variables": variables, "answers": {}}


def protocol_script(options: Options) -> dict[str, Any]:
    """trioflow's token goes only to a trioflow agent's URL, since any other server could be a stranger's."""
    if options.token_env and not os.environ.get(options.token_env):
        # What was given may be the token itself, so it is not shown.
        raise InvalidInput("--token-env takes the name of an environment variable that is set.")
    is_trioflow = options.protocol == "agui" and all("/v1/agui/" in url for url in options.urls())
    given = {
        "token_variable": options.token_env or (TOKEN_VARIABLE if is_trioflow else None),
        "variables": {name: _value({}, text) for name, text in pairs("--var", options.var).items()},
        "prompt": None if options.prompt is None else _value({"type": "string"}, options.prompt),
        "model": options.model,
    }
    return {name: value for name, value in given.items() if value is not None}


def flow_hash(flow: Flow | None, profiles: Sequence[ProfileName]) -> str | None:
    """A flow of the user's own is taken as the server has it, which may differ from the file here."""
    bundled = sorted({PROFILES[name].flow_id for name in profiles})
    if flow is None:
        flows = [read_text(BUNDLED_FLOWS / f"{each}.yaml") for each in bundled]
    else:
        flows = [flow["definition"]]
    return _digest(flows) if flows else None


def inputs_hash(flow: Flow | None, script: Mapping[str, Any], options: Options) -> str:
    """A value that may be a password counts only by its name, since a hash would confirm a guess."""
    declared = flow["variables"] if flow else {}
    variables = {
        key: value if key in declared and declared[key].get("type") != "password" else None
        for key, value in script.get("variables", {}).items()
    }
    others = [script.get(name) for name in ("answers", "signals", "prompt", "model")]
    return _digest([variables, *others, options.model_script and read_text(options.model_script)])


def _digest(value: object) -> str:
    return sha256(msgspec.json.encode(value, order="sorted")).hexdigest()


def _activities(group: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for activity in group.get("activities", ()):
        yield activity
        yield from _activities(activity.get("config", {}))


def _calls_flows(activity: Mapping[str, Any]) -> bool:
    config = activity.get("config", {})
    return any(each.get("flow") for each in (config, *config.get("tools", ())))


def _value(declaration: Mapping[str, Any], text: str) -> Any:
    """`@PATH` and `@@` mean what they do for `trioflow run`."""
    kind, file_name = declaration.get("type", "any"), ""
    if text.startswith("@@"):
        text = text[1:]
    elif text.startswith("@"):
        if kind == "file":
            raise InvalidInput("--var: a load test uploads no files. Give the file's URL instead.")
        file_name = text[1:]
        text = read_text(Path(file_name).expanduser()).replace("\r\n", "\n").removesuffix("\n")
    if must_be_json(kind, text, file_name):
        return read_json(text, file_name or "--var")
    return text if kind in ("string", "password") else json_or_text(text, file_name or "--var")


def _ask(url: str, method: str, flow_id: str, body: bytes | None = None) -> Any:
    try:
        with closing(Api([url], _TIMEOUT_SECONDS)) as api:
            return msgspec.json.decode(api.ask(method, f"/v1/flows/{quote(flow_id, safe='')}", body))
    except Broken as error:
        raise Unavailable(f"{url} does not answer: {error}") from None
    except Rejected as error:
        raise InvalidInput(f"{url} says {error}{_ADVICE.get(error.status, '')}") from None
    except msgspec.DecodeError:
        raise InvalidInput(f"{url} does not answer as a trioflow server does.") from None
