"""One request to any server that streams its reply in AG-UI or in OpenAI's chat completions."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gevent
import httpx2
import msgspec
from urllib3 import BaseHTTPResponse

from trioflow_load.api import Api, Broken, Rejected, network_errors
from trioflow_load.clients.checking import BadStream
from trioflow_load.clients.protocol_checks import ProtocolCheck
from trioflow_load.clients.recorder import recorder
from trioflow_load.clients.script import Script
from trioflow_load.clients.stopwatch import Stopwatch


def complete_request(api: Api, script: Script, subject: str, body: Any, check: ProtocolCheck) -> bool:
    """Whether all went well. Neither protocol can resume a stream, so nothing is tried again."""
    stopwatch, limit, failure = Stopwatch(script, subject), script.timeout_seconds, None
    recorder.live_runs += 1
    try:
        with gevent.Timeout(limit, BadStream(f"the run did not end within {limit:g} s")):
            response = api.open("POST", "", msgspec.json.encode(body), {"Accept": "text/event-stream"})
            with closing(response):
                recorder.tally.count("instances")
                stopwatch.reach("headers")
                _read(response, script, check, stopwatch)
    except Broken as error:
        failure = f"no stream: {error}"
    except Rejected as error:
        failure = f"refused: {error}{'. Name a token with --token-env' if error.status == 401 else ''}"
    except (BadStream, httpx2.SSEError) as error:
        failure = str(error)
    finally:
        recorder.live_runs -= 1
    return stopwatch.stop(failure)


def _read(response: BaseHTTPResponse, script: Script, check: ProtocolCheck, stopwatch: Stopwatch) -> None:
    def pieces() -> Iterator[bytes]:
        with network_errors():
            while data := response.read1(script.read_bytes):
                recorder.stall_watch.hear()
                yield data

    # httpx2 serves only as the parser, so that every protocol is measured through the same client.
    headers = {"Content-Type": response.headers.get("Content-Type", "")}
    body = httpx2.Response(200, headers=headers, content=pieces(), request=httpx2.Request("POST", "/"))
    cause = "the server closed it"
    try:
        for event in httpx2.EventSource(body, max_event_size=None):
            if event.data:
                recorder.tally.count("events")
                stopwatch.reach("firstEvent")
                if (reply := check.feed(event.data)) is not None:
                    stopwatch.token(reply)
    except Broken as error:
        cause = str(error)
    if not check.is_complete:
        recorder.tally.count("cuts")
        raise BadStream(f"the stream was cut: {cause}")
