"""Behind a real PgBouncer."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

import trioflow
from tests.store.postgres_server import free_port, run_sql
from tests.support import flow, gives, human
from trioflow.store.postgres.store import open_postgres

PGBOUNCER = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
pytestmark = pytest.mark.skipif(PGBOUNCER is None, reason="PgBouncer is not installed")


@contextmanager
def pooled(postgres, **settings):
    port, path = free_port(), postgres.folder / "pgbouncer.ini"
    settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": "", "auth_type": "any"}
    path.write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=trioflow\n[pgbouncer]\n"
        + "".join(f"{name} = {value}\n" for name, value in settings.items())
    )
    # Like PostgreSQL, it refuses to run as root.
    with subprocess.Popen(
        [PGBOUNCER, "--quiet", path], user="nobody" if os.geteuid() == 0 else None
    ) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None
                time.sleep(0.01)
            yield f"postgresql://trioflow@127.0.0.1:{port}/postgres"
        finally:
            process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fill_pool(url, size):
    with ExitStack() as stack:
        for _ in range(size):
            stack.enter_context(psycopg.connect(url)).execute("SELECT 1")


@pytest.mark.parametrize(
    ("mode", "idle", "in_rotation"),
    [
        ("transaction", 0, 0),
        ("transaction", 3, 0),
        ("transaction", 2, 1),
        ("transaction", 3, 1),
        ("statement", 0, 0),
    ],
)
async def test_a_pool_that_shares_sessions_is_refused_and_left_as_it_was(
    postgres, database_url, mode, idle, in_rotation
):
    with pooled(postgres, pool_mode=mode, server_round_robin=in_rotation) as url:
        fill_pool(url, idle)
        with pytest.raises(trioflow.InvalidInput, match="pool_mode = session"):
            async with open_postgres(url):
                pass
        assert run_sql(url, "SHOW enable_seqscan") == [("on",)]
    assert run_sql(database_url, "SELECT to_regnamespace('trioflow')") == [(None,)]


async def test_a_pool_in_session_mode_works(postgres, database_url, monkeypatch):
    monkeypatch.setenv("TRIOFLOW_SECRET_KEY", "k" * 43)
    main = flow("start > h > end", {"h": human(), "end": gives("done")})
    with pooled(postgres, pool_mode="session") as url:
        async with trioflow.open_engine([main], database=url) as engine:
            instance = await engine.start("main")
            [task] = (await instance.state()).tasks
            await instance.operate("SEND", confirm_id=task.confirm_id)
            assert await instance.result() == "done"
