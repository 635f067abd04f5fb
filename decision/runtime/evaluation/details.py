"""What the hourly counts keep of a record's detail: a bounded number of steps and `why`s."""

from decision.core.codes import is_category
from decision.core.details import cell_detail
from decision.core.notes import OTHER
from decision.core.pipeline import Evaluation

_MOST_WHYS = 100
_MOST_ROWS = 900
_MOST_STEPS = 16


class Details:
    """`rows` is how many `why`s the provider's tables can give, which get room of their own."""

    def __init__(self, rows: int) -> None:
        self._room = _MOST_WHYS + min(rows, _MOST_ROWS)
        self._whys: set[str] = set()
        self._steps: set[str] = set()

    def of(self, evaluation: Evaluation) -> str | None:
        why = evaluation.detail if evaluation.confidence is not None else None
        step = evaluation.usage and evaluation.usage.step
        if step is None or not (isinstance(step, str) and is_category(step)):
            return why if why is None or why in self._whys else _kept(why, self._whys, self._room)
        why = why and why[len(step) + 1 :]
        step = _kept(step, self._steps, _MOST_STEPS)
        if why and _kept(cell_detail(step, why), self._whys, self._room) == OTHER:
            why = OTHER
        return cell_detail(step, why or "")


def _kept(name: str, seen: set[str], most: int) -> str:
    if len(seen) < most:
        seen.add(name)
    return name if name in seen else OTHER
