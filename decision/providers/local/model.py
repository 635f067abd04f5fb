"""A trained model, and the sums that turn a row into its outputs. Needs numpy only."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from decision.providers.local.embeddings import Embedder
from decision.providers.local.facts import Fact, free_text
from decision.providers.local.forest import Forest
from decision.providers.local.text import Floats, Vocabulary, hashes


def softened(inputs: Floats, classes: bool) -> Floats:
    """Facts as the linear part takes them: outliers held in, and about as strong as the text.

    An amount may grow with a fact all along its tail, so it is given more room.
    """
    furthest = 4 if classes else 100
    return np.minimum(np.maximum(inputs, -furthest), furthest) * 0.25


def signals(scores: Floats, novelty: Any, votes: Floats | None, classes: bool) -> list[Any]:
    """What the last stage weighs, for one row or for many."""
    found = [scores, 1.0, novelty]
    if votes is not None:
        found.append(np.log(votes + 0.01) if classes else votes)
    return found


def blended(blend: Floats, found: Sequence[Any]) -> Floats:
    total: Floats = blend[0] * found[0]
    for index in range(1, len(found)):
        total += blend[index] * found[index]
    return total


def softmax(logits: Floats) -> Floats:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: Floats = powers / powers.sum(axis=-1, keepdims=True)
    return shares


@dataclass(frozen=True, slots=True)
class Scale:
    """How far off a model of numbers was on held-out rows: quantiles, per band of its estimate."""

    bounds: Floats
    whole: Any
    edges: Floats
    errors: Floats

    def snap(self, estimates: Any) -> Any:
        """Estimates as the labels were written: within their range, and whole if those were."""
        return np.clip(np.round(estimates) if self.whole else estimates, *self.bounds)

    def outcomes(self, estimates: Floats) -> Floats:
        """Equally likely true values."""
        likely: Floats = estimates[:, None] + self.errors[self.edges.searchsorted(estimates)]
        return np.asarray(self.snap(likely))


@dataclass(frozen=True)
class Model:
    """Linear scores, a forest over the facts and those scores, and a calibrated blend of both.

    A model of classes has `labels`; a model of numbers has a `scale`, and one output.
    """

    labels: Sequence[str]
    evidence: bool
    facts: Sequence[Fact]
    novelty_limit: float
    vocabulary: Vocabulary
    text_weights: Floats
    fact_weights: Floats
    embedding_weights: Floats
    intercepts: Floats
    blend: Floats
    stand_ins: Floats
    forest: Forest | None = None
    scale: Scale | None = None
    embedder: Embedder | None = None

    def outputs(self, evidence: str, facts: Mapping[str, Any]) -> list[Floats]:
        """The logits of the classes, or the estimate. Empty if the row is like none in training.

        With a fact whose value training never saw, there is one result for each of some typical
        values in its place. Their mean is as unsure as the fact matters.
        """
        scores, novelty = self.intercepts, 0.0
        if self.evidence or self._text_facts:
            texts = [evidence if self.evidence else ""]
            texts += [free_text(facts.get(name)) for name in self._text_facts]
            places, values = self.vocabulary.weigh(hashes(texts))
            unknown = values[places >= len(self.vocabulary.known)]
            novelty = float(unknown @ unknown) if len(values) else 1.0
            if novelty > self.novelty_limit:
                return []
            scores = scores + values @ self.text_weights.take(places, axis=0)
        if self.embedder:
            scores = scores + self.embedder.embed(evidence) @ self.embedding_weights
        classes = self.scale is None
        if self.forest is None:
            return [blended(self.blend, signals(scores, novelty, None, classes))]
        results = []
        for inputs in self._inputs(facts):
            linear = scores + softened(inputs, classes) @ self.fact_weights
            votes = self.forest.votes(np.concatenate((inputs, linear)))
            results.append(blended(self.blend, signals(linear, novelty, votes, classes)))
        return results

    def _inputs(self, facts: Mapping[str, Any]) -> Sequence[Floats]:
        inputs = np.zeros(len(self.fact_weights), np.float32)
        unseen = []
        for start, fact in self._tabular_facts:
            placed = fact.place(facts.get(fact.name))
            # Past the training range a class stays the same, but an amount may go anywhere.
            if placed and (self.scale is None or placed[0] or fact.low <= placed[1] <= fact.high):
                inputs[start + placed[0]] = placed[1]
            else:
                unseen.append(slice(start, start + fact.width))
        if not unseen:
            return [inputs]
        if len(unseen) == len(self.facts) + self.evidence:
            return []
        rows = np.tile(inputs, (len(self.stand_ins), 1))
        for columns in unseen:
            rows[:, columns] = self.stand_ins[:, columns]
        return list(rows)

    @cached_property
    def _text_facts(self) -> list[str]:
        return [fact.name for fact in self.facts if fact.kind == "text"]

    @cached_property
    def _tabular_facts(self) -> list[tuple[int, Fact]]:
        starts = accumulate((fact.width for fact in self.facts), initial=0)
        return [
            (start, fact) for start, fact in zip(starts, self.facts, strict=False) if fact.width
        ]
