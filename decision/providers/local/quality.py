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


def class_quality(
    confidence: Floats, right: NDArray[np.bool_], truth: Any, weights: Floats | None = None
) -> ClassQuality:
    weights = np.ones(len(right)) if weights is None else weights
    bands = np.minimum((confidence * _BANDS).astype(int), _BANDS - 1)
    covered, total = confidence >= THRESHOLD, weights.sum()
    sizes = np.bincount(np.unique(truth, return_inverse=True)[1], weights)
    errors = np.bincount(bands, weights * (confidence - right))
    answered = weights[covered].sum()
    return ClassQuality(
        rows=len(right),
        accuracy=float(weights[right].sum() / total),
        commonest_label_accuracy=float(sizes.max() / total),
        calibration_error=float(np.abs(errors).sum() / total),
        threshold=THRESHOLD,
        coverage=float(answered / total),
        covered_accuracy=float(weights[covered & right].sum() / answered) if answered else None,
    )


def number_quality(answers: Floats, truth: Floats, weights: Floats | None = None) -> NumberQuality:
    weights = np.ones(len(truth)) if weights is None else weights
    errors = np.abs(answers - truth)
    from_median = np.abs(truth - _quantile(truth, weights, 0.5))
    return NumberQuality(
        rows=len(truth),
        mean_error=float(np.average(errors, weights=weights)),
        median_label_error=float(np.average(from_median, weights=weights)),
        threshold=THRESHOLD,
        tolerance=_quantile(errors, weights, THRESHOLD),
    )


def _quantile(values: Floats, weights: Floats, share: float) -> float:
    """The least value up to which more than that share of the weight lies."""
    order = np.argsort(values)
    reached = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(reached, share * reached[-1], "right")]])
