"""CLINC150: a few keywords as the baseline, naive Bayes as the candidate."""

import csv
import random
from functools import cache
from itertools import islice

import pytest

from decision import Choice
from decision.evidence.review import review_queue
from decision.evidence.thresholds import calibrate
from decision.store import catalog
from tests.support.needs import data_file, module
from tests.support.trials import NAME, Desk

KEYWORDS = {"card": "credit_cards", "account": "banking", "flight": "travel", "list": "home"}


def read(split):
    with data_file(f"clinc150/{split}.csv").open(encoding="utf-8") as file:
        return [(row["text"], row["label"]) for row in csv.DictReader(file)]


@cache
def judged(split):
    """Each row's baseline, proposal, confidence and truth."""
    words = module("sklearn.feature_extraction.text").CountVectorizer()
    texts, truths = zip(*read("train"), strict=True)
    model = module("sklearn.naive_bayes").MultinomialNB().fit(words.fit_transform(texts), truths)
    rows = read(split)
    chances = model.predict_proba(words.transform(text for text, _ in rows))
    return [
        (
            next((team for word, team in KEYWORDS.items() if word in text), "oos"),
            str(model.classes_[row.argmax()]),
            min(1.0, float(row.max())),
            truth,
        )
        for (text, truth), row in zip(rows, chances, strict=True)
    ]


def replayed(make_layer, split):
    rows = judged(split)
    desk = Desk(make_layer, question=Choice("Which domain?", sorted({row[3] for row in rows})))
    for baseline, proposal, confidence, _ in rows:
        desk.send(1, proposal, baseline=baseline, confidence=confidence)
    desk.flush()
    return desk, rows


def label(desk, rows, subjects):
    for subject in subjects:
        desk.scenario.label(rows[subject][3], subject=subject)
    desk.flush()


def test_the_bounds_hold_the_true_difference_with_200_random_labels_and_with_all(make_layer):
    desk, rows = replayed(make_layer, "test")
    right = sum(
        (new if confidence >= 0.8 else old) == truth for old, new, confidence, truth in rows
    )
    difference = (right - sum(old == truth for old, _, _, truth in rows)) / len(rows)

    queue = review_queue(desk.db, catalog.current(desk.db, NAME), random=random.Random(1))
    label(desk, rows, [int(review.subject) for review in islice(queue, 200)])
    sampled = desk.report()
    label(desk, rows, range(len(rows)))
    whole = desk.report()

    assert (sampled.labelled, whole.labelled) == (200, 5500)
    assert sampled.gain.low < difference < sampled.gain.high
    assert sampled.gain.low < whole.gain.low < difference < whole.gain.high
    assert whole.gain.estimate == pytest.approx(difference)
    assert sampled.verdict == whole.verdict == "PASS"


def test_a_threshold_from_one_mix_holds_on_that_mix_and_not_on_another(make_layer):
    """The manual quotes these figures: 3% of `val` is out of scope, and 18% of `test`."""
    desk, rows = replayed(make_layer, "val")
    label(desk, rows, range(len(rows)))
    chosen = calibrate(desk.db, NAME).recommended

    taken = [(new, truth) for _, new, sure, truth in judged("test") if sure >= chosen.threshold]
    right = sum(new == truth for new, truth in taken)
    out_of_scope = sum(truth == "oos" for _, truth in taken)
    as_in_val = len(taken) - out_of_scope + out_of_scope * (100 / 3000) / (1000 / 4500)
    assert (chosen.threshold, chosen.accuracy) == (0.75, pytest.approx(0.963, abs=0.002))
    assert right / len(taken) == pytest.approx(0.903, abs=0.002)
    assert right / as_in_val == pytest.approx(0.964, abs=0.002)
