import csv
import json
from pathlib import Path

import pytest
from sqlalchemy import func, select

from decision import Boolean, Choice
from decision.store import tables
from tests.support.trials import NAME, Desk


def label(desk, text, *options, name="labels.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return desk.cli("label", NAME, name, *options)


def history(desk):
    with desk.db.read() as connection:
        return connection.scalar(select(func.count()).select_from(tables.label))


def test_bad_lines_are_named_good_ones_are_kept_and_a_second_run_changes_nothing(
    make_layer, database_url
):
    desk = Desk(make_layer, database_url=database_url)
    desk.send(5, "tech")
    text = "subject,label\n0,tech\n77,tech\n1,legal\n2,billing\n3,\n,tech\n4,tech,x\na\0b,tech\n"
    for stored, repeated in [(2, 0), (0, 2)]:
        result = label(desk, text, "--json")
        assert result.exit_code == 2
        figures = {"stored": stored, "repeated": repeated, "blank": 1, "unknown": 1, "illegal": 4}
        assert json.loads(result.stdout) == {"database": desk.db.shown_url, "rows": 8, **figures}
        lines = sorted(result.stderr.splitlines())
        assert [line.split(":")[0] for line in lines] == [
            f"labels.csv, line {number}" for number in (3, 4, 7, 8, 9)
        ]
        assert "unknown subject" in lines[0] and "expected one of billing" in lines[1]
        report = desk.report()
        assert (report.labelled, report.wins, report.losses, history(desk)) == (2, 1, 1, 2)
    desk.send(1, "tech", subject=77)
    assert desk.report().labelled == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "\ufeffLabels of May\r\n\r\nSubject;Label\r\n0; TECH \r\n\r\n1;Billing\r\n"),
        ("labels.jsonl", '{"subject": 0, "label": "tech"}\n{"subject": "1", "label": "billing"}\n'),
    ],
)
def test_files_as_people_save_them_give_the_same_labels(make_layer, name, text):
    desk = Desk(make_layer)
    desk.send(2, "tech")
    result = label(desk, text, name=name)
    assert result.exit_code == 0 and desk.db.shown_url in result.stdout
    assert [record.label for record in desk.layer.records(NAME)] == ["tech", "billing"]


def test_a_row_is_found_by_id_or_by_subject_within_its_workspace(make_layer):
    desk = Desk(make_layer)
    (by_id,) = desk.send(1, subject="t", workspace="a")
    desk.send(1, subject="t", workspace="b")
    desk.send(1, subject="t", workspace="c")
    text = f"id,subject,workspace,label\n{by_id.id},,,tech\n,t,b,sales\n,t,,billing\n"
    assert label(desk, text, "--workspace", "c").exit_code == 0
    labels = [record.label for record in desk.layer.records(NAME, workspace=None)]
    assert labels == ["tech", "sales", "billing"]


def test_a_subject_that_a_spreadsheet_rewrote_is_explained(make_layer):
    result = label(Desk(make_layer), "subject,label\n1.23E+15,tech\n")
    assert result.exit_code == 2 and "save that column as text" in result.stderr


def test_a_file_without_a_key_column_is_refused(make_layer):
    result = label(Desk(make_layer), "ticket,label\n1,tech\n")
    assert result.exit_code == 2 and "no column named subject or id" in result.stderr


def test_a_blank_in_a_random_sample_counts_against_it(make_layer):
    desk = Desk(make_layer)
    desk.send(500, "tech")
    rows = "".join(f"{n},{'tech' if n % 2 else ''}\n" for n in range(200))
    assert label(desk, f"subject,label\n{rows}", "--sampled").exit_code == 0
    report = desk.report()
    assert (report.evidence.sampled.wins, report.evidence.unanswered) == (100, 100)
    assert report.verdict == "INSUFFICIENT"


def test_a_draw_that_finds_no_change_asks_for_no_labels(make_layer):
    desk = Desk(make_layer)
    desk.send(3, "tech")
    assert "Fill in" in desk.cli("label", NAME, "all.csv", "--draw", 9).stderr
    assert label(desk, "subject,label\n0,tech\n1,tech\n2,tech\n").exit_code == 0
    assert "nothing to fill in" in desk.cli("label", NAME, "none.csv", "--draw", 9).stderr


