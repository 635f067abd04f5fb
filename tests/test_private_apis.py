"""What the library takes from other packages that they do not promise. See docs/development.md."""

import importlib
import inspect
import sys
import threading

import pytest
from sqlalchemy.orm import Session

from decision import StoreError
from decision.store import tables
from decision.store.db import timeouts
from decision.store.db.bulk import Bulk
from decision.store.db.database import read_limit_s
from decision.store.db.statements import upsert
from tests.support.hosts import on
from tests.support.needs import ROOT, module

PLACES = {
    "._read_timeout": "store/db/timeouts.py",
    '"_sock"': "store/db/timeouts.py",
    "super().wait(": "store/db/timeouts.py",
    "_current_frames": "store/db/forks.py",
    '" VALUES ("': "store/db/bulk.py",
    "setattr(session": "runtime/recording/sqlalchemy_session.py",
    "._read_event": "core/green.py",
    "gevent._hub_local": "core/green.py",
    "_prefetched_objects_cache": "core/orm.py",
    ".callables": "core/orm.py",
    "_TestState": "contrib/django/layer.py",
    "anyio._backends": "providers/remote/wire.py",
    "_get_running_loop": "runtime/threads/greenlets.py",
    "_set_running_loop": "runtime/threads/greenlets.py",
    "already_patched": "core/threads.py",
    "_sa_class_manager": None,
    "__pydantic_fields_set__": "core/kinds.py",
    "_value2member_map_": "core/typed_json/reading.py",
    "ModelState()": "core/orm.py",
    "histogram._buckets": "runtime/metrics.py",
}


@pytest.mark.parametrize(("use", "place"), PLACES.items())
def test_each_is_used_in_one_file_or_gave_way_to_a_public_form(use, place):
    source = ROOT / "decision"
    found = [file for file in source.rglob("*.py") if use in file.read_text("utf-8")]
    assert found == ([source / place] if place else [])


@on("postgresql", "mariadb")
def test_a_drivers_wait_can_be_limited(db):
    sleep = "SELECT pg_sleep(20)" if db.dialect == "postgresql" else "SELECT SLEEP(20)"
    limit = read_limit_s.set(0.2)
    try:
        with pytest.raises(StoreError), db.read() as connection:
            connection.exec_driver_sql(sleep)
    finally:
        read_limit_s.reset(limit)


@on("postgresql", "mariadb")
def test_a_drivers_socket_can_be_watched(db):
    with db.driver() as connection:
        assert timeouts.socket_of(connection).fileno() > 2


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql", "mysql"])
def test_compiled_sql_splits_at_its_values(dialect):
    sql = Bulk(lambda db: upsert(db, tables.count, add=["n"])).sql(dialect, 2)
    row = ",".join(["?" if dialect == "sqlite" else "%s"] * len(tables.count.c))
    assert f" VALUES ({row}),({row}) " in sql and "UPDATE" in sql


def test_a_sessions_methods_can_be_replaced():
    for name in ("rollback", "close", "reset"):
        assert callable(getattr(Session, name))
        setattr(session := Session(), name, lambda: "replaced")
        assert getattr(session, name)() == "replaced"


def test_django_marks_a_test_run():
    utils = module("django.test.utils")
    assert "_TestState.saved_data" in inspect.getsource(utils.setup_test_environment)


def test_anyios_backend_can_be_imported_early():
    module("anyio")
    assert importlib.import_module("anyio._backends._asyncio")


def test_python_shows_the_frames_of_threads():
    assert sys._current_frames()[threading.get_ident()].f_code.co_filename == __file__
