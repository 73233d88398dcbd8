import pytest

from tests.store.postgres_server import find_programs, running_postgres


@pytest.fixture(scope="session")
def postgres():
    if find_programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    return postgres.create_database()
