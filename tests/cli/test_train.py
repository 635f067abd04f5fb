import json
import random
import sys
from pathlib import Path

import pytest

from decision.core.questions import Boolean
from decision.providers.local.examples import Columns, read_examples
from tests.support.local_models import TEAM, ask, run_train, tickets, trained, written
from tests.support.needs import module


def with_column(name, cell):
    return [row | {name: cell(index, row)} for index, row in enumerate(tickets())]


def finer_label(index, row):
    return f"{row['label']}_{'ab'[index % 2]}"


def test_it_prints_what_it_used_and_how_good_the_model_is():
    rows = [*with_column("intent", finer_label), {"text": "not judged yet"}]
    result = run_train(written(rows), "--out", "a/b", "--test", written(tickets(30, 1), "t.csv"))
    assert result.exit_code == 0 and result.stderr == ""
    for line in (
        "Learned from 90 rows with 3 labels; 1 more had no label.",
        "Requests must carry: the evidence.",
        "Left out intent: it gives the label away (--keep intent",
        "Held out, 90 rows:\n  accuracy           1.000",
        "calibration error",
        "coverage           1.000 at confidence 0.8",
        "Test, 30 rows:",
        "Saved a/b, version local:",
    ):
        assert line in result.stdout


def test_for_amounts_it_prints_the_error_and_a_tolerance():
    file = written([{"size": size, "label": size / 4} for size in range(100)])
    result = run_train(file, "--out", "model", "--test", file)
    assert result.stdout.count("mean error") == result.stdout.count("gives accuracy 0.8") == 2


@pytest.mark.parametrize(
    ("name", "cell", "reason"),
    [
        ("intent", finer_label, "gives the label away"),
        ("team_number", lambda index, row: index % 3, "gives the label away"),
        ("ticket_id", lambda index, row: 1000 + index, "identifier"),
        ("reference", lambda index, row: f"T-{index}", "identifier"),
        ("opened", lambda index, row: f"2024-01-{index % 7 + 1:02} 10:00", "dates"),
        ("opened", lambda index, row: f"{index % 7 + 1} Jan 2024", "dates"),
        ("opened", lambda index, row: f"2024-01-02T10:00:{index % 7:02}Z", "dates"),
    ],
)
def test_a_column_that_would_spoil_the_model_is_left_out_unless_kept(name, cell, reason):
    provider, summary = trained(with_column(name, cell))
    assert reason in summary["left_out"][name]
    assert ask(provider, TEAM, "refund invoice").value == "billing"
    assert list(trained(with_column(name, cell), "--keep", name)[1]["facts"]) == [name]


def test_a_stray_word_does_not_spoil_a_column_of_numbers():
    rows = with_column("amount", lambda index, row: index * 1.5 if index else "#DIV/0!")
    assert trained(rows)[1]["facts"] == {"amount": "number"}


@pytest.mark.parametrize(
    ("spellings", "labels"),
    [
        (["true", "FALSE", "NA"], ["FALSE", "true"]),
        (["1", "2", "n/a"], ["1", "2"]),
        (["1", "2", "none"], ["1", "2", "none"]),
        (["EU", "NA", ""], ["EU", "NA"]),
        (["yes", "no", "TRUE", "yes", "no"], ["no", "yes"]),
        (["n", "no", "maybe"], ["maybe", "n", "no"]),
    ],
)
def test_labels_are_told_from_blanks_and_from_each_other(spellings, labels):
    rows = with_column("label", lambda index, row: spellings[index % len(spellings)])
    assert trained(rows)[1]["labels"] == labels


def test_a_fact_that_alone_explains_the_label_is_used_with_a_warning():
    plans = random.Random(0).choices(["free", "pro"], k=90)
    rows = [r | {"plan": p, "label": p == "pro"} for r, p in zip(tickets(), plans, strict=True)]
    provider, summary = trained(rows)
    assert "follows from plan" in summary["warnings"][0]
    assert ask(provider, Boolean("Fast lane?"), "refund", plan="pro").value is True


def test_flags_rename_and_leave_out_columns():
    rows = [
        {"Message Body": row["text"], "Team": row["label"], "a": index % 2, "b": index % 5}
        for index, row in enumerate(tickets())
    ]
    flags = ["--label", "team", "--ignore", "A, b"]
    assert "message_body must arrive among the facts" in trained(rows, *flags)[1]["warnings"][0]
    renamed, _ = trained(rows, *flags, "--text", "Message Body")
    assert renamed.version == trained(tickets())[0].version


