"""Turns held-out scores into probabilities, or into estimates with a known error."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from decision.providers.local.fitting import Rows
from decision.providers.local.model import Scale, blended, softmax
from decision.providers.local.text import Floats

# Per signal (score, constant, novelty, votes): the weight that is expected before any row is
# seen, and how far the weight of all classes, and that of one class, may be expected to stray.
_EXPECTED = np.array([3.0, 0.0, 0.0, 0.5])
_SHARED_SPREAD = np.array([1.5, 1.0, 1.0, 0.5])
_OWN_SPREAD = np.array([0.3, 0.5, 0.5, 0.05])
_CATCH_ALL_FREEDOM = 20


def fit_blend(
    found: Sequence[Any], truth: Rows, weights: Floats, catch_all: int | None = None
) -> Floats:
    """The likeliest weight of each signal for each class, held near a common one.

    A catch-all is let go: it shows in novelty and in others' low scores more than in its own.
    """
    count, classes, rows = len(found), found[0].shape[1], np.arange(len(truth))
    spread = np.column_stack([_SHARED_SPREAD, *[_OWN_SPREAD] * classes])[:count]
    if catch_all is not None:
        spread[:3, 1 + catch_all] *= _CATCH_ALL_FREEDOM

    def blend_of(flat: Floats) -> Floats:
        strays = flat.reshape(spread.shape) * spread
        blend: Floats = _EXPECTED[:count, None] + strays[:, :1] + strays[:, 1:]
        return blend

    def loss(flat: Floats) -> tuple[float, Floats]:
        shares = softmax(blended(blend_of(flat), found))
        surprise = -weights @ np.log(shares[rows, truth] + 1e-300)
        shares[rows, truth] -= 1
        slopes = np.array([weights @ (shares * signal) for signal in found])
        slopes = np.column_stack((slopes.sum(axis=1), slopes)) * spread
        return float(surprise + flat @ flat / 2), slopes.ravel() + flat

    # On a handful of rows chance may speak against the scores, but never invert them.
    lowest = np.full(spread.shape, -np.inf)
    lowest[0, 0] = -_EXPECTED[0] / _SHARED_SPREAD[0]
    bounds = [(low, None) for low in lowest.ravel()]
    options = {"maxiter": 100, "ftol": 1e-5, "maxcor": 30}
    best = minimize(loss, np.zeros(spread.size), jac=True, bounds=bounds, options=options)
    return blend_of(best.x)


def fit_number_blend(found: Sequence[Any], truth: Floats) -> Floats:
    """Least squares over the scores, the constant and the votes."""
    columns = np.hstack(np.broadcast_arrays(*found))
    columns[:, 2] = 0
    blend: Floats = np.linalg.lstsq(columns, truth, rcond=None)[0][:, None]
    return blend


def fit_scale(estimates: Floats, truth: Floats, labels: Floats) -> Scale:
    """Bands of 100 rows or more, since errors often grow with the estimate."""
    bands = np.array_split(np.argsort(estimates), int(np.clip(len(truth) // 100, 1, 10)))
    levels = (np.arange(200) + 0.5) / 200
    return Scale(
        bounds=np.array([labels.min(), labels.max()]),
        whole=np.all(labels == np.round(labels)),
        edges=np.array([estimates[band[0]] for band in bands[1:]]),
        errors=np.array([np.quantile((truth - estimates)[band], levels) for band in bands]),
    )
