import json
import random

import pytest

from decision import Mode
from decision.core.record import Declaration
from decision.core.settings import Policy
from decision.evidence.calibration import Basis, Curve
from decision.evidence.thresholds import calibrate
from tests.support.trials import NAME, TEAMS, Desk


def test_a_recommended_threshold_keeps_its_promise_in_95_percent_of_runs():
    """Confidences are uniform and honest, so a threshold `t` delivers `(1 + t) / 2`."""
    rng, declared = random.Random(1), Declaration(NAME, "1", TEAMS, Policy(), Mode.SHADOW, None)
    chosen = []
    for _ in range(100):
        confidences = [rng.uniform(0.5, 1) for _ in range(3000)]
        rows = [
            (c, "tech", "tech", "tech" if rng.random() < c else "sales", None) for c in confidences
        ]
        chosen.append(Curve(declared, [], rows, Basis("all", True, 0)).lowest_that_keeps(0.91))
    chosen = [1 if threshold is None else threshold for threshold in chosen]
    assert sum((1 + threshold) / 2 < 0.91 for threshold in chosen) <= 5
    assert sorted(chosen)[50] <= 0.9


def test_coverage_accuracy_gain_and_error_equal_a_sum_by_hand(make_layer):
    desk = Desk(make_layer)
    desk.wins(200, confidence=0.9)
    desk.wins(30, confidence=0.6)
    desk.losses(70, confidence=0.6)
    desk.send(100, None)
    found = json.loads(desk.cli("calibrate", NAME, "--json").stdout)
    at = {line["threshold"]: line for line in found["thresholds"]}
    assert (at[0.6]["coverage"], at[0.65]["coverage"], at[0.95]["coverage"]) == (0.75, 0.5, 0)
    assert (at[0.6]["accuracy"], at[0.9]["accuracy"]) == (230 / 300, 1)
    assert (at[0.6]["gain"], at[0.9]["gain"]) == (0.4, 0.5)
    assert found["error"] == pytest.approx((200 * 0.1 + 100 * 0.3) / 300)
    assert found["recommended"] == at[0.9]
    assert desk.report().calibration.model_dump()["bands"] == found["bands"]
    assert "confidence-threshold: 0.9." in desk.cli("calibrate", NAME).stdout


@pytest.mark.parametrize("sampled", [False, True])
def test_complaints_or_changes_alone_recommend_nothing(make_layer, sampled):
    desk = Desk(make_layer)
    desk.send(1000)
    desk.wins(200, sampled=sampled)
    desk.flush()
    found = calibrate(desk.db, NAME)
    assert (found.labelled, found.representative, found.recommended) == (200, False, None)
    assert calibrate(desk.db, NAME, assume_random=True).recommended.threshold == 1


def test_a_random_sample_of_all_records_is_enough_and_is_not_pooled(make_layer):
    desk = Desk(make_layer)
    desk.send(800)
    desk.losses(200)
    desk.send(160, truth="billing", sampled=True)
    desk.wins(40, sampled=True)
    desk.flush()
    found = calibrate(desk.db, NAME)
    assert (found.basis, found.labelled, found.recommended.accuracy) == ("sampled", 200, 1)


def test_too_few_labels_and_a_bad_accuracy_are_explained(make_layer):
    desk = Desk(make_layer)
    assert "has a label" in desk.cli("calibrate", NAME).stdout
    desk.wins(50)
    assert "at least 123 labels" in desk.cli("calibrate", NAME).stdout
    assert desk.cli("calibrate", NAME, "--accuracy", 95).exit_code == 2
