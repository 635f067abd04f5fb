"""Files of labels, taken a few rows at a time, against a plain reading of the same rows."""

from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from random import Random

import pytest
from sqlalchemy import event, select

from decision import Score
from decision.core.clock import HOUR_US
from decision.evidence.label_files import label_file
from decision.store import catalog, tables
from decision.store.rows import LabelRow, unit_key
from decision.store.write.labels import store_labels
from decision.store.write.spool import Spool
from tests.support.trials import NAME, Desk

TEAMS = ["billing", "tech", "sales"]


@pytest.fixture(autouse=True)
def few_at_a_time(monkeypatch):
    for name, size in {
        "store.write.spool._RUN_ROWS": 30,
        "store.write.spool._BLOCK_ROWS": 4,
        "store.write.imports._STEP": 23,
        "store.write.targets._SUBJECTS_AT_ONCE": 5,
        "evidence.label_files._BATCH_ROWS": 11,
        "evidence.label_files.ROWS_AT_ONCE": 60,
    }.items():
        monkeypatch.setattr(f"decision.{name}", size)


def busy_desk(make_layer, database_url, random):
    """Customers come back, one of them very often, and a call with the same facts is a retry."""
    desk = Desk(make_layer, database_url=database_url)
    for _ in range(400):
        subject, workspace = random.randrange(60), random.choice(["default", "a", "b"])
        if random.random() < 0.4:
            subject, workspace = "heavy", "a"
        answer, baseline = random.choices(TEAMS, k=2)
        n = random.randrange(500 if subject == "heavy" else 3)
        desk.send(1, answer, baseline=baseline, subject=subject, workspace=workspace, k=n)
    desk.flush()
    return desk


def records_of(db):
    return db.rows(select(tables.record).order_by(tables.record.c.created_us, tables.record.c.id))


