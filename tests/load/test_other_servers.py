"""Other protocols, fixed rates, the search and baselines, against a server of known behaviour."""

import http.client
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hdrh.histogram import HdrHistogram

from tests.load.other_server import WORDS, OtherServer
from tests.load.support import figures


def chat(server, *arguments, **options):
    return figures("--protocol", "openai", "--host", server.url, *arguments, **options)


def missed(found):
    return [each["threshold"] for each in found["thresholds"] if not each["met"]]


def test_openai_streams_are_checked_and_workers_share_the_rate_and_the_histograms():
    request = ["--model", "m", "--prompt", "Hi", "--var", "max_tokens=3", "--token-env", "KEY"]
    with OtherServer(truncate=[4]) as server:
        env = os.environ | {"KEY": "secret"}
        found = chat(server, *request, "--rate", 15, "--processes", 2, env=env, status=1)
    assert found["instances"] == len(server.requests) == 15
    assert found["failureReasons"] == {"openai: the stream was cut: the server closed it": 1}
    assert found["timings"]["betweenTokens"]["count"] == 15 * (len(WORDS) - 1)
    assert HdrHistogram.decode(found["histograms"]["run"]).get_total_count() == 14
    headers, body = server.requests[0]
    assert headers["authorization"] == "Bearer secret"
    assert body == {
        "model": "m",
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 3,
        "stream": True,
    }


def test_agui_streams_are_checked_and_a_stranger_is_not_given_trioflows_token():
    with OtherServer(truncate=[2]) as server:
        agent = ["--protocol", "agui", "--host", f"{server.url}/agent/", "--var", "city=Bern"]
        limits = ["--max", "failureRate=50%", "--max", "firstToken.p50=1m"]
        found = figures(*agent, *limits, "--rate", 6, env=os.environ | {"TRIOFLOW_TOKEN": "secret"}, status=0)
    assert (found["completed"], found["goodRuns"], found["cuts"], found["events"]) == (5, 5, 1, 6 * 7 - 1)
    assert all("authorization" not in headers for headers, _ in server.requests)
    assert len({body["threadId"] for _, body in server.requests}) == 6
    assert server.requests[0][1]["state"] == {"city": "Bern"}


def test_a_freeze_in_the_middle_of_the_only_stream_reaches_the_time_to_the_first_token():
    with OtherServer(seconds=0.3, freeze=(0.2, 3)) as server:
        found = chat(server, "--users", 1, "--max", "firstToken.p95=1s", duration="6s", status=1)
    assert missed(found) == ["firstToken.p95 at most 1,000 ms"]
    assert found["missedStarts"] >= 2


def reference_run_times(server, rate, count):
    """A thread for each start, which shares no code with `trioflow load`. In milliseconds, sorted."""
    assert server.has_begun.wait(60)

    def run(number):
        due = server.arrivals[0] + number / rate
        time.sleep(max(0, due - time.monotonic()))
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        connection.request("POST", "/v1/chat/completions", '{"model": "reference"}')
        assert b"[DONE]" in connection.getresponse().read()
        connection.close()
        return 1000 * (time.monotonic() - due)

    with ThreadPoolExecutor(count) as threads:
        return sorted(threads.map(run, range(count)))


def test_a_fixed_rate_goes_on_through_a_freeze_and_agrees_with_another_generator():
    with OtherServer(freeze=(0.5, 3)) as server, ThreadPoolExecutor() as threads:
        reference = threads.submit(reference_run_times, server, 10, 40)
        pace = ["--rate", 10, "--arrivals", "even"]
        found = chat(server, *pace, "--max", "run.p95=1s", duration="4s", status=1)
        times = reference.result()
    assert (found["instances"], found["missedStarts"]) == (40, 0)
    assert found["goodRuns"] <= 20
    for name, rank in (("p50", 20), ("p95", 38), ("max", 40)):
        assert found["timings"]["run"][name] == pytest.approx(times[rank - 1], abs=500)


def test_the_search_reports_its_trials_and_the_best_of_them(tmp_path):
    # Only the very first request goes well, so the trials are the same on any machine.
    with OtherServer(seconds=0.1, truncate=range(2, 1000)) as server:
        found = chat(server, "--find-rate", "--rate", 1, "--report", tmp_path / "page.html", status=0)
    rates = [each["rate"] for each in found["trials"]]
    assert rates == [1, 2, 1.41, 1.19, 1.09, 1.04]
    assert [each["missed"] for each in found["trials"][:2]] == [
        [],
        ["failures at most 0", "completed at least 1"],
    ]
    assert found["highestRate"] == found["load"]["rate"] == found["completed"] == 1
    assert "Latency against rate" in (tmp_path / "page.html").read_text()


def test_a_slower_server_fails_against_the_baseline(tmp_path):
    path = tmp_path / "baseline.json"
    with OtherServer(seconds=0.1) as server:
        path.write_text(json.dumps(chat(server, "--rate", 20, status=0)))
        server.seconds = 2
        later = ["--prompt", "Another question", "--baseline", path, "--max-regression", "10%"]
        found = chat(server, "--rate", 20, *later, status=1)
    assert "run.p50" in [each["figure"] for each in found["comparisons"] if each["regressed"]]
    assert [warning for warning in found["warnings"] if "baseline" in warning] == [
        "The baseline had other variables, answers, signals, prompt or model."
    ]
