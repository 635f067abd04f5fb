"""Local models, trained through the command line and loaded through the entry point."""

import csv
import json
import random
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from click.testing import CliRunner

from decision.cli.main import main
from decision.core.questions import Choice
from decision.core.request import Proposal, Request
from decision.providers.local import create
from decision.tabular.writing import write_table
from tests.support.needs import data_file

TOPICS = {
    "billing": "refund invoice charged payment receipt",
    "tech": "crash error login broken timeout",
    "sales": "quote discount upgrade demo pricing",
}
TEAM = Choice("Which team?", list(TOPICS))


def tickets(count=90, seed=0):
    """Generated texts of two words on a topic among three on none."""
    draw, rows = random.Random(seed), []
    for index in range(count):
        label = list(TOPICS)[index % 3]
        words = draw.sample(TOPICS[label].split(), 2)
        words += draw.sample(["please", "my", "the", "help", "today", "again", "about", "we"], 3)
        rows.append({"text": " ".join(draw.sample(words, 5)), "label": label})
    return rows


def written(rows, name="rows.csv"):
    columns = list({column: None for row in rows for column in row})
    write_table(name, columns, ([row.get(column) for column in columns] for row in rows))
    return name


def run_train(*arguments):
    return CliRunner().invoke(main, ["train", *map(str, arguments)])


def provider_of(folder):
    return create({"model": str(folder)}, SimpleNamespace(name="learned", may_be_unused=False))


def trained(rows, *flags, out="model"):
    """The provider, and what the command printed as JSON. `rows` may be a file."""
    file = written(rows) if isinstance(rows, list) else rows
    result = run_train(file, "--out", out, "--json", *flags)
    assert result.exit_code == 0, result.stderr or repr(result.exception)
    return provider_of(out), json.loads(result.stdout)


@cache
def _session_folder():
    return tempfile.TemporaryDirectory()


@cache
def public_model(name, *flags):
    """Trained once per session on a public set's `train.csv`, and measured on its `test.csv`."""
    out, test = tempfile.mkdtemp(dir=_session_folder().name), data_file(f"{name}/test.csv")
    return trained(data_file(f"{name}/train.csv"), "--test", test, *flags, out=Path(out))


def public_rows(name):
    with data_file(name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def ask(provider, question, evidence="", **facts):
    return provider(Request("SCENARIO", question, None, facts, evidence))


def measured(provider, question, rows):
    """Accuracy, and calibration error over 15 bands. A row with no proposal is a wrong one."""
    gaps, hits = [0.0] * 16, 0
    for row in rows:
        facts = {name: value for name, value in row.items() if name not in ("text", "label")}
        answer = ask(provider, question, row.get("text", ""), **facts)
        if isinstance(answer, Proposal):
            right = question.agree(answer.value, question.parse(str(row["label"])))
            gaps[int(answer.confidence * 15)] += answer.confidence - right
            hits += right
    return hits / len(rows), sum(map(abs, gaps)) / len(rows)
