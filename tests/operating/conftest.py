import pytest

from tests.migrations.conftest import old, old_database, old_folder
from tests.operating.receivers import SECRET, SECRET_ENV, receiving
from tests.store.conftest import database_url, postgres
from trioflow.store.keys import KEY_VARIABLE, new_key_text

__all__ = ["database_url", "old", "old_database", "old_folder", "postgres"]


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def place(request, tmp_path, monkeypatch):
    """Where an engine keeps its data, as arguments of `open_engine`."""
    if request.param == "postgres":
        monkeypatch.setenv(KEY_VARIABLE, new_key_text())
        return {"database": request.getfixturevalue("database_url")}
    return {"data": tmp_path / "data" if request.param == "sqlite" else None}


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv(SECRET_ENV, SECRET)
    async with receiving() as running:
        yield running
