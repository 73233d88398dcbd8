import pytest

from tests.store.postgres_server import find_programs, run_sql, running_postgres


@pytest.fixture(scope="session")
def postgres():
    if find_programs() is None:
        pytest.skip("PostgreSQL is not installed")
    # The tests crash the database and not the machine, so flushing would change nothing but their length.
    with running_postgres(fsync=False) as server:
        yield server


@pytest.fixture
def database_url(postgres):
    """Emptied for each test, since a new database is hundreds of files to copy and to delete."""
    run_sql(url := postgres.url("postgres"), "DROP SCHEMA IF EXISTS trioflow CASCADE")
    return url
