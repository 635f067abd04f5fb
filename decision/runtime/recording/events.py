"""Checks the events that the host tells of, and hands them to the writer. Nothing here raises."""

from typing import TYPE_CHECKING, Any

from decision.core.questions import finite_number
from decision.core.record import Declaration
from decision.core.settings import MAX_KPI_VALUE, kpi_name
from decision.core.snapshot import InvalidRequestError, as_id
from decision.store.rows import Tracked

if TYPE_CHECKING:
    from decision.runtime.recording.recorder import Recorder

_new = tuple.__new__


def track(recorder: "Recorder", declared: Declaration, kpi: Any, value: Any, unit: object) -> None:
    scenario = declared.scenario
    try:
        if type(kpi) is not str or kpi not in declared.policy.kpis:
            kpi = _undeclared(recorder, declared, kpi)
        number = value if type(value) in (int, bool) else finite_number(value)
        if number is None or abs(number) > MAX_KPI_VALUE:
            raise InvalidRequestError(f"its value must be a number within {MAX_KPI_VALUE:g} of 0")
        if unit is None or not (name := as_id(unit)):
            raise InvalidRequestError("it has no unit")
        event = _new(Tracked, (scenario, name, kpi, recorder.setup.clock.micros(), float(number)))
        if not recorder.writer.add_event(event):
            raise InvalidRequestError("too many are waiting for the database")
    except Exception as error:
        ours = isinstance(error, InvalidRequestError)
        why = str(error) if ours else f"reading it raised {type(error).__name__}"
        recorder.setup.metrics.failed(scenario, "event")
        message = "%s: an event was not stored: %s"
        recorder.warnings.warn(("event", scenario, why), message, scenario, why)


def _undeclared(recorder: "Recorder", declared: Declaration, kpi: object) -> str:
    """It is stored all the same: another process, or the next deploy, may declare it."""
    try:
        name = as_id(kpi_name(kpi))
    except ValueError as error:
        raise InvalidRequestError(str(error)) from None
    known, topic = recorder.setup.versions.stored(declared).policy.kpis, ("kpi", declared.scenario)
    if name not in known:
        message = "%s: an event is of a KPI that its policy lacks, so no report shows it; known: %s"
        recorder.warnings.warn(topic, message, declared.scenario, ", ".join(known) or "none")
    return name
