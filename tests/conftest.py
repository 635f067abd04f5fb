import os
import sqlite3

import pytest
from hypothesis import HealthCheck, settings
from sqlalchemy import Pool, event

from tests.support import databases
from tests.support.needs import ROOT

pytest_plugins = ["pytester", "tests.support.llama"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@event.listens_for(Pool, "connect")
def _with_the_usual_limit_of_old_sqlite(connection, _):
    """conda-forge builds it with a higher one than distributions did."""
    if isinstance(connection, sqlite3.Connection) and sqlite3.sqlite_version_info < (3, 32):
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)


@pytest.fixture(autouse=True)
def _own_folder_and_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("DECISION_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="session", autouse=True)
def _stop_servers_at_the_end():
    with databases.until_the_end:
        yield


@pytest.hookimpl(tryfirst=True)  # Before `-m` reads the marks.
def pytest_collection_modifyitems(items):
    """PgBouncer and MySQL proper are for the tests that are about the database."""

    def is_wanted(item):
        kind = item.callspec.params.get("empty_url") if hasattr(item, "callspec") else None
        folder = item.path.relative_to(ROOT / "tests").parts[0]
        return kind not in databases.OWN_SERVERS or folder in (
            "store",
            "production",
            "compatibility",
        )

    items[:] = filter(is_wanted, items)
    for item in items:
        limit = item.get_closest_marker("timeout")
        # uWSGI has to be compiled.
        if "llama" in item.fixturenames or "uwsgi" in item.name or (limit and limit.args[0] >= 900):
            item.add_marker("slow")


@pytest.fixture(params=["sqlite", *databases.SERVERS, *databases.OWN_SERVERS])
def empty_url(request, tmp_path):
    """A database with no tables, on each kind of server. Beside `db`, it is that one's URL."""
    if "db" in request.fixturenames and request.param != "sqlite":
        yield databases.migrated_database(request.param)
    else:
        with databases.empty_database(request.param, tmp_path) as url:
            yield url


@pytest.fixture
def db(empty_url):
    """A migrated `Database`, on each kind of server."""
    from decision.store.db.database import Database
    from decision.store.schema import upgrade

    database = Database(empty_url)
    upgrade(database)
    yield database
    database.close()


@pytest.fixture
def database_url(db, empty_url):
    """The URL of a migrated database, on each kind of server."""
    return empty_url


@pytest.fixture
def make_layer(tmp_path):
    """Builds layers from keyword settings, on a SQLite file by default, and closes them."""
    from prometheus_client import CollectorRegistry

    from decision import DecisionLayer

    layers = []

    def make(config=None, *, providers=None, registry=None, context=(), clock=None, **written):
        # Generous limits: a busy machine must not turn a right answer into a timeout.
        defaults = {
            "database_url": f"sqlite:///{tmp_path / 'decision.db'}",
            "timeout_ms": 10_000,
            "store_timeout_ms": 20_000,
        }
        chosen = {key.replace("-", "_"): value for key, value in (config or {}).items()}
        layer = DecisionLayer(
            defaults | chosen | written,
            providers=providers,
            registry=registry or CollectorRegistry(),
            context=context,
            **({"clock": clock} if clock else {}),
        )
        layers.append(layer)
        return layer

    yield make
    for layer in layers:
        layer.close(timeout=2)
