"""The class that holds whatever fits no other, and how much of the traffic to expect in it.

A file shows a fair sample of an ordinary class. "Everything else" has no end, so a few rows of it
say little about its share of requests, and a model that believes that share never answers it.
"""

from typing import Any

import numpy as np

from decision.providers.local.features import TextFeatures
from decision.providers.local.fitting import Rows
from decision.providers.local.text import Floats

DEFAULT_SHARE = 0.1
_LEAST_ROWS = 30
_SAMPLE = 100
_CHANCE = 0.03


def find_catch_all(text: TextFeatures, truth: Rows) -> int | None:
    """The small class whose texts are unusually new, and far less alike than any other's."""
    sizes = np.bincount(truth)
    judged = np.flatnonzero(sizes >= _LEAST_ROWS)
    if len(judged) < 3 or not text.matrix.shape[1]:
        return None
    # Samples of one size, since a larger one holds nearer neighbours.
    sample = min(_SAMPLE, sizes[judged].min())
    kinship = np.array([_kinship(text.matrix, truth == label, sample) for label in judged])
    loosest, second = np.argsort(kinship)[:2]
    label, usual = int(judged[loosest]), np.median(kinship)
    is_loose = usual > _CHANCE and kinship[loosest] < min(0.45 * usual, 0.6 * kinship[second])
    is_new = text.novelty[truth == label].mean() > 1.25 * text.novelty[truth != label].mean()
    return label if is_loose and is_new and sizes[label] < DEFAULT_SHARE * len(truth) else None


def _kinship(matrix: Any, member: Any, sample: int) -> float:
    """How much nearer a row's nearest neighbour is within its class than outside it."""
    random = np.random.default_rng(0)
    own = matrix[random.permutation(np.flatnonzero(member))[: 3 * sample]]
    others = matrix[random.permutation(np.flatnonzero(~member))[:sample]]
    within = (own @ own[:sample].T).toarray()
    np.fill_diagonal(within, 0)
    return float(within.max(axis=1).mean() - (own @ others.T).toarray().max(axis=1).mean())


def row_weights(truth: Rows, given: Floats, catch_all: int | None, share: float) -> Floats:
    """The `given` ones with a mean of 1, changed until the catch-all holds at least `share`."""
    weights: Floats = given / given.mean()
    member = truth == catch_all
    seen = float(np.average(member, weights=weights))
    if 0 < seen < share:
        weights *= np.where(member, share / seen, (1 - share) / (1 - seen))
    return weights
