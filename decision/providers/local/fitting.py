"""Fits the linear part and the forest, and scores rows that they did not learn from."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from decision.providers.local.forest import Forest
from decision.providers.local.text import Floats

Rows = NDArray[np.intp]

TREES = 100


@dataclass(frozen=True, slots=True)
class Target:
    """Each row's class, as an index into `labels`; or its number, if there are no `labels`.

    `weights` say how much each row counts, and have a mean of 1.
    """

    values: NDArray[Any]
    labels: list[str]
    weights: Floats

    @property
    def outputs(self) -> int:
        return len(self.labels) or 1


def fit_linear(matrix: Any, target: Target, rows: Rows | slice) -> tuple[Floats, Floats]:
    """Weights by feature and output, and intercepts.

    Each class is set against the rest, so a row that belongs to none scores low on all.
    """
    matrix, values, counted = matrix[rows], target.values[rows], target.weights[rows]
    if not target.labels:
        ridge = Ridge(alpha=1.0, solver="lsqr").fit(matrix, values, counted)
        return ridge.coef_[:, None], np.array([ridge.intercept_])
    weights = np.zeros((matrix.shape[1], target.outputs), np.float32)
    intercepts = np.full(target.outputs, -1, np.float32)
    present = np.unique(values)
    if len(present) > 1:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            warnings.filterwarnings("ignore", "The number of unique classes")
            dual = matrix.shape[1] * 10 > matrix.shape[0]
            svm = LinearSVC(dual=dual, tol=0.1 if dual else 0.001, max_iter=200, random_state=0)
            svm.fit(matrix, values, counted)
        signs = np.array([-1, 1]) if len(present) == 2 else 1
        weights[:, present], intercepts[present] = svm.coef_.T * signs, svm.intercept_ * signs
    return weights, intercepts


def held_out_scores(matrix: Any, target: Target, wanted: int) -> tuple[Rows, Floats]:
    """All rows, or `wanted` or more of them, each scored by a fit that did not see it."""
    count = len(target.values)
    largest = int(np.bincount(target.values).max()) if target.labels else count
    folds = max(2, min(largest, 5)) if count <= 5000 else max(3, count // wanted)
    # Dealt out in the order of their labels, so that each fold gets its share of each.
    order = np.random.default_rng(0).permutation(count)
    order = order[np.argsort(target.values[order], kind="stable")]
    parts = [order[fold::folds] for fold in range(min(folds, -(-wanted * folds // count)))]
    scores = []
    for part in parts:
        weights, intercepts = fit_linear(matrix, target, np.delete(np.arange(count), part))
        scores.append(matrix[part] @ weights + intercepts)
    return np.concatenate(parts), np.concatenate(scores)


def fit_forest(inputs: Floats, target: Target, rows: Rows) -> tuple[Forest, Floats]:
    """The forest, and its votes on each row from the trees that did not see it."""
    kind = RandomForestClassifier if target.labels else RandomForestRegressor
    forest = kind(
        TREES,
        max_features=0.33,
        max_depth=16,
        max_leaf_nodes=int(np.clip(8192 // target.outputs, 2 * target.outputs, 2048)),
        min_samples_leaf=1 if len(rows) < 200 else 3,
        max_samples=min(len(rows), 20_000),
        oob_score=lambda *_: 0.0,
        n_jobs=-1,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        # Equal weights would only change which rows a seed draws.
        counted = target.weights[rows] if np.ptp(target.weights) else None
        forest.fit(inputs, target.values[rows], counted)
    if not target.labels:
        return Forest.of(forest, [0], 1), forest.oob_prediction_[:, None]
    votes = np.zeros((len(rows), target.outputs))
    votes[:, forest.classes_] = forest.oob_decision_function_
    return Forest.of(forest, forest.classes_, target.outputs), votes
