"""A scenario's stored cases, as rows to learn from."""

from collections.abc import Iterable
from dataclasses import is_dataclass
from functools import cache, partial
from typing import Any

from decision.core.errors import InputError
from decision.core.kinds import LeftOut
from decision.core.questions import Question
from decision.core.record import Declaration
from decision.core.settings import suggestion
from decision.core.signatures import ARGUMENTS
from decision.core.vocabulary import Reason
from decision.providers.local.examples import Columns, Examples
from decision.store.read.cases import StoredCase
from decision.tabular.table import column_name


def examples_of(
    declared: Declaration, cases: Iterable[StoredCase], columns: Columns, *, teacher: bool
) -> Examples:
    """With `teacher`, a case's label is what its provider answered.

    An earlier version's label counts if it is still an answer to the question.
    """
    source, question = declared.scenario, declared.question
    labels, texts, weights, rows, unlabelled = [], [], [], [], 0
    is_answer = cache(partial(_is_answer, question))
    for case in cases:
        label = _taught(case) if teacher else case.label
        if label is None or not is_answer(label):
            unlabelled += 1
            continue
        labels.append(label)
        texts.append(case.evidence)
        weights.append(case.weight)
        rows.append(case.facts)
    names = {column_name(str(key)): key for key in set[Any]().union(*rows) - {ARGUMENTS}}
    for name in (*columns.ignore, *columns.keep) if rows else ():
        if column_name(name) not in (known := [*names, "evidence"]):
            raise InputError(f"{source} has no fact named {name}; {suggestion(name, known)}")
    ignored = set(map(column_name, columns.ignore))
    facts = {name: [row.get(names[name]) for row in rows] for name in names.keys() - ignored}
    facts = {name: cells for name, cells in facts.items() if not any(map(_is_unread, cells))}
    has_text = "evidence" not in ignored and any(map(str.strip, texts))
    return Examples(source, labels, texts if has_text else None, facts, unlabelled, weights)


def _is_unread(value: Any) -> bool:
    """Whether it holds a secret or an object that was not stored, and so is not what a call has."""
    if type(value) is LeftOut:
        return True
    if is_dataclass(value):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple) and any(map(_is_unread, parts))


def _is_answer(question: Question[Any], code: str) -> bool:
    try:
        question.parse(code)
    except InputError:
        return False
    return True


def _taught(case: StoredCase) -> str | None:
    """Guards and the override will still run, and a fallback is no answer."""
    if case.reason == Reason.BASELINE:
        return case.baseline
    return case.proposed if case.reason == Reason.PROPOSED else None
