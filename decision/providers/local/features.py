"""All training rows as matrices, made by the same code that reads a request."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from decision.providers.local.examples import Examples, read_cells
from decision.providers.local.facts import Fact, free_text
from decision.providers.local.text import Floats, Vocabulary, hashes

MAX_TEXT_WEIGHTS = 10_000_000
_ROWS_TO_FORGET_ONE_OFFS = 2000


@dataclass(frozen=True, slots=True)
class TextFeatures:
    """`novelty` is the share of each row that would be unknown had the row not been in the file."""

    vocabulary: Vocabulary
    matrix: Any
    novelty: Floats


def text_features(examples: Examples, facts: list[Fact], outputs: int) -> TextFeatures:
    rows = len(examples.labels)
    columns = [list(map(free_text, examples.facts[f.name])) for f in facts if f.kind == "text"]
    if examples.texts is None and not columns:
        nothing = Vocabulary.of(hashes([]), np.empty(0, np.intp), rows)
        return TextFeatures(nothing, sparse.csr_matrix((rows, 0)), np.zeros(rows))
    found = list(map(cache(hashes), zip(examples.texts or [""] * rows, *columns, strict=True)))
    known, counts = np.unique(np.concatenate(found), return_counts=True)
    # What only one row holds, such as a card number, is private and teaches little.
    least = 1 + (rows >= _ROWS_TO_FORGET_ONE_OFFS)
    if len(known) > (room := MAX_TEXT_WEIGHTS // max(outputs, 20)):
        least = max(least, np.sort(counts)[-room - 1] + 1)
    known, counts = known[counts >= least], counts[counts >= least]
    vocabulary = Vocabulary.of(known, counts, rows)
    places, values = zip(*map(vocabulary.weigh, found), strict=True)
    ends = np.cumsum([0, *map(len, found)])
    matrix = sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(places, dtype=np.int32), ends),
        shape=(rows, len(known) + 2),
    )
    squares = sparse.csr_matrix((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)
    familiar = squares @ np.append(counts > least, (False, False))
    return TextFeatures(vocabulary, matrix[:, : len(known)], 1 - familiar)


def fact_inputs(examples: Examples, facts: list[Fact]) -> Floats:
    inputs = np.zeros((len(examples.labels), sum(fact.width for fact in facts)), np.float32)
    start = 0
    for fact in (fact for fact in facts if fact.width):
        placed = [at or (0, 0.0) for at in read_cells(fact.place, examples.facts[fact.name])]
        slots, values = zip(*placed, strict=True)
        inputs[np.arange(len(inputs)), start + np.array(slots)] = values
        start += fact.width
    return inputs


def stand_ins(inputs: Floats, facts: list[Fact], count: int = 20) -> Floats:
    """Typical values of each fact, evenly spread and shuffled, so that none is a person's row."""
    random = np.random.default_rng(0)
    picks = ((np.arange(count) + 0.5) / count * len(inputs)).astype(int)
    blocks = np.split(inputs, np.cumsum([fact.width for fact in facts], dtype=int), axis=1)
    return np.hstack(
        [b[np.lexsort(b.T)[random.permutation(picks)]] if b.size else b[picks] for b in blocks]
    )
