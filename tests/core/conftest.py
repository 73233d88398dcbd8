import pytest


@pytest.fixture(autouse=True)
def no_engine_faults(caplog):
    """An actor survives a fault of the engine's own and logs it, which must still fail a test."""
    yield
    assert [record.exc_info for record in caplog.get_records("call") if record.exc_info] == []
