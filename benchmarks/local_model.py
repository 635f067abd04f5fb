"""The `local` provider beside the scikit-learn pipeline that a team would write in its place.

Each pipeline has the same kinds of features and calibrated probabilities. The public sets are
looked for in `TEST_DATA_DIR`.
"""

import os
import random
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.svm import LinearSVC

from benchmarks.harness import Line, per_call, seconds, show
from decision.core.questions import Choice
from decision.core.request import Request
from decision.providers.local import folder
from decision.providers.local.examples import Columns, read_examples
from decision.providers.local.provider import LocalProvider
from decision.providers.local.training import Options, train
from decision.tabular.table import Table
from decision.tabular.writing import write_table

DATA = Path(os.environ.get("TEST_DATA_DIR", Path(__file__).resolve().parents[2] / "shared/data"))
PEER = "scikit-learn"

Rows = list[dict[str, Any]]


class Case(NamedTuple):
    name: str
    train: Rows
    unseen: Rows


def run() -> Iterator[Line]:
    for case in _cases():
        with TemporaryDirectory() as scratch:
            yield from _compare(case, Path(scratch))


def _cases() -> Iterator[Case]:
    yield Case("facts, 50,000 generated rows", _orders(50_000, 0), _orders(1000, 1))
    if not DATA.is_dir():
        return
    yield Case(
        "facts, 700 rows", *(_rows(DATA / f"german_credit/{n}.csv") for n in ("train", "test"))
    )
    rows, unseen = (_rows(DATA / f"clinc150/{name}.csv") for name in ("train", "val"))
    yield Case("text, 500 rows", _texts(rows[:500]), _texts(unseen))
    yield Case("text, 15,100 rows", _texts(rows), _texts(unseen))
    intents = set(sorted({row["intent"] for row in rows})[:77])
    of_77 = ([row for row in part if row["intent"] in intents] for part in (rows, unseen))
    yield Case("text, 77 classes", *(_texts(part, "intent") for part in of_77))
    yield Case("text of 2,000 characters, 2,000 rows", _letters(rows, 2000), _letters(unseen, 200))


def _compare(case: Case, scratch: Path) -> Iterator[Line]:
    file, columns = scratch / "train.csv", list(case.train[0])
    write_table(file, columns, (list(row.values()) for row in case.train))
    peer = _pipeline("text" in columns)
    ours_s = seconds(
        lambda: folder.save(train(read_examples(file, Columns()), Options()).model, scratch / "m")
    )
    inputs, labels = list(map(_input, case.train)), [row["label"] for row in case.train]
    peer_s = seconds(lambda: peer.fit(inputs, labels))
    yield Line(f"Local model, training: {case.name}", ours_s, "s", PEER, peer_s, 2)

    provider, question = LocalProvider(*folder.load(scratch / "m")), Choice("Which?", set(labels))
    asked = list(map(_input, case.unseen))
    requests = cycle(
        Request("S", question, None, *(({}, one) if isinstance(one, str) else (one, "")))
        for one in asked
    )
    singles = cycle([one] for one in asked)
    ours, theirs = per_call(
        lambda: provider(next(requests)), lambda: peer.predict_proba(next(singles)), calls=50
    )
    yield Line(f"Local model, a decision: {case.name}", ours * 1e6, "µs", PEER, theirs * 1e6, 2)


def _pipeline(text: bool) -> Any:
    if text:
        features = make_union(
            TfidfVectorizer(analyzer="char", ngram_range=(2, 5), min_df=2, sublinear_tf=True),
            TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True),
        )
        learner = LinearSVC()
    else:
        features, learner = DictVectorizer(sparse=False), RandomForestClassifier(min_samples_leaf=3)
    return make_pipeline(features, CalibratedClassifierCV(learner, cv=3, ensemble=False))


def _input(row: dict[str, Any]) -> Any:
    return row.get("text") or {name: value for name, value in row.items() if name != "label"}


def _rows(path: Path) -> Rows:
    with Table(path) as table:
        numbers = [name for name in table.columns if table.guess(name) is int]
        return [row.cells | {name: int(row.cells[name]) for name in numbers} for row in table]


def _texts(rows: Rows, label: str = "label") -> Rows:
    return [{"text": row["text"], "label": row[label]} for row in rows]


def _letters(rows: Rows, count: int) -> Rows:
    """Long texts: some sentences on the label among many on anything."""
    draw, letters = random.Random(0), []
    for row in rows[:count]:
        sample = draw.sample(rows, 200)
        sentences = sample[:40] + [other for other in sample if other["label"] == row["label"]][:10]
        draw.shuffle(sentences)
        letters.append({"text": ". ".join(s["text"] for s in sentences), "label": row["label"]})
    return letters


def _orders(count: int, seed: int) -> Rows:
    draw, rows = random.Random(seed), []
    for _ in range(count):
        amount, plan = round(draw.lognormvariate(5, 1), 2), draw.choice(["free", "pro", "team"])
        approved = (amount < 200 or plan == "pro") != (draw.random() < 0.05)
        facts = {"amount": amount, "plan": plan, "age": draw.randint(18, 80)}
        rows.append(facts | {"country": f"c{draw.randrange(20)}", "label": str(approved)})
    return rows


if __name__ == "__main__":
    show(run())
