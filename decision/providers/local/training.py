"""From labelled rows to a model, its quality on held-out rows, and what a person should know."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from scipy import sparse

from decision.core.codes import MAX_CODE_CHARS
from decision.core.errors import InputError
from decision.core.questions import MAX_OPTIONS
from decision.core.settings import suggestion
from decision.providers.local import calibration, features, fitting
from decision.providers.local.catch_all import DEFAULT_SHARE, find_catch_all, row_weights
from decision.providers.local.embeddings import Embedder
from decision.providers.local.examples import Examples, respelt
from decision.providers.local.facts import Fact, plain
from decision.providers.local.fitting import Rows, Target
from decision.providers.local.model import Model, blended, signals, softened, softmax
from decision.providers.local.quality import Quality, class_quality, number_quality
from decision.providers.local.survey import survey
from decision.providers.local.text import Floats
from decision.tabular.table import column_name

MAX_LEVELS = 12
"""Numeric labels with more distinct values than this may be amounts rather than classes."""

_LEAST_SKILL = 0.05
_FEW_ROWS = 5
_MANY_COPIES = 0.2
_CALIBRATION_CELLS = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """`on_embedded` is told how many rows have their embedding, the only slow step."""

    keep: Sequence[str] = ()
    kind: Literal["choice", "score"] | None = None
    embedder: Embedder | None = None
    catch_all: str | None = None
    catch_all_share: float = DEFAULT_SHARE
    on_embedded: Callable[[int], None] = lambda rows: None


@dataclass(frozen=True, slots=True)
class Trained:
    """`skill` is the share of a blind guess's loss that the model saves, on held-out rows."""

    model: Model
    quality: Quality
    skill: float
    exact: float
    catch_all: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def train(examples: Examples, options: Options) -> Trained:
    targets = _targets(examples, options.kind)
    found = survey(examples, [column_name(name) for name in options.keep])
    if examples.texts is None and not found.facts:
        reasons = "".join(f"; {name} is left out: {why}" for name, why in found.left_out.items())
        raise InputError(f"{examples.source} has no text and no fact to learn from{reasons}")
    embedded = _embedded(examples, options)

    def best(facts: list[Fact]) -> Trained:
        first, *others = [_fit(examples, facts, embedded, t, options) for t in targets]
        # Numbered classes are hit exactly far more often as classes. Amounts are not.
        return next((other for other in others if other.exact > 2 * first.exact + 0.05), first)

    honest = [fact for fact in found.facts if fact.name not in found.leaks]
    trained = best(honest) if honest or examples.texts else None
    left_out, warnings = dict(found.left_out), []
    if trained and (trained.skill >= _LEAST_SKILL or not found.leaks):
        for name in found.leaks:
            left_out[name] = f"it gives the label away (--keep {name} if requests will carry it)"
    else:
        trained = best(found.facts)
        warnings.append(
            f"the label follows from {', '.join(found.leaks)} and from nothing else: the model "
            "declines requests that lack it, and a rule would do as well"
        )
    return replace(trained, left_out=left_out, warnings=[*warnings, *_doubts(examples, trained)])


def _targets(examples: Examples, kind: str | None) -> list[Target]:
    """The ways in which the labels may be meant: as amounts, as classes, or both in that order."""
    labels = sorted(set(examples.labels))
    if len(labels) == 1:
        raise InputError(
            f"every row of {examples.source} has the same label: "
            "a model needs examples of at least two"
        )
    numbers = {label: n for label in labels if isinstance(n := plain(label), float)}
    numeric = len(numbers) == len(labels)
    if kind == "score" and not numeric:
        raise InputError(f"--kind score needs a number as every label of {examples.source}")
    targets, weights = [], np.array(examples.weights or [1.0] * len(examples.labels))
    weights /= weights.mean()
    fit_classes = len(labels) <= MAX_OPTIONS and max(map(len, labels)) <= MAX_CODE_CHARS
    if kind == "score" or (kind is None and numeric and len(labels) > MAX_LEVELS):
        targets.append(Target(np.array([numbers[label] for label in examples.labels]), [], weights))
        codes = len(examples.labels) >= 3 * len(labels) and all(
            n % 1 == 0 for n in numbers.values()
        )
        if kind or not (codes and fit_classes):
            return targets
    if not fit_classes:
        raise InputError(
            f"{examples.source} has {len(labels):,} distinct labels of up to "
            f"{max(map(len, labels)):,} characters, and a Choice takes {MAX_OPTIONS} of "
            f"{MAX_CODE_CHARS}: check that --label names the right column"
        )
    index = {label: place for place, label in enumerate(labels)}
    classes = np.array([index[label] for label in examples.labels])
    return [*targets, Target(classes, labels, weights)]


def _embedded(examples: Examples, options: Options) -> Floats:
    if options.embedder is None:
        return np.empty((len(examples.labels), 0), np.float32)
    if examples.texts is None:
        raise InputError(f"--embeddings needs text, and {examples.source} has none: see --text")
    return options.embedder.embed_all(examples.texts, options.on_embedded)


