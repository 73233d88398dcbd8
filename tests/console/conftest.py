from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.console.browsing import CHROMIUM, Person, chromium
from tests.server.process import ServerProcess

FLOWS = Path(__file__).with_name("flows")


# Playwright keeps an asyncio loop running in this thread, which must be gone before a trio test starts.
@pytest.fixture(scope="package")
def browser():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    with chromium() as launched:
        yield launched


@contextmanager
def serving_flows(data):
    with ServerProcess("mock-llm", "--script", FLOWS / "model" / "script.yaml") as model:
        environment = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "none"}
        with ServerProcess("serve", FLOWS, "--data", data, "--no-auth", env=environment) as served:
            yield served


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with serving_flows(tmp_path_factory.mktemp("console")) as served:
        yield served


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """For screens that must not depend on what the tests of other modules have left."""
    with serving_flows(tmp_path_factory.mktemp("own")) as served:
        yield served


@pytest.fixture
def visit(browser):
    """Makes people. The test fails if any of their tabs logs an error that it does not excuse."""
    people = []

    def new_person(url, **options):
        people.append(Person(browser, url, **options))
        return people[-1]

    yield new_person
    errors = [error for person in people for error in person.errors]
    for person in people:
        person.context.close()
    assert errors == []


@pytest.fixture
def admin(visit, server):
    return visit(server.url)
