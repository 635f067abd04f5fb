"""Proposes slices that lose, by trees. Whether they really do is for other cases to say."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from decision.evidence.weak_spots.terms import LEAST_ROWS, Flag, Floats, Mask, Scale, Term, Tests

_DEPTH = 3
_FLAGS_TRIED = 50
_SCALES_TRIED = 50
_ROWS_IN_ALL_TREES = 20_000
_MOST_TREES = 30
_PROPOSED = 12
# In the units of `merit`, which for noise is a chi-square: what each term must add, beside the
# luck of being the best of its rivals, and what a rounder number may cost.
_TERM_PRICE = 4.0
_ROUNDING_PRICE = 4.0

Slice = list[Term]


class Search:
    """Among the rows whose weight is not 0."""

    def __init__(self, scores: Floats, weights: Floats) -> None:
        self._scores, self._weights, self._total = scores, weights, weights.sum()
        self._mean = np.average(scores, weights=weights)
        self._variance = np.average((scores - self._mean) ** 2, weights=weights) + 1e-18
        # A slice must do worse than the baseline, and worse than the candidate does anyway.
        self._shortfall = weights * (min(self._mean, 0) - scores)

    def propose(self, tests: Tests) -> list[Slice]:
        """The likeliest first."""
        return self._leading(map(self.polished, self._leading(self._nodes(tests))))

    def _leading(self, slices: Iterator[Slice]) -> list[Slice]:
        distinct = {frozenset(term.text for term in one): one for one in slices}
        return sorted(distinct.values(), key=self.worth, reverse=True)[:_PROPOSED]

    def _merit(self, rows: Mask) -> float:
        # Not a dot product, for which BLAS would wake a thread on every core.
        return float(self._merits((self._shortfall * rows).sum(), (self._weights * rows).sum()))

    def _merits(self, shortfall: Any, size: Any) -> Any:
        spread = self._variance * size * (1 - size / self._total)
        return np.maximum(shortfall, 0) ** 2 / np.maximum(spread, self._variance / 2)

    def worth(self, terms: Slice) -> float:
        price = sum(_TERM_PRICE + 2 * math.log(term.rivals) for term in terms)
        return self._merit(rows_of(terms)) - price if terms else -math.inf

    def _promising(self, tests: Tests) -> list[Flag | Scale]:
        """Of thousands of words and values, those that go with a higher or a lower score."""
        sizes = tests.hits @ self._weights
        gaps = tests.hits @ (self._weights * (self._scores - self._mean))
        strength = gaps**2 / np.maximum(sizes * (1 - sizes / self._total), 1)
        flags = [tests.flags[i] for i in np.argsort(-strength, kind="stable")[:_FLAGS_TRIED]]
        # Of words that always come together, the longest says most.
        distinct = {one.column.tobytes(): one for one in sorted(flags, key=lambda f: len(f.yes))}
        return [
            *distinct.values(),
            *sorted(tests.scales, key=self._promise, reverse=True)[:_SCALES_TRIED],
        ]

    def _promise(self, scale: Scale) -> float:
        left = self._weights > 0
        return max(float(self._cuts(scale, sign, left)[1].max()) for sign in ("<=", ">"))

    def _nodes(self, tests: Tests) -> Iterator[Slice]:
        """Each tree but the first sees a part of the tests, so a weak first split is tried too."""
        asked, left = self._promising(tests), self._weights > 0
        if not asked:
            return
        matrix = np.array([test.column[left] for test in asked], np.float32).T
        for seed in range(int(np.clip(_ROWS_IN_ALL_TREES // len(matrix), 2, _MOST_TREES))):
            tree = DecisionTreeRegressor(
                max_depth=_DEPTH,
                min_samples_leaf=LEAST_ROWS,
                max_features=0.4 if seed else None,
                random_state=seed,
            )
            tree.fit(matrix, self._scores[left], self._weights[left])
            yield from _below(tree.tree_, 0, [], asked)

    def polished(self, terms: Slice) -> Slice:
        """Without the terms that add little, and with each limit where it parts the rows best."""
        while True:
            terms = self._refitted(terms)
            shorter = [terms[:at] + terms[at + 1 :] for at in range(len(terms))]
            best = max(map(self._refitted, shorter), key=self.worth)
            if self.worth(best) < self.worth(terms):
                return terms
            terms = best

    def _refitted(self, terms: Slice) -> Slice:
        terms = terms.copy()
        for at, term in enumerate(terms):
            if term.scale is not None and term.sign != ">=":
                others = rows_of([*terms[:at], *terms[at + 1 :]]) & (self._weights > 0)
                terms[at] = self._best_limit(term, term.scale, others)
        return terms

    def _best_limit(self, term: Term, scale: Scale, others: Mask) -> Term:
        limits, merits = self._cuts(scale, term.sign, others)
        best = int(merits.argmax())
        for limit in _round_numbers(float(limits[best])):
            at = int(np.searchsorted(limits, limit, "right")) - 1
            if at >= 0 and merits[at] >= merits[best] - _ROUNDING_PRICE:
                return scale.term(term.sign, limit)
        return term

    def _cuts(self, scale: Scale, sign: str, among: Mask) -> tuple[Floats, Floats]:
        """Each number as a limit, in order, and the merit of the slice that it would make."""
        among = among & (scale.column >= 0)
        ranks, count = scale.column[among], len(scale.steps)
        sums = np.cumsum(
            [np.bincount(ranks, one[among], count) for one in (self._shortfall, self._weights)], 1
        )
        return scale.steps, self._merits(*(sums if sign == "<=" else sums[:, -1:] - sums))


def _below(tree: Any, node: int, path: Slice, asked: list[Flag | Scale]) -> Iterator[Slice]:
    if path and tree.value[node].item() < 0:
        yield path
    if tree.children_left[node] >= 0:
        sides = asked[tree.feature[node]].sides(tree.threshold[node])
        for child, term in zip((tree.children_left, tree.children_right), sides, strict=True):
            yield from _below(tree, child[node], [*path, term], asked)


def rows_of(terms: Slice) -> Any:
    return np.all([term.rows for term in terms], axis=0)


def _round_numbers(number: float) -> Iterator[float]:
    """Near it, the roundest first, and at last itself."""
    first = math.floor(math.log10(abs(number))) if number else 0
    for digits in range(-first, 12 - first):
        step = 10.0**-digits
        near = (round(way(number / step) * step, digits) for way in (math.floor, math.ceil))
        yield from sorted(near, key=lambda one: abs(one - number))
    yield number