def _fit(
    examples: Examples, facts: list[Fact], embedded: Floats, target: Target, options: Options
) -> Trained:
    text = features.text_features(examples, facts, target.outputs)
    inputs = features.fact_inputs(examples, facts)
    linear = softened(inputs, bool(target.labels))
    blocks = [text.matrix, *map(sparse.csr_matrix, (linear, embedded))]
    matrix = sparse.hstack(blocks, format="csr", dtype=np.float64)
    # The forest learns from held-out scores, so it wants more of them than calibration does.
    wanted = 100_000 if inputs.size else 20_000
    rows, scores = fitting.held_out_scores(matrix, target, wanted)
    forest = votes = None
    if inputs.size:
        forest, votes = fitting.fit_forest(np.hstack((inputs[rows], scores)), target, rows)
    weights, intercepts = fitting.fit_linear(matrix, target, slice(None))
    text_weights, fact_weights, embedding_weights = np.split(
        np.ascontiguousarray(weights, np.float32), np.cumsum([b.shape[1] for b in blocks[:2]])
    )
    model = Model(
        labels=target.labels,
        evidence=examples.texts is not None,
        facts=facts,
        novelty_limit=max(0.98, float(text.novelty.max()) + 0.001) if examples.texts else 2.0,
        vocabulary=text.vocabulary,
        text_weights=np.pad(text_weights, ((0, 2), (0, 0))),
        fact_weights=fact_weights,
        embedding_weights=embedding_weights,
        intercepts=intercepts,
        blend=np.empty(0),
        stand_ins=features.stand_ins(inputs, facts),
        forest=forest,
        embedder=options.embedder,
    )
    found = signals(scores, text.novelty[rows, None], votes, bool(target.labels))
    held_out = Target(target.values[rows], target.labels, target.weights[rows])
    if not target.labels:
        return _calibrate_numbers(model, found, held_out, target.values)
    rest = _catch_all(text, target, options)
    return _calibrate_classes(model, found, held_out, rest, options.catch_all_share)


def _catch_all(text: features.TextFeatures, target: Target, options: Options) -> int | None:
    if options.catch_all is None:
        return find_catch_all(text, target.values) if options.catch_all_share else None
    [label] = respelt([options.catch_all], like=target.labels)
    if label not in target.labels:
        hint = suggestion(label, target.labels)
        raise InputError(f"--catch-all: no row has the label {label}; {hint}")
    return target.labels.index(label)


def _calibrate_classes(
    model: Model, found: list[Any], held_out: Target, rest: int | None, share: float
) -> Trained:
    truth, counted = held_out.values, held_out.weights

    def of(rows: Rows) -> list[Any]:
        return [signal[rows] if np.ndim(signal) else signal for signal in found]

    def blend_on(rows: Rows) -> Floats:
        rows = rows[: max(5000, _CALIBRATION_CELLS // len(model.labels))]
        weights = row_weights(truth[rows], counted[rows], rest, share)
        return calibration.fit_blend(of(rows), truth[rows], weights, rest)

    # Each half is judged under the other's calibration, so that no figure flatters.
    order = np.random.default_rng(0).permutation(len(truth))
    shares = np.empty(found[0].shape)
    for half, other in ((order[::2], order[1::2]), (order[1::2], order[::2])):
        shares[half] = softmax(blended(blend_on(other), of(half)))
    quality = class_quality(shares.max(axis=1), shares.argmax(axis=1) == truth, truth, counted)
    loss = -np.log(shares[np.arange(len(truth)), truth] + 1e-12).mean()
    blind = -np.log(np.bincount(truth)[truth] / len(truth)).mean()
    return Trained(
        replace(model, blend=blend_on(order)),
        quality,
        skill=float(1 - loss / (blind + 1e-12)),
        exact=quality.accuracy,
        catch_all=None if rest is None else model.labels[rest],
    )


def _calibrate_numbers(model: Model, found: list[Any], held_out: Target, labels: Floats) -> Trained:
    truth = held_out.values
    blend = calibration.fit_number_blend(found, truth)
    estimates = blended(blend, found)[:, 0]
    scale = calibration.fit_scale(estimates, truth, labels)
    answers = scale.snap(estimates)
    return Trained(
        replace(model, blend=blend, scale=scale),
        number_quality(answers, truth, held_out.weights),
        skill=float(1 - np.mean((answers - truth) ** 2) / (truth.var() + 1e-300)),
        exact=float(np.mean(answers == truth)),
    )


def _doubts(examples: Examples, trained: Trained) -> list[str]:
    doubts = []
    if trained.skill < _LEAST_SKILL:
        doubts.append(
            "on held-out rows the model is hardly better than a blind guess: "
            "it needs more rows, or columns that bear on the label"
        )
    counts = Counter(examples.labels)
    if rare := [label for label in trained.model.labels if counts[label] < _FEW_ROWS]:
        doubts.append(
            f"{len(rare)} of the labels have under {_FEW_ROWS} rows, which is too few to learn "
            f"them well: {', '.join(rare[:10])}"
        )
    rows, copies = len(examples.labels), _copies(examples, trained.model.facts)
    if copies > _MANY_COPIES * rows:
        doubts.append(
            f"{copies:,} of the {rows:,} rows repeat an earlier row's text and facts, so the "
            "figures and confidences are too high unless requests repeat as often: "
            "remove any rows that were copied"
        )
    texts = [
        fact.name
        for fact in trained.model.facts
        if fact.kind == "text"
        and np.mean([len(str(cell).encode()) for cell in examples.facts[fact.name][:1000]]) > 20
    ]
    if texts and examples.texts is None:
        doubts.append(
            f"no column is named text, so {', '.join(texts)} must arrive among the facts: "
            "name the one that is the evidence with --text"
        )
    return doubts


def _copies(examples: Examples, facts: Sequence[Fact]) -> int:
    """Counted only with text, since rows of facts alone are often alike by chance."""
    rows = zip(examples.texts or (), *(examples.facts[fact.name] for fact in facts), strict=False)
    written = [repr(row) for row in rows if row[0].strip()]
    return len(written) - len(set(written))