def test_a_drawn_file_filled_in_earns_a_pass_and_is_never_overwritten(make_layer):
    desk = Desk(make_layer)
    desk.send(1000, "tech")
    assert desk.cli("label", NAME, "draw.csv", "--draw", 40).exit_code == 0
    assert desk.cli("label", NAME, "draw.csv", "--draw", 40).exit_code == 2
    rows = list(csv.DictReader(Path("draw.csv").read_text().splitlines()))
    filled = "id,label\n" + "".join(f"{row['id']},tech\n" for row in rows)
    assert label(desk, filled).exit_code == 0
    report = desk.report()
    assert (report.evidence.sampled.wins, report.verdict) == (40, "PASS")


@pytest.mark.parametrize("order", [1, -1])
def test_rows_that_contradict_each_other_are_named_and_leave_no_label(
    make_layer, monkeypatch, order
):
    monkeypatch.setattr("decision.evidence.label_files._BATCH_ROWS", 7)
    desk = Desk(make_layer)
    decisions = desk.send(42, "tech")
    desk.scenario.label("tech", subject=0)
    one = [f",{n},tech\n" for n in range(42)]
    other = [f"{decision.id},,billing\n" for decision in decisions[:40]] + [",41,TECH\n"]
    for stored in (2, 0):
        result = label(desk, "id,subject,label\n" + "".join([*one, *other][::order]), "--json")
        figures = json.loads(result.stdout)
        assert (result.exit_code, figures["conflicts"], figures["rows"]) == (2, 80, 83)
        assert (figures["stored"], figures["repeated"]) == (stored, 3 - stored)
        assert result.stderr.count(": conflict: line ") == 80
        report = desk.report()
        assert (report.wins, report.losses, report.evidence.unlabelled) == (2, 0, 40)
    assert label(desk, "subject,label\n0,billing\n").exit_code == 0
    assert desk.report().losses == 1


def test_a_conflict_in_a_random_sample_counts_against_it(make_layer):
    desk = Desk(make_layer)
    desk.send(2, "tech")
    assert label(desk, "subject,label\n0,tech\n1,\n0,billing\n1,tech\n", "--sampled").exit_code == 2
    evidence = desk.report().evidence
    assert (evidence.sampled.wins, evidence.unanswered) == (1, 1)


@pytest.mark.parametrize(
    ("question", "answer"), [(Boolean("Approve?"), True), (Choice("Tier?", ["0", "1"]), "1")]
)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", ",subject,workspace,label\n0,1041.0,7.0,1.0\n1,2.0,7,1.0\n2,5.0,7.0,\n"),
        (
            "a.jsonl",
            "".join(f'{{"subject":{n},"workspace":7,"label":1.0}}\n' for n in (1041.0, 2.0)),
        ),
    ],
)
def test_whole_numbers_as_pandas_writes_them(make_layer, question, answer, name, text):
    desk = Desk(make_layer, question=question)
    for subject in (1041, 2, "2.0"):
        desk.send(1, answer, baseline=answer, subject=subject, workspace=7)
    assert label(desk, text, name=name).exit_code == 0
    labels = [record.label for record in desk.layer.records(NAME, workspace="7")]
    assert labels == [answer, None, answer]


def test_a_subject_whose_latest_call_left_no_record_is_named(make_layer):
    desk = Desk(make_layer)
    desk.send(1, "tech", subject=1)
    desk.send(1, "tech", subject=1, baseline="no such team")
    result = label(desk, "subject,label\n1,tech\n")
    assert result.exit_code == 2 and "latest call left no record" in result.stderr
    assert desk.report().labelled == 0


def test_a_file_can_be_drawn_from_one_workspace(make_layer):
    desk = Desk(make_layer)
    for workspace in "ab":
        desk.send(20, "tech", workspace=workspace)
    assert desk.cli("label", NAME, "draw.csv", "--draw", 9, "--workspace", "b").exit_code == 0
    rows = csv.DictReader(Path("draw.csv").read_text("utf-8-sig").splitlines())
    assert [row["workspace"] for row in rows] == ["b"] * 9
