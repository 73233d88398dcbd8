"""The harness fails when the server is wrong, and says how."""

import pytest

from tests.load.faulty_server import FaultyServer
from tests.load.support import figures


def against(server, *arguments, status):
    return figures("--host", server.url, "--profile", "stream", *arguments, status=status)


@pytest.mark.parametrize(
    ("fault", "gaps", "duplicates", "reason"),
    [("drop", 1, 0, "the stream had a gap"), ("repeat", 0, 1, "the stream repeated an event")],
)
def test_one_wrong_event_fails_the_test_even_where_failures_are_allowed(fault, gaps, duplicates, reason):
    with FaultyServer({3: fault}.get) as server:
        found = against(server, "--max", "failureRate=50%", status=1)
    assert (found["gaps"], found["duplicates"]) == (gaps, duplicates)
    assert found["failureReasons"] == {f"load_stream: {reason}": 1}
    assert found["instances"] == len(server.starts) == found["completed"] + 1
    assert found["events"] == 5 * len(server.starts) - gaps


def test_headers_first_token_and_end_are_timed_apart_and_one_cut_in_ten_is_ten_percent():
    with FaultyServer(lambda number: "cut" if number % 10 == 0 else None, delays=(0, 2, 0, 0, 3)) as server:
        found = against(server, "--users", 20, status=1)
    assert (found["streams"], found["failures"], found["failureRate"]) == (20, 2, 0.1)
    assert found["failureReasons"] == {"load_stream: the stream was cut: the server closed it": 2}
    headers, first_token, run = (found["timings"][name]["p50"] for name in ("headers", "firstToken", "run"))
    assert headers < 2000 <= first_token < 5000 <= run


def test_resuming_forgives_a_passing_cut_and_nothing_else():
    faults = ["cut once", "cut", "forget", "no final", "deaf", "silent"]
    with FaultyServer(dict(enumerate(faults)).get) as server:
        found = against(server, "--resume-within", "100ms", "--timeout", "2800ms", status=1)
    assert {reason.removeprefix("load_stream: "): n for reason, n in found["failureReasons"].items()} == {
        "the stream was cut: the server closed it": 1,
        "an acknowledged start was lost": 1,
        "the stream ended without its final event": 1,
        "an acknowledged answer was lost": 1,
        "the run did not end within 2.8 s": 1,
    }
    assert (found["lost"], found["gaps"], found["duplicates"]) == (2, 0, 0)


def test_thresholds_decide_the_status_and_several_hosts_take_turns():
    limits = ["--max", "run.p50=10ms", "--max", "answerToResume.max=1h", "--min", "events=5"]
    with (
        FaultyServer({}.get, delays=(0, 0, 0, 0, 0.02)) as first,
        FaultyServer({}.get, first.delays) as second,
    ):
        found = against(first, "--host", second.url, *limits, status=1)
    assert found["failures"] == 0
    missed = [each["threshold"] for each in found["thresholds"] if not each["met"]]
    assert missed == ["run.p50 at most 10 ms", "answerToResume.max at most 3,600,000 ms"]
    assert first.starts and abs(len(first.starts) - len(second.starts)) <= 1
