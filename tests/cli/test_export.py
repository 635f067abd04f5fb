import csv
import io
import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from decision import Choice
from decision.cli.main import main

SUBJECTS = ["=cmd()", "-7", 'é,"x"']


def run(*arguments, status=0):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture
def layer(make_layer):
    for mode in ("SHADOW", "ACTIVE"):
        layer = make_layer(mode=mode)
        routing = layer.scenario("ROUTING", Choice("Team?", ["a", "b"]), rule=lambda request: "b")
        for subject, baseline in zip(SUBJECTS, "aab", strict=True):
            routing.decide(baseline, subject=subject, evidence="s3cret", refs={"run": 1}).applied()
        routing.decide("a", subject="far", workspace="other")
        assert layer.flush()
    return layer


def test_csv_and_json_lines_hold_the_records_and_no_evidence(layer):
    records = list(layer.records("ROUTING"))
    text = run("export", "ROUTING").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    objects = list(map(json.loads, run("export", "ROUTING", "--json").stdout.splitlines()))
    assert [row["id"] for row in rows] == [o["id"] for o in objects] == [r.id for r in records]
    assert [o["subject"] for o in objects] == SUBJECTS * 2
    assert [row["subject"] for row in rows[:2]] == ["'=cmd()", "-7"]
    assert (rows[0]["outcome"], rows[0]["changed"]) == ("OBSERVED", "true")
    assert json.loads(rows[0]["refs"]) == objects[0]["refs"] == {"run": "1"}
    assert "s3cret" not in text


def test_served_changes_are_the_active_decisions_that_differed(layer):
    run("export", "ROUTING", "--served-changes", "--all-workspaces", "-o", "out.jsonl")
    objects = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [(o["mode"], o["subject"]) for o in objects] == [
        ("ACTIVE", subject) for subject in (*SUBJECTS[:2], "far")
    ]


def test_an_export_that_a_person_filled_in_reads_back_as_labels(layer):
    run("export", "ROUTING", "--changed", "-o", "out.csv")
    header, *lines = Path("out.csv").read_text().splitlines()
    Path("out.csv").write_text("\n".join([header, *(line + "B" for line in lines)]))
    run("label", "ROUTING", "out.csv")
    assert [record.label for record in layer.records("ROUTING")] == ["b", "b", None] * 2


def test_an_unknown_scenario_or_folder_is_an_error(layer):
    assert "did you mean 'ROUTING'" in run("export", "ROUTNG", status=2).stderr
    assert (
        "cannot write no/out.csv" in run("export", "ROUTING", "-o", "no/out.csv", status=2).stderr
    )
