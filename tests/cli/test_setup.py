import json
import sqlite3
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner
from sqlalchemy import make_url

from decision.cli.main import main
from decision.runtime.setup.config import load_settings
from decision.store.schema import open_store


def run(*arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_init_writes_a_file_and_a_store_and_keeps_an_edited_file():
    assert "Wrote decision.yaml" in run("init")
    open_store("sqlite:///decision.db").close()
    Path("decision.yaml").write_text("database-url: sqlite:///mine.db")
    assert "mine.db" in run("init")
    assert Path("decision.yaml").read_text() == "database-url: sqlite:///mine.db"


def test_init_writes_the_address_but_no_password(empty_url):
    run("init", "--database-url", empty_url, "--config", "conf/layer.yaml")
    written = make_url(load_settings("conf/layer.yaml").database_url)
    assert (written.database, written.password) == (make_url(empty_url).database, None)


def test_upgrade_says_which_database_it_changed_and_may_run_again(empty_url):
    first, second = (
        json.loads(run("db", "upgrade", "--database-url", empty_url, "--json")) for _ in "12"
    )
    assert (first["changed"], second["changed"]) == (True, False)
    assert make_url(empty_url).database in first["database"]
    open_store(empty_url).close()


def test_the_printed_sql_makes_a_store():
    ddl = run("db", "upgrade", "--sql")
    assert not list(Path().iterdir())
    with closing(sqlite3.connect("decision.db")) as connection:
        connection.executescript(ddl)
    assert "already" in run("db", "upgrade")
