import os
import signal

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # pytest-xdist cannot send half of a surrogate pair, which tests of hostile text leave in the log.
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A test may not skip under CI: {report.longrepr}"
    return report


def pytest_configure():
    # A background shell ignores SIGINT, and children inherit that, so no test could give one a Ctrl+C.
    # A handler is not inherited: with one that does nothing, pytest stays deaf and its children do not.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda number, frame: None)