def test_the_same_rows_give_the_same_model_however_they_are_saved():
    rows = with_column("amount", lambda index, row: index % 11 + 0.5)
    clean, _ = trained(rows)
    assert trained(written(rows, "rows.jsonl"))[0].version == clean.version
    lines = ["Exported tickets;;", "TEXT;Label;Amount", ""]
    for index, row in enumerate(rows):
        label = row["label"].upper() if index % 10 == 9 else row["label"]
        lines.append(f"{row['text']}; {label} ;{str(row['amount']).replace('.', ',')}")
    Path("sheet.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert trained("sheet.csv")[0].version == clean.version


def test_a_key_that_first_appears_late_in_json_lines_is_learned():
    rows = tickets(1200)
    rows[1100:] = [row | {"vip": True} for row in rows[1100:]]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert trained("rows.jsonl")[1]["facts"] == {"vip": "number"}


@pytest.mark.parametrize("columns", [("text",), ("size",), ("text", "size")])
def test_one_row_a_label_trains_with_a_warning(columns):
    rows = [{"text": "refund", "size": 1, "label": "a"}, {"text": "crash", "size": 2, "label": "b"}]
    _, summary = trained([{name: row[name] for name in (*columns, "label")} for row in rows])
    assert any("too few" in warning for warning in summary["warnings"])


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([{"text": "a", "team": "x"}], [], "no column named label: add it, or give its name with"),
        (with_column("label", lambda index, row: "Xx"[index % 2]), [], "has the same label"),
        (with_column("label", lambda index, row: ""), [], "has no row with a label"),
        ([{"text": "a", "label": f"n{n}"} for n in range(300)], [], "300 distinct labels"),
        ([{"id": n, "label": n % 2} for n in range(9)], [], "no fact to learn from; id is left"),
        (with_column("fee", lambda index, row: f"${index}.50"), [], "currency or percent sign"),
        (tickets(), ["--text", "body"], "no column named body"),
        (tickets(), ["--text", "label"], "both the label and the text"),
        (tickets(), ["--ignore", "txet"], "did you mean 'text'"),
        (tickets(), ["--catch-all", "sale"], "did you mean 'sales'"),
        (tickets(), ["--kind", "score"], "needs a number as every label"),
        (tickets(), ["--test", "absent.csv"], "cannot read absent.csv"),
    ],
)
def test_a_mistake_gives_one_line_and_no_model(rows, flags, message):
    result = run_train(written(rows), "--out", "model", *flags)
    assert result.exit_code == 2 and message in result.stderr
    assert result.stderr.count("\n") == 1 and not Path("model").exists()


@pytest.mark.parametrize(
    ("library", "flags", "extra"),
    [("sklearn", [], "local"), ("huggingface_hub", ["--embeddings", "."], "embeddings")],
)
def test_a_missing_extra_gives_the_install_command(monkeypatch, library, flags, extra):
    monkeypatch.setitem(sys.modules, library, None)
    result = run_train(written(tickets()), "--out", "model", *flags)
    assert result.exit_code == 2 and f'pip install ".[{extra}]"' in result.stderr


def test_a_folder_that_is_no_embedding_model_is_refused():
    module("onnxruntime")
    arguments = [written(tickets()), "--out", "model", "--embeddings", "."]
    assert "cannot get onnx/model.onnx" in run_train(*arguments).stderr
    for name in ("model.onnx", "tokenizer.json"):
        Path(name).write_text("nonsense")
    assert "is not a usable ONNX sentence embedding" in run_train(*arguments).stderr


def test_copied_rows_are_named_as_a_cause_of_flattering_figures():
    assert trained(tickets())[1]["warnings"] == []
    [warning] = trained(tickets() * 3)[1]["warnings"]
    assert "180 of the 270 rows repeat" in warning


def test_a_spreadsheets_error_does_not_hide_a_columns_decimal_commas():
    Path("rows.csv").write_text("rate;label\n1,5;a\n#DIV/0!;b\n2,25;a\n")
    assert read_examples("rows.csv", Columns()).facts == {"rate": [1.5, "#DIV/0!", 2.25]}
