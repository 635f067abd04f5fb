"""A scenario's trial in one process: the calls of its two groups, and what is kept of them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from decision.core.call import Call
from decision.core.clock import DAY_US
from decision.core.pipeline import Evaluation
from decision.core.record import Declaration
from decision.core.snapshot import as_id
from decision.core.vocabulary import FAULTS, Mode, Reason
from decision.rollout.buckets import BUCKETS
from decision.rollout.state import Serving
from decision.runtime.evaluation.records import Records
from decision.runtime.recording.recorder import Recorder
from decision.runtime.serving.active import Active
from decision.runtime.serving.jobs import Job
from decision.runtime.serving.shadow import Lane
from decision.store.rows import Cell, LabelRow, Recorded, TrialCall, cell_id

_UNANSWERED = FAULTS | {Reason.BUDGET_DENIED}
_new = tuple.__new__


class TrialRecords:
    """Makes the records of both groups, and tells the store what each call meant for its unit.

    A call is opened as it comes in and closed by an answer, so it stays open however it is lost.
    """

    def __init__(self, records: Records, declared: Declaration, recorder: Recorder) -> None:
        self._records, self._declared, self._writer = records, declared, recorder.writer
        self._versions = recorder.setup.versions

    def open(self, unit: object, workspace: str, at: float, *, served: bool) -> None:
        self._tell(unit, workspace, served, round(at * 1e6), 1, False, 0)

    def make(self, call: Call, mode: str, evaluation: Evaluation, seconds: float) -> Recorded:
        row, cell = recorded = self._records.make(call, mode, evaluation, seconds)
        served, closed = mode == "ACTIVE", evaluation.reason not in _UNANSWERED
        declared = self._versions.stored(self._declared)
        days = [kpi.within_days for kpi in declared.policy.kpis.values()] if cell.changed else ()
        change = (cell.changed, round(max(days, default=0) * DAY_US))
        self._tell(call.unit, call.workspace, served, row.created_us, -closed, *change)
        if (labelled := declared.labelled_code) is None:
            return recorded
        # Each change can get a label in one of the groups, so it is drawn with a chance of a half.
        if cell.changed and served != (row.baseline == labelled):
            draw = (row.scenario, row.workspace, None, row.id, None, True, "trial", row.created_us)
            self._writer.add_label(LabelRow(*draw))
        cell = cell._replace(trial=True)
        return Recorded(row._replace(cell_id=cell_id(cell)), cell)

    def skipped(self, workspace: str, mode: Mode, reason: Reason) -> Cell:
        cell = self._records.skipped(workspace, mode, reason)
        is_apart = self._versions.stored(self._declared).labelled_code is not None
        return cell._replace(trial=True) if is_apart else cell

    def _tell(self, unit: object, *rest: object) -> None:
        if unit is not None and (name := as_id(unit)):
            own = self._declared
            self._writer.add_trial_call(_new(TrialCall, (own.scenario, own.version, name, *rest)))


class Groups(NamedTuple):
    """`active` serves one. `lane` evaluates the control group, and samples no call out."""

    records: TrialRecords
    active: Active
    lane: Lane

    def hold_out(self, job: Job) -> bool:
        """Queues a call of the control group, or counts it as dropped."""
        lane, given = self.lane, job[3]
        self.records.open(given[7], given[3], job[1], served=False)
        if (is_queued := lane.put(job)) and not lane.watched:
            lane.alert()
        return is_queued


class Trial(NamedTuple):
    """`server` is a candidate's place with its share. Each group has `size` buckets."""

    server: tuple[int, Serving]
    size: int
    groups: Groups

    def serves(self, bucket: float) -> bool | None:
        """`None` outside both groups. They grow together, from the two ends."""
        if bucket < self.size:
            return True
        return False if BUCKETS - self.size <= bucket < BUCKETS else None


class Trials:
    """`make` builds the groups of the candidate at a place, once it has its first trial."""

    def __init__(self, make: Callable[[int], Groups]) -> None:
        self._make = make
        self._made: dict[int, Groups] = {}
        self.current: Trial | None = None

    @property
    def lanes(self) -> list[Lane]:
        return [one.lane for one in self._made.copy().values()]

    def follow(self, served: Sequence[tuple[int, Serving]], *, off: bool) -> None:
        """Beside another rollout there is no trial: its groups would not get the baseline."""
        trial = None
        if len(served) == 1 and served[0][1].trial:
            place, serving = server = served[0]
            if place not in self._made:
                self._made[place] = self._make(place)
            trial = Trial(server, round(serving.percent * BUCKETS / 100), self._made[place])
        self.current = trial
        for lane in self.lanes:
            lane.off, lane.never_on = off, False
            if off:
                lane.abandon(begun=False)
