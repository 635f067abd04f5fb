"""The file of cases that `decision export --cases` writes and `decision replay` reads."""

from collections.abc import Iterator
from typing import Any

from decision.core.clock import from_micros
from decision.core.value import Value
from decision.evidence.case_views import as_data
from decision.store.catalog import current
from decision.store.db.database import Database
from decision.store.read.cases import CaseFilter, stored_cases

COLUMNS = (
    *("id", "created_at", "workspace", "subject", "unit", "facts", "evidence"),
    *("baseline", "effective", "label", "weight"),
)
"""`facts` is typed JSON, as are a `Value`'s results. Other answers are codes."""


def case_rows(db: Database, which: CaseFilter) -> Iterator[list[Any]]:
    is_value = isinstance(current(db, which.scenario, which.version).question, Value)
    for case in stored_cases(db, which, as_data):
        more, label = case.more, case.label
        baseline = more.get("result", case.baseline)
        effective = more.get("new result", baseline if "result" in more else case.effective)
        # What was said of the recorded candidate's result is not true of another's.
        if is_value and label != "baseline":
            label = None
        about = (case.id, from_micros(case.created_us), case.workspace, case.subject)
        unit = case.subject if case.unit_key is None else more.get("unit")
        given = (unit, case.facts, case.evidence)
        yield [*about, *given, baseline, effective, label, case.weight]