def assert_counts_equal_a_recount(db):
    cells = {cell.id: cell for cell in db.rows(select(tables.cell))}
    counts, units, draws = Counter(), Counter(), Counter()
    for row in records_of(db):
        if row.label is None and not row.sampled:
            assert row.result is None
            continue
        right = (row.baseline == row.label, row.effective == row.label)
        result = {(0, 0): "neither", (0, 1): "win", (1, 0): "loss", (1, 1): "both"}[right]
        assert row.result == (result if row.label else "skipped")
        retried, drawn = row.retry_key is None, bool(row.sampled)
        tally = row.result + ".sampled" * drawn + ".retried" * retried
        for cell in filter(None, (row.cell_id, cells[row.cell_id].pooled_id)):
            counts[cell, tally, row.created_us // HOUR_US] += 1
        if row.baseline != row.effective and not retried:
            draws[row.workspace] += drawn
            if row.label:
                net = right[1] - right[0]
                for place, n in enumerate((1, net, drawn, drawn * net)):
                    units[row.workspace, unit_key(row.subject), place] += n
    stored = db.rows(select(tables.count).where(tables.count.c.tally.not_in(["calls", "retried"])))
    assert Counter({row[:3]: row.n for row in stored}) == counts and len(counts) > 20
    stored = db.rows(select(tables.unit))
    assert Counter({(*r[2:4], place): n for r in stored for place, n in enumerate(r[4:])}) == units
    assert Counter({row.workspace: row.n for row in db.rows(select(tables.draw))}) == draws


def random_file(path, records, random, with_ids):
    """Gives the labels of each record that it names, and how many rows are about none."""
    latest = {(row.workspace, row.subject): row.id for row in records}
    lines, given, unknown = ["id,subject,workspace,label"], defaultdict(list), 0
    for row in random.choices(records, k=200):
        value = random.choice([*TEAMS, ""])
        if random.random() < 0.05:
            lines.append(f",{row.subject},elsewhere,tech")
            unknown += 1
        elif with_ids and random.random() < 0.5:
            lines.append(f"{row.id},,,{value}")
            given[row.id].append(value)
        else:
            lines.append(f",{row.subject},{row.workspace},{value}")
            given[latest[row.workspace, row.subject]].append(value)
    path.write_text("\n".join(line if with_ids else line.partition(",")[2] for line in lines))
    return given, unknown


def test_files_give_each_record_its_label_and_the_counts_follow(make_layer, database_url, tmp_path):
    random, path = Random(1), tmp_path / "labels.csv"
    db = busy_desk(make_layer, database_url, random).db
    records, labels, drawn = records_of(db), {}, set()
    for with_ids, sampled in [(False, False), (True, False), (False, True), (True, True)]:
        given, unknown = random_file(path, records, random, with_ids)
        done = label_file(db, catalog.current(db, NAME), path, sampled=sampled)
        conflicts = 0
        for id_, values in given.items():
            if distinct := set(filter(None, values)):
                labels[id_] = min(distinct) if len(distinct) == 1 else None
                conflicts += len([*filter(None, values)]) * (len(distinct) > 1)
        drawn.update(given if sampled else ())
        assert (done.rows, done.unknown, done.conflicts) == (200, unknown, conflicts)
        assert [(row.label, bool(row.sampled)) for row in records_of(db)] == [
            (labels.get(row.id), row.id in drawn) for row in records
        ]
        assert_counts_equal_a_recount(db)


def test_two_importers_and_the_host_at_once_leave_the_counts_right(
    make_layer, database_url, tmp_path, monkeypatch
):
    monkeypatch.setattr("decision.store.write.imports._TURN_S", 0)
    random, paths = Random(2), [tmp_path / "one.csv", tmp_path / "other.csv"]
    desk = busy_desk(make_layer, database_url, random)
    records, declared = records_of(desk.db), catalog.current(desk.db, NAME)
    for path in paths:
        random_file(path, records, random, True)
    with ThreadPoolExecutor() as pool:
        running = pool.map(lambda path: label_file(desk.db, declared, path), paths)
        for row in random.choices(records, k=100):
            desk.scenario.label(random.choice(TEAMS), subject=row.subject, workspace=row.workspace)
        desk.flush()
        assert all(done.stored for done in running)
    assert_counts_equal_a_recount(desk.db)


def test_labels_that_all_differ_each_reach_their_record(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url, question=Score("Risk?", 0, 1))
    made = desk.send(50, 0.5, baseline=0.1)
    desk.flush()
    values = [min(n / 40, 1.0) for n in range(50)]
    codes = map(desk.scenario.question.encode, values)
    rows = [
        LabelRow(NAME, "", None, one.id, code, False, None, 0)
        for one, code in zip(made, codes, strict=True)
    ]
    assert store_labels(desk.db, rows).stored == 50
    assert [record.label for record in desk.layer.records(NAME)] == values


@pytest.mark.parametrize(("active", "commits"), [(False, 1), (True, 10)])
def test_beside_an_active_worker_sqlite_is_locked_for_a_few_labels_at_a_time(
    make_layer, monkeypatch, active, commits
):
    monkeypatch.setattr("decision.store.write.imports._TURN_S", 600)
    monkeypatch.setattr("decision.store.write.imports._STEP_BESIDE_ACTIVE", 5)
    desk = Desk(make_layer)
    made = desk.send(50, "tech")
    desk.flush()
    desk.layer.close()
    now_us, mode = desk.db.clock.micros(), "ACTIVE" if active else "SHADOW"
    catalog.announce(desk.db, [catalog.Worker("w", "OTHER", "host", 1, "v", mode, 5, 0, now_us)])
    seen = []
    event.listen(desk.db.engine, "commit", seen.append)
    rows = [LabelRow(NAME, "", None, one.id, "tech", False, None, 0) for one in made]
    assert (store_labels(desk.db, rows).stored, len(seen)) == (50, commits)


@pytest.mark.parametrize("size", [0, 29, 30, 500])
def test_a_spool_gives_back_its_rows_in_order(size):
    random = Random(size)
    rows = [(random.choice("aé😀"), random.getrandbits(63), None) for _ in range(size)]
    with closing(Spool()) as spool:
        for start in range(0, size, 10):
            spool.add(iter(rows[start : start + 10]))
        assert (list(spool), spool.size) == (sorted(rows), size)
