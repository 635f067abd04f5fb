import subprocess
import sys
from pathlib import Path

import pytest
from django.db import connection
from sqlalchemy import make_url

from decision import ConfigError, Mode, Settings
from decision.contrib.django.settings import database_url
from tests.support.django_projects import entry_for
from tests.support.needs import ROOT

ENTRY = {"NAME": "app", "USER": "", "PASSWORD": "", "HOST": "", "PORT": "", "OPTIONS": {}}


def sqlite():
    return {"default": entry_for("sqlite:///app.sqlite3")}


@pytest.mark.parametrize(
    "written", [{"mode": "off"}, Settings(mode="OFF"), "d.yaml", Path("d.yaml")]
)
def test_the_setting_is_any_kind_of_configuration(project, written):
    Path("d.yaml").write_text("mode: OFF")
    assert project(sqlite(), DECISION=written).settings.mode is Mode.OFF


def test_with_no_setting_the_defaults_hold(project):
    assert project(sqlite()).settings == Settings()


def test_on_sqlite_the_store_is_a_file_of_its_own(project):
    layer = project(sqlite(), DECISION={"shared-database": True}, DECISION_DATABASE="default")
    assert layer.database.file == Path("app.decision.db").absolute()
    assert not layer.settings.shared_database
    assert connection.connection is None


def test_the_environment_beats_the_settings(project, monkeypatch):
    monkeypatch.setenv("DECISION_DATABASE_URL", "sqlite:///elsewhere.db")
    assert project(sqlite(), DECISION_DATABASE="default").database.file.name == "elsewhere.db"


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (
            {"DECISION": {"MODE": "OFF"}},
            "settings.DECISION: unknown key 'MODE'; did you mean 'mode'",
        ),
        ({"DECISION": ["mode"]}, "settings.DECISION: should be a mapping"),
        ({"DECISION": "d.yaml"}, "d.yaml: timeout-ms: "),
        ({"DECISION_DATABASE": "defualt"}, "DECISION_DATABASE: .* did you mean 'default'"),
        ({"DECISION_DATABASE": {"PASSWORD": "x"}}, "should be a key of DATABASES; known: default$"),
    ],
)
def test_a_mistake_names_its_place(project, written, message):
    Path("d.yaml").write_text("timeout-ms: 0")
    with pytest.raises(ConfigError, match=message):
        project(sqlite(), **written)


def test_any_password_survives_the_url():
    given = {"USER": "a@b", "PASSWORD": "p@ss/w:%40 ?#é", "HOST": "::1", "PORT": "5433"}
    url = make_url(database_url("postgresql", ENTRY | given))
    assert (url.username, url.password, url.host, url.port) == (
        "a@b",
        given["PASSWORD"],
        "::1",
        5433,
    )


@pytest.mark.parametrize(
    ("vendor", "given", "query"),
    [
        ("postgresql", {"HOST": "/run/pg"}, {"host": "/run/pg"}),
        ("mysql", {"HOST": "/run/my.sock"}, {"unix_socket": "/run/my.sock"}),
        (
            "postgresql",
            {"OPTIONS": {"sslmode": "require", "pool": True, "assume_role": "app owner"}},
            {"sslmode": "require", "assume_role": "app owner"},
        ),
        ("postgresql", {"HOST": "a,b", "PORT": 6432}, {"host": "a,b", "port": "6432,6432"}),
        (
            "mysql",
            {"OPTIONS": {"read_timeout": 5, "ssl_mode": "REQUIRED"}},
            {"ssl_mode": "REQUIRED"},
        ),
        (
            "mysql",
            {"OPTIONS": {"ssl": {"ca": Path("/ca.pem")}, "init_command": "SET sql_mode=''"}},
            {"ssl_ca": "/ca.pem"},
        ),
    ],
)
def test_the_options_that_reach_the_server_are_kept(vendor, given, query):
    url = make_url(database_url(vendor, ENTRY | given))
    assert (url.host, url.database, url.query) == (None, "app", query)


@pytest.mark.parametrize(
    ("vendor", "options", "cause"),
    [("oracle", {}, "it is oracle"), ("mysql", {"auth_plugin": "ldap"}, "'auth_plugin'")],
)
def test_a_database_that_cannot_be_reached_in_the_same_way_is_refused(vendor, options, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*database-url"):
        database_url(vendor, ENTRY | {"OPTIONS": options})


def test_the_package_loads_no_framework():
    code = "import sys; from decision import *; print({'django', 'celery'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"
