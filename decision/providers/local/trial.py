"""A model's quality on a separate file, measured through the provider that will serve it."""

from typing import Any

import numpy as np

from decision.core.errors import InputError
from decision.core.questions import Choice, Question, Score
from decision.core.request import Proposal, Request
from decision.providers.local.examples import Examples, respelt
from decision.providers.local.facts import plain
from decision.providers.local.model import Model
from decision.providers.local.provider import LocalProvider
from decision.providers.local.quality import Quality, class_quality, number_quality


def trial(model: Model, examples: Examples) -> Quality:
    """A row on which the model abstains counts as wrong, or as answered with the median label."""
    lacking = [fact.name for fact in model.facts if fact.name not in examples.facts]
    lacking += ["the text"] * (model.evidence and examples.texts is None)
    if lacking:
        raise InputError(f"{examples.source} lacks what the model reads: {', '.join(lacking)}")
    if model.scale is None:
        truth = np.array(respelt(examples.labels, like=model.labels))
        answers = _answers(model, Choice("Which?", model.labels), examples, Proposal("", 0))
        confidence = np.array([answer.confidence for answer in answers])
        return class_quality(confidence, truth == [answer.value for answer in answers], truth)
    numbers = [plain(label) for label in examples.labels]
    if not all(isinstance(number, float) for number in numbers):
        raise InputError(
            f"the model answers with numbers, and a label of {examples.source} is none"
        )
    truth, question = np.array(numbers), Score("How much?", *model.scale.bounds.tolist())
    answers = _answers(model, question, examples, Proposal(np.median(truth), 0))
    return number_quality(np.array([answer.value for answer in answers]), truth)


def _answers(
    model: Model, question: Question[Any], examples: Examples, otherwise: Proposal
) -> list[Proposal]:
    provider, answers = LocalProvider(model, version=""), []
    for row, text in enumerate(examples.texts or [""] * len(examples.labels)):
        facts = {name: values[row] for name, values in examples.facts.items()}
        answer = provider(Request("trial", question, None, facts, text))
        answers.append(answer if isinstance(answer, Proposal) else otherwise)
    return answers
