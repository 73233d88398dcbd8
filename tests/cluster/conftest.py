import pytest

from tests.cluster.nodes import Cluster
from tests.store.conftest import database_url, postgres
from trioflow.store.keys import KEY_VARIABLE, new_key_text

__all__ = ["database_url", "postgres"]


@pytest.fixture(autouse=True)
def secret_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, key := new_key_text())
    return key


@pytest.fixture
async def cluster(nursery, database_url):
    return Cluster(nursery, database_url)
