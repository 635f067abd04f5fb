"""The slices of facts and words in which a candidate is worse, with nothing listed beforehand."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib.util import find_spec

from decision.core.clock import SYSTEM_CLOCK, Clock
from decision.core.errors import missing_extra
from decision.core.record import Declaration
from decision.core.request import Request
from decision.core.typed_json.stand_ins import with_stand_ins
from decision.core.value import Value
from decision.evidence.cases import differences_stand, stake_of_case
from decision.evidence.weak_spots.model import Scored, WeakSpots
from decision.evidence.worth import Scoring
from decision.store.db.database import Database
from decision.store.read.cases import CaseFilter, StoredCase, stored_cases
from decision.store.tallies import SCORES

_NEARBY = 30


def can_search() -> bool:
    return find_spec("sklearn") is not None


def weak_spots(
    db: Database,
    declared: Declaration,
    workspace: str | None = None,
    clock: Clock = SYSTEM_CLOCK,
    most: int | None = None,
) -> WeakSpots:
    """In one version's stored cases, or in the last `most` that tell. It needs scikit-learn."""
    if not can_search():
        raise missing_extra("Finding weak spots", "local")
    from decision.evidence.weak_spots.finding import find

    name, question = declared.scenario, declared.question
    which = CaseFilter(
        scenario=name, version=declared.version, workspace=workspace, now_us=clock.micros()
    )
    calls, seen, scoring = deque[Scored](maxlen=most), Counter[str](), Scoring(declared)
    cases = stored_cases(db, which, with_stand_ins)
    for case, score in _with_neighbours(cases, _scorer(db, declared, scoring), seen):
        who = case.more.get("unit") or case.unit_key or case.subject or case.id
        unit = f"{case.workspace}\0{who}"
        calls.append(Scored(Request(name, question, None, case.facts, case.evidence), unit, score))
    losing = [call.unit for call in calls if call.score < 0]
    return WeakSpots(
        spots=find(calls, scoring.in_cost),
        cases=seen["cases"],
        wins=sum(call.score > 0 for call in calls),
        losses=len(losing),
        is_cut=len(calls) == most,
        losing_units=len(set(losing)),
    )


def _scorer(
    db: Database, declared: Declaration, scoring: Scoring
) -> Callable[[StoredCase], float | None]:
    """Scores a change, if it is known who was right."""
    stand = differences_stand(db, declared.scenario)

    def of_value(case: StoredCase) -> float | None:
        """As in the gate, a difference counts against the candidate until someone settles it."""
        if case.label is None or not case.differences:
            return -1 if stand(case, case.differences) else None
        return SCORES[case.result]

    def of_answer(case: StoredCase) -> float | None:
        if case.label is None or not case.changed:
            return None
        if not scoring.in_cost:
            return SCORES[case.result]
        stake = stake_of_case(case, scoring)
        return scoring.saved(case.baseline, case.effective, case.label, stake)

    return of_value if isinstance(declared.question, Value) else of_answer


def _with_neighbours(
    cases: Iterable[StoredCase], score_of: Callable[[StoredCase], float | None], seen: Counter[str]
) -> Iterator[tuple[StoredCase, float]]:
    """The scored changes, each with an unchanged call of about its time and of its workspace.

    Without those, a candidate that loses whenever it differs would show no slice. With all of
    them, the days that happened to be labelled would look like one.
    """
    passed: dict[str, deque[StoredCase]] = defaultdict(partial(deque, maxlen=_NEARBY))
    wanted: dict[str, int] = defaultdict(int)
    for seen["cases"], case in enumerate(cases, 1):
        place = case.workspace
        if (score := score_of(case)) is not None:
            yield case, score
            if passed[place]:
                yield passed[place].pop(), 0
            elif wanted[place] < _NEARBY:
                wanted[place] += 1
        elif not case.changed and wanted[place]:
            wanted[place] -= 1
            yield case, 0
        elif not case.changed:
            passed[place].append(case)
