"""Answers a scenario's question from a model's outputs."""

import logging
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from decision.core.costs import Costs
from decision.core.errors import InputError
from decision.core.fingerprint import digest
from decision.core.questions import Boolean, Choice, Question, Score
from decision.core.request import Decline, Proposal, Request
from decision.core.vocabulary import Reason
from decision.providers.local.facts import plain
from decision.providers.local.folder import Unloaded
from decision.providers.local.model import Model, Scale, softmax
from decision.providers.local.text import Floats
from decision.tabular.table import column_name

logger = logging.getLogger(__name__)

_NOT_OFFERED = Decline(Reason.ABSTAIN, "NOT_OFFERED")
_column_name = lru_cache(maxsize=4096)(column_name)


class LocalProvider:
    """Declines, and logs the cause once, where the model does not fit the request."""

    def __init__(
        self, model: Model | Unloaded, version: str, name: str = "local", costs: Costs | None = None
    ) -> None:
        self.version, self._costs = version, costs
        # Its answer already weighs its doubt, so leaving a call to the baseline should cost more.
        self.default_threshold = 0.0 if costs else None
        self.inline = not model.embeds if isinstance(model, Unloaded) else model.embedder is None
        self._given, self._name = model, name
        self._answers = lru_cache(maxsize=64)(self._read_labels)
        self._warn = lru_cache(maxsize=1024)(self._log)
        self._savings = lru_cache(maxsize=64)(self._read_costs)

    @cached_property
    def _model(self) -> Model:
        return self._given.model if isinstance(self._given, Unloaded) else self._given

    @cached_property
    def _needed(self) -> set[str]:
        return {fact.name for fact in self._model.facts}

    def warm_up(self) -> object:
        return self._model

    def with_costs(self, costs: Costs) -> "LocalProvider":
        """It gives the answer of least expected cost, so it has a version of its own."""
        table = sorted((truth, sorted(row.items())) for truth, row in costs.table.items())
        return LocalProvider(self._given, f"{self.version}+{digest(table)}", self._name, costs)

    def __call__(self, request: Request) -> Proposal | Decline:
        model, question = self._model, request.question
        answers = self._answers(question)
        if answers is None:
            known = f"the labels {', '.join(model.labels[:12])}" if model.labels else "numbers"
            self._warn(
                request.scenario,
                f"the model answers with {known}, which the question does not offer; "
                "train one on this question's answers (--kind choice if they are numbered)",
            )
            return Decline(Reason.UNAVAILABLE, "WRONG_QUESTION")
        facts = request.facts
        if not facts.keys() >= self._needed:
            facts = {_column_name(str(name)): value for name, value in facts.items()}
            if not facts.keys() >= self._needed and self._lacks_a_fact(request.scenario, facts):
                return Decline(Reason.UNAVAILABLE, "MISSING_FACT")
        outputs = model.outputs(request.evidence, facts)
        if not outputs:
            return self._unfamiliar(request)
        if model.scale and isinstance(question, Score):
            return _estimate(question, model.scale, np.concatenate(outputs))
        shares = softmax(outputs[0]) if len(outputs) == 1 else softmax(np.array(outputs)).mean(0)
        savings = self._savings(question) if self._costs else None
        return _choose(question, answers, shares, savings)

    def _read_costs(self, question: Question[Any]) -> Floats:
        """For each label that may be right, what answering with each label saves over the worst."""
        assert self._costs is not None
        answers = zip(self._answers(question) or (), self._model.labels, strict=True)
        codes = [label if one is None else question.encode(one) for one, label in answers]
        costs = self._costs
        return np.array([[costs.most(t) - costs.of(t, code) for code in codes] for t in codes])

    def _read_labels(self, question: Question[Any]) -> list[Any] | None:
        """The answer that each label stands for, if any. `None` if the model cannot answer."""
        if self._model.scale:
            return [] if isinstance(question, Score) else None
        answers = [_answer(question, label) for label in self._model.labels]
        # Level 1 of 5 reads as "yes", so a Boolean must take every label.
        enough = all if isinstance(question, Boolean) else any
        if not enough(answer is not None for answer in answers):
            return None
        # An open Choice reads any code as a label, but only its options are answers.
        return [question.accept(answer) for answer in answers]

    def _lacks_a_fact(self, scenario: str, facts: Mapping[str, Any]) -> bool:
        """A fact that was sometimes blank in training may be left out, and counts as blank."""
        absent = [fact for fact in self._model.facts if fact.name not in facts]
        required = [fact.name for fact in absent if not fact.blanks]
        names = required or [fact.name for fact in absent]
        self._warn(
            scenario,
            f"a request lacks the facts {', '.join(names)}, so "
            f"{'the model declines' if required else 'they count as blank'}; "
            f"pass them, or train with --ignore {' --ignore '.join(names)}",
        )
        return bool(required)

    def _unfamiliar(self, request: Request) -> Decline:
        if self._model.evidence and not request.evidence.strip():
            self._warn(request.scenario, "the model reads text, and a request has no evidence")
            return Decline(Reason.ABSTAIN, "NO_EVIDENCE")
        return Decline(Reason.ABSTAIN, "UNFAMILIAR")

    def _log(self, scenario: str, problem: str) -> None:
        logger.warning("provider %s, scenario %s: %s", self._name, scenario, problem)


def _answer(question: Question[Any], label: str) -> Any:
    # A spreadsheet may have saved the code 3 as 3.0.
    for spelling in (label, str(plain(label)).removesuffix(".0") if "." in label else label):
        try:
            return question.parse(spelling)
        except InputError:
            continue
    # A database holds an Enum's numbers, where the question's codes are its names.
    members = map(question.decode, question.options) if isinstance(question, Choice) else ()
    return next((m for m in members if isinstance(m, Enum) and plain(m) == plain(label)), None)


def _choose(
    question: Question[Any], answers: Sequence[Any], shares: Floats, savings: Floats | None
) -> Proposal | Decline:
    """With costs, confidence is the part of the cost at stake that the answer should avoid.

    The cheapest answer may be an unlikely one, which a threshold on its chance would never take.
    """
    scores = shares
    if savings is not None:
        scores = shares @ savings / (shares @ savings.diagonal() or 1)
    best = int(scores.argmax())
    value, listed = answers[best], shares.tolist()
    if value is None:
        return _NOT_OFFERED
    # What falls on labels that are not offered is not shared out: it is doubt all the same.
    probabilities = dict(zip(answers, listed, strict=True))
    probabilities.pop(None, None)
    confidence = float(scores[best])
    if isinstance(question, Score):
        confidence = sum(p for score, p in probabilities.items() if question.agree(score, value))
    return Proposal(value, min(confidence, 1.0), probabilities=probabilities)


def _estimate(question: Score, scale: Scale, estimates: Floats) -> Proposal | Decline:
    value = float(scale.snap(estimates.mean()))
    if question.accept(value) is None:
        return _NOT_OFFERED
    gaps = np.abs(scale.outcomes(estimates) - value)
    return Proposal(value, float((gaps <= question.tolerance * (1 + 1e-9)).mean()))
