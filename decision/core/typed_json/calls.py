"""A `Call` as typed JSON, for another process to evaluate."""

from typing import Any

from decision.core.call import Call
from decision.core.questions import Question
from decision.core.results import Result
from decision.core.typed_json.reading import loads
from decision.core.typed_json.scalars import TypedJsonError
from decision.core.typed_json.writing import dumps

_OF_THIS_PROCESS = ("own", "awaited", "candidate", "inline_answer")


def dump_call(call: Call, question: Question[Any]) -> str:
    """`question` is the scenario's, which the reader has too. The host's `context` stays behind."""
    baseline = call.baseline
    if type(baseline) is Result:
        baseline = Result()
        kept = {k: v for k, v in vars(call.baseline).items() if k not in _OF_THIS_PROCESS}
        vars(baseline).update(kept)
    own = None if call.question is question else call.question
    return dumps({**call._asdict(), "baseline": baseline, "question": own, "context": None})


def load_call(text: str, question: Question[Any]) -> Call:
    """Raises `TypedJsonError`, as for a class that this process has not loaded."""
    fields = loads(text, strict=True)
    try:
        fields["question"] = fields["question"] or question
        return Call(**{name: value for name, value in fields.items() if name in Call._fields})
    except (KeyError, TypeError, AttributeError):
        raise TypedJsonError("the text is not a call") from None
