"""Workers of two releases share one store, before, during and after an additive migration."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner
from sqlalchemy import update
from starlette.testclient import TestClient

from decision import Score
from decision.cli.main import main
from decision.dashboard import create_app
from decision.store import schema, tables
from decision.store.db.database import Database
from tests.support.hosts import counted, environment, finish, on, write_host
from tests.support.layers import TEAM, stored_records
from tests.support.needs import ROOT
from tests.support.releases import first_release, later_release

# It checks the schema ten times a second, where a real worker does so every ten seconds.
WORKER = """
import select
from collections import Counter

assert layer.ready()
scenario.rollout(100, reason="test", force=True)
print("serving", flush=True)
reasons = Counter()
while True:
    last = select.select([sys.stdin], [], [], 0.1)[0]
    layer.database.prepare_again()
    reasons[scenario.decide("old", subject=reasons.total()).reason] += 1
    if last:
        break
scenario.label("new", subject=0)
assert layer.flush() and layer.report(scenario).wins == 1
print(*reasons, reasons.total())
"""


def run(release, url, *arguments, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    variables = environment(url, PYTHONPATH=str(release))
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=variables, text=True, **pipes, **options)


@pytest.mark.parametrize("old", ["0.1.0", "this"])
@on("sqlite", "postgresql", "mariadb")
def test_a_rollout_is_served_right_through_a_later_releases_migration(empty_url, old, tmp_path):
    earlier = ROOT if old == "this" else first_release(tmp_path / "first")
    later = later_release(tmp_path / "later")
    finish(run(earlier, empty_url, "-m", "decision", "db", "upgrade"))
    worker = run(earlier, empty_url, write_host(WORKER, "worker"))
    assert worker.stdout.readline() == "serving\n", finish(worker)

    upgraded, _ = finish(run(later, empty_url, "-m", "decision", "db", "upgrade"))
    newer = write_host('assert layer.ready(); print(scenario.decide("old").value)')
    assert ".999" in upgraded and finish(run(later, empty_url, newer))[0] == "new\n"

    output, log = finish(worker)
    reason, calls = output.split()
    assert (reason, log) == ("PROPOSED", "")
    with closing(Database(empty_url)) as db:
        assert counted(db) == {"PROPOSED": int(calls) + 1}
        assert schema.upgrade(db) is False


@on("sqlite", "postgresql", "mariadb")
def test_the_printed_ddl_of_an_addition_applies_to_this_schema(db, database_url, tmp_path):
    later, start = later_release(tmp_path / "later"), schema.REVISIONS[-1]
    command = ["-m", "decision", "db", "upgrade", "--sql", "--from", start]
    ddl, _ = finish(run(later, database_url, *command))
    with db.read() as connection:
        for statement in filter(str.strip, ddl.split(";\n")):
            connection.exec_driver_sql(statement)
    assert schema.revision(db).endswith(".999")
    schema.check(db)


def test_a_release_waits_for_its_own_additions(db, monkeypatch):
    monkeypatch.setattr(schema, "REVISIONS", (*schema.REVISIONS, "0001.999"))
    with pytest.raises(schema.SchemaError, match="too old for this library"):
        schema.check(db)


@pytest.fixture
def scenario(make_layer):
    layer = make_layer(margin=0.25, guardrails={"window": 77})
    scenario = layer.scenario("S", TEAM, rule=lambda request: "billing")
    for n in range(40):
        scenario.decide("tech", subject=n)
        scenario.label("billing", subject=n)
    assert layer.flush()
    layer.close()
    return scenario


def rewrite(db, table, **values):
    with db.write() as connection:
        connection.execute(update(table).values(**values))


def edit(db, column, change):
    [stored] = db.column(tables.version.select().with_only_columns(tables.version.c[column]))
    rewrite(db, tables.version, **{column: json.dumps(change(json.loads(stored)))})


def everything_reads(layer):
    """Runs each reader, and gives the report."""
    url, runner = layer.database.shown_url, CliRunner()
    for command in ("status", "export S", "calibrate S", "report S --html S.html", "rollback S"):
        done = runner.invoke(main, [*command.split(), "--database-url", url])
        assert done.exit_code == 0, (command, done.output, done.exception)
    with TestClient(create_app(layer, token="t" * 32), "http://127.0.0.1") as browser:
        browser.headers["authorization"] = f"Bearer {'t' * 32}"
        pages = ["", "/matrix", "/records", "/review"]
        for path in ["/", "/audit", *(f"/scenarios/S{page}" for page in pages)]:
            assert browser.get(path).status_code == 200, path
    return json.loads(runner.invoke(main, ["report", "S", "--json", "--database-url", url]).output)


def test_policy_keys_and_values_of_a_later_release_are_passed_over(scenario):
    db = scenario.layer.database
    later = {"costs": {"tech": 5}, "timeout_ms": 10**9}
    edit(db, "policy", lambda p: p | later | {"guardrails": p["guardrails"] | {"drift": 1}})
    edit(db, "question", lambda question: question | {"aliases": {}})
    report = everything_reads(scenario.layer)
    assert (report["verdict"], report["margin"], report["wins"]) == ("PASS", 0.25, 40)


def test_a_kind_of_question_of_a_later_release_is_shown_and_never_passed(scenario, make_layer):
    db = scenario.layer.database
    edit(db, "question", lambda _: {"kind": "ranking", "prompt": "", "version": "1", "top": 3})
    report = everything_reads(scenario.layer)
    assert (report["verdict"], report["cause"], report["wins"]) == ("INSUFFICIENT", "TOO_NEW", 40)

    layer = make_layer()
    older = layer.scenario("S", Score("How much?", 0, 9), rule=lambda request: 2)
    older.decide(1, subject="own")
    older.label(2, subject="own")
    records = stored_records(layer)
    assert [(one.baseline, one.label) for one in records[-2:]] == [("tech", "billing"), (1, 2)]


def test_words_of_a_later_release_are_passed_on_and_its_mode_serves_nothing(scenario, make_layer):
    db = scenario.layer.database
    layer = make_layer()
    running = layer.scenario("S", TEAM, rule=lambda request: "billing")
    running.rollout(100, reason="test", force=True)
    layer.close()
    for table in (tables.control, tables.audit, tables.record, tables.cell):
        rewrite(db, table, mode="TRIAL")
    for table in (tables.record, tables.cell):
        rewrite(db, table, reason="CACHED")
    [cell] = db.column(tables.cell.select().with_only_columns(tables.cell.c.id))
    with db.write() as connection:
        for tally in ("judged", "win.second"):
            connection.execute(tables.count.insert().values((cell, tally, 500_000, 7, 0)))

    layer = make_layer()
    running = layer.scenario("S", TEAM, rule=lambda request: "billing")
    assert layer.ready() and running.mode == "SHADOW"
    assert {(one.mode, one.reason) for one in layer.records("S")} == {("TRIAL", "CACHED")}
    report = everything_reads(scenario.layer)
    assert (report["reasons"], report["evidence"]["ordinary"]["wins"]) == ({"CACHED": 40}, 40)
