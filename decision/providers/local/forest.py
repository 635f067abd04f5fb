"""A random forest as flat arrays, walked for all trees at once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from decision.providers.local.text import Floats


@dataclass(frozen=True, slots=True)
class Forest:
    """Node `n` leads to `children[2 * n]`, or to the one after it if its input is over its limit.

    A leaf leads to itself, so every tree can take `depth` steps.
    """

    roots: NDArray[np.intp]
    children: NDArray[np.intp]
    inputs: NDArray[np.intp]
    limits: Floats
    values: Floats
    depth: NDArray[np.intp]

    @classmethod
    def of(cls, fitted: Any, known: Any, outputs: int) -> Self:
        """From a scikit-learn forest, whose outputs are those `known` among the model's."""
        trees = [estimator.tree_ for estimator in fitted.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for root, tree in zip(roots, trees, strict=True):
            pairs = np.column_stack((tree.children_left, tree.children_right))
            children.append(root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs))
        values = np.zeros((sum(tree.node_count for tree in trees), outputs), np.float32)
        values[:, known] = np.concatenate([tree.value[:, 0] for tree in trees])
        return cls(
            roots,
            np.concatenate(children).ravel(),
            np.concatenate([tree.feature for tree in trees]).clip(0),
            np.concatenate([tree.threshold for tree in trees]),
            values,
            np.array(max(tree.max_depth for tree in trees)),
        )

    def votes(self, row: Floats) -> Floats:
        """The mean of the leaves that the row reaches."""
        # The trees were fitted on single precision.
        row = row.astype(np.float32).astype(np.float64)
        nodes = self.roots
        for _ in range(int(self.depth)):
            over = row[self.inputs[nodes]] > self.limits[nodes]
            nodes = self.children[nodes + nodes + over]
        mean: Floats = self.values.take(nodes, axis=0).sum(axis=0) / len(nodes)
        return mean
