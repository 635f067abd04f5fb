import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, inspect, make_url

from decision.store.db.causes import explain
from decision.store.schema import open_store
from tests.support.doctor import doctor, problem
from tests.support.needs import eventually, free_port, program
from tests.support.servers import running

on_servers = pytest.mark.parametrize("empty_url", ["postgresql", "mariadb"], indirect=True)
on_mariadb = pytest.mark.parametrize("empty_url", ["mariadb"], indirect=True)


def diagnosis(url):
    text = url if isinstance(url, str) else url.render_as_string(hide_password=False)
    said = problem("--database-url", text)
    assert "s3cret" not in said
    return said


def execute(url, *statements):
    with create_engine(url, isolation_level="AUTOCOMMIT", poolclass=NullPool).connect() as own:
        for statement in statements:
            own.exec_driver_sql(statement)


@pytest.fixture(scope="module")
def postgres():
    """A PostgreSQL of our own, since it must ask for passwords and have users made in it."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb, port = Path(installed[-1] if installed else program("initdb")), free_port()
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("s3cret")
        if user:
            shutil.chown(folder, "nobody")
        create = [initdb, "-D", "data", "-U", "owner", "--pwfile=password", "--no-sync"]
        create += ["--auth=scram-sha-256", "--locale=C", "--encoding=UTF8"]
        subprocess.run(create, cwd=folder, check=True, capture_output=True, **user)
        serve = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-F"]
        log = Path(folder, "log")
        with running([*serve, "-k", ""], log, port=port, cwd=folder, **user) as server:
            eventually(lambda: "ready to accept" in log.read_text())
            url = f"postgresql+psycopg://owner:s3cret@127.0.0.1:{port}/postgres"
            open_store(url, create=True).close()
            yield make_url(url)
            # SIGTERM would wait for every client, and SIGKILL leave shared memory behind.
            server.send_signal(signal.SIGQUIT)
            server.wait(60)


@pytest.mark.parametrize("kind", ["postgresql", "mysql"])
def test_a_port_that_refuses_is_told_from_one_that_never_answers(kind):
    with closing(socket.socket()) as own:
        own.bind(("127.0.0.1", 0))
        url = f"{kind}://u:s3cret@127.0.0.1:{own.getsockname()[1]}/d"
        assert "the connection was refused" in diagnosis(url)
        own.listen()
        limit = "connect_timeout=2" if kind == "postgresql" else "read_timeout=1"
        assert "did not answer in time" in diagnosis(f"{url}?{limit}")
    socket_file = f"{'host' if kind == 'postgresql' else 'unix_socket'}={Path.cwd()}/s"
    assert "the connection was refused" in diagnosis(f"{kind}://u@/d?{socket_file}")


def test_an_unknown_host_is_recognised_in_either_drivers_words():
    url = make_url("postgresql://")
    for words in (
        "failed to resolve host 'db': [Errno -2] Name or service not known",
        "Can't connect to MySQL server on 'db' ([Errno -2] Name or service not known)",
    ):
        assert explain(OSError(words), url)[0].startswith("the host's name is unknown")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:p@s3cret@127.0.0.1/d",
        "u:s3cret@127.0.0.1/d",
        "postgresql://u:s3cret@127.0.0.1/d?port=x",
        "mysql://u:s3cret@127.0.0.1/d?connect_timeout=x",
    ],
)
def test_a_url_that_cannot_be_read_is_not_repeated(url):
    assert "database-url" in diagnosis(url)


@on_servers
def test_an_unknown_database_is_told_from_one_with_no_tables(empty_url):
    url = make_url(empty_url)
    assert "the database does not exist" in diagnosis(url.set(database=f"{url.database}_timeout"))
    assert "run `decision db upgrade`" in diagnosis(url)
    assert not inspect(create_engine(url, poolclass=NullPool)).get_table_names()


def test_a_wrong_password_on_postgresql(postgres):
    for url in (
        postgres.set(password="not-the-s3cret"),
        postgres.set(password="").update_query_dict({"password": "not-the-s3cret"}),
    ):
        assert "the user or the password is wrong" in diagnosis(url)


@on_mariadb
def test_a_wrong_password_on_mariadb(empty_url):
    assert "the password is wrong" in diagnosis(make_url(empty_url).set(password="not-the-s3cret"))


def test_a_missing_right_and_a_read_only_server_are_found_before_any_write(postgres):
    execute(postgres, "CREATE USER readonly PASSWORD 's3cret'")
    reader = postgres.set(username="readonly")
    assert "lacks a right (permission denied for table decision_alembic" in diagnosis(reader)
    execute(postgres, "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO readonly")
    assert "lacks a right" in diagnosis(reader)
    execute(postgres, "GRANT DELETE ON ALL TABLES IN SCHEMA public TO readonly")
    assert "USAGE ON SEQUENCE public.decision_audit_id_seq" in diagnosis(reader)
    execute(postgres, "GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO readonly")
    doctor("--database-url", reader.render_as_string(hide_password=False))
    execute(postgres, "ALTER USER readonly SET default_transaction_read_only = on")
    assert "the database is read-only" in diagnosis(reader)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_an_encoding_that_cannot_hold_every_id(postgres, encoding):
    name = encoding.lower()
    execute(postgres, f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")
    url = postgres.set(database=name)
    open_store(url.render_as_string(hide_password=False), create=True).close()
    assert "ENCODING 'UTF8'" in diagnosis(url)


@pytest.mark.parametrize("empty_url", ["postgresql"], indirect=True)
def test_a_collation_that_ignores_case_on_postgresql(empty_url):
    open_store(empty_url, create=True).close()
    execute(
        empty_url,
        "CREATE COLLATION loose (provider=icu, locale='und-u-ks-level2', deterministic=false)",
        "ALTER TABLE decision_record ALTER subject TYPE varchar(128) COLLATE loose",
    )
    assert "decision_record.subject takes different ids" in diagnosis(empty_url)


@on_mariadb
def test_the_fix_for_a_loose_collation_on_mariadb_works(database_url):
    loosen = "ALTER TABLE decision_cell CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci"
    execute(database_url, loosen)
    message, _, fix = diagnosis(database_url).partition("Fix: ")
    assert "utf8mb4_general_ci in decision_cell" in message
    execute(database_url, fix)
    doctor("--database-url", database_url)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        ("UPDATE decision_alembic_version SET version_num = '9999'", "upgrade the shadow-decision"),
        ("DROP TABLE decision_outcome", "a table or a column is missing"),
        ("ALTER TABLE decision_record RENAME COLUMN detail TO x", "a table or a column is missing"),
    ],
)
def test_a_schema_that_is_not_this_releases(database_url, damage, words):
    execute(database_url, damage)
    assert words in diagnosis(database_url)
