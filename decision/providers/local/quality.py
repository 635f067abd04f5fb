"""How good a model's answers were on rows that it did not learn from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from decision.core.settings import Policy
from decision.providers.local.text import Floats

THRESHOLD: float = Policy.model_fields["confidence_threshold"].default
_BANDS = 10


@dataclass(frozen=True, slots=True)
class ClassQuality:
    """`coverage` is the share of rows whose confidence reaches `threshold`."""

    rows: int
    accuracy: float
    commonest_label_accuracy: float
    calibration_error: float
    threshold: float
    coverage: float
    covered_accuracy: float | None


@dataclass(frozen=True, slots=True)
class NumberQuality:
    """`tolerance` is the least at which a `threshold` share of the answers agree with the label."""

    rows: int
    mean_error: float
    median_label_error: float
    threshold: float
    tolerance: float


Quality = ClassQuality | NumberQuality


def class_quality(confidence: Floats, right: NDArray[np.bool_], truth: Any) -> ClassQuality:
    bands = np.minimum((confidence * _BANDS).astype(int), _BANDS - 1)
    covered = confidence >= THRESHOLD
    return ClassQuality(
        rows=len(right),
        accuracy=float(right.mean()),
        commonest_label_accuracy=int(np.unique(truth, return_counts=True)[1].max()) / len(right),
        calibration_error=float(np.abs(np.bincount(bands, confidence - right)).sum() / len(right)),
        threshold=THRESHOLD,
        coverage=float(covered.mean()),
        covered_accuracy=float(right[covered].mean()) if covered.any() else None,
    )


def number_quality(answers: Floats, truth: Floats) -> NumberQuality:
    errors = np.abs(answers - truth)
    return NumberQuality(
        rows=len(truth),
        mean_error=float(errors.mean()),
        median_label_error=float(np.abs(truth - np.median(truth)).mean()),
        threshold=THRESHOLD,
        tolerance=float(np.quantile(errors, THRESHOLD, method="higher")),
    )
