"""PASS, FAIL or INSUFFICIENT, with the reason and the next step in plain words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from decision.core.clock import from_micros
from decision.core.questions import Question, Unknown
from decision.core.record import Declaration
from decision.core.value import Value
from decision.core.vocabulary import Reason
from decision.evidence.agreement import judge_figures
from decision.evidence.bands import band
from decision.evidence.differences import judge_value
from decision.evidence.forecast import labels_needed, records_needed
from decision.evidence.gain import (
    RISK,
    Results,
    Trial,
    by_accuracy,
    by_span,
    draws_worth,
    estimate_of,
    gain_of,
    lean,
    may_fail,
    undrawn,
    verdict_of,
)
from decision.evidence.model import Cause, Evidence, Gain, Judgment, Labels, Verdict
from decision.evidence.replacing import Gap, gap_in
from decision.evidence.rollup import History, read_history
from decision.evidence.savings import result_of, stake_remarks, stakes_lacking
from decision.evidence.standing import Standing, Turn, Uncounted, standing_of
from decision.evidence.sums import (
    LOST,
    SegmentKey,
    Sums,
    both_right,
    counts_of,
    models_of,
    study_of,
    trial_of,
)
from decision.evidence.tradeoff import given_up
from decision.evidence.trials import with_trial
from decision.evidence.wording import cost, describe, many
from decision.evidence.workspaces import naming_failures
from decision.evidence.worth import Scoring
from decision.store.db.database import Database

MAX_LOST_SHARE = 0.05
FIRST_PERCENT = 10

# What a forecast assumes until there are enough random labels to go by.
_HOPED_FOR = Results(wins=7, losses=3)
_LABELS_TO_GO_BY = 20
# A forecast of over so many times the labels so far is noise, while 6 wins in 10 are still likely.
_FAR, _WORTH_SHOWING, _RISK_OF_GIVING_UP = 10, 0.2, 0.25

_VERDICTS = {
    Cause.GOOD_ENOUGH: Verdict.PASS,
    Cause.WORSE: Verdict.FAIL,
    Cause.SEGMENT_WORSE: Verdict.FAIL,
}

_FOR_DROPS = (
    "If the queue was full, raise queue-megabytes (and queue-capacity, if you set it) or lower "
    "sample-rate; if a process ended with calls waiting, have it call layer.flush() first; "
    "for any other cause, see the report's notes"
)


class _Finding(NamedTuple):
    cause: Cause
    sentence: str
    next_step: str
    labels_needed: int | None = None


def segment_gains(segments: Mapping[SegmentKey, Sums]) -> dict[SegmentKey, Gain]:
    """Segments share the risk, so that cutting finer does not fail a good candidate by chance."""
    return {key: gain_of(study_of(sums), RISK / len(segments)) for key, sums in segments.items()}


def _losing_segments(history: History) -> dict[SegmentKey, Gain]:
    """The `segment_gains` of those that might fail."""
    if not history.may_fail_in_a_segment() or not history.segments:
        return {}
    risk = RISK / len(history.segments)
    return {
        key: gain_of(study, risk)
        for key, sums in history.segments.items()
        if may_fail(trial_of(sums), risk) and estimate_of(study := study_of(sums)) < 0
    }


def judgment_of(
    db: Database,
    declared: Declaration,
    workspace: str | None = None,
    history: History | None = None,
) -> Judgment:
    """The verdict on a version's whole history, by default in all workspaces."""
    history = history or read_history(db, declared, workspace)
    judgment = own_judgment(db, declared, workspace, history, forecast=True)
    if workspace is not None or isinstance(declared.question, Value):
        return judgment
    return naming_failures(history.reader, judgment, lambda name: judgment_of(db, declared, name))


def own_judgment(
    db: Database, declared: Declaration, workspace: str | None, history: History, *, forecast: bool
) -> Judgment:
    """The same verdict, with no look at whether single workspaces fail."""
    judgment = judge(declared, history, forecast=forecast)
    if isinstance(declared.question, Value):
        judgment = judge_value(db, declared, workspace, history.whole, judgment)
    return with_trial(db, declared, workspace, judgment)


def judge(declared: Declaration, history: History, *, forecast: bool = True) -> Judgment:
    """The verdict on a version, from the tallies of its whole history.

    Without `forecast`, the next step does not say how many labels it will take.
    """
    trial, counts = trial_of(history.whole), counts_of(history.whole)
    margin = declared.policy.margin
    standing = standing_of(history)
    ordinary, sampled = (
        _labels(results, both_right(history.whole, sampled=drawn))
        for drawn, results in ((False, trial.ordinary), (True, trial.sampled))
    )
    name, question, limit = declared.arguments, declared.question, history.scoring.limit
    case = _Case(
        name, question, margin, trial, standing, counts, history.scoring, history.risk, forecast
    )
    finding = (
        _too_new(declared)
        or _finding(Cause.NO_STAKE, stakes_lacking(history))
        or case.worse()
        or case.worse_in_a_segment(_losing_segments(history))
        or case.calls_lost()
        or case.nothing_to_judge()
        or _finding(Cause.NO_ANSWER, gap_in(history.whole, case.gain.low / limit, margin / limit))
        or case.stale()
        or case.few_units()
        or _passing(case.good_enough(), history)
        or case.undecided()
    )
    models = models_of(history.whole)
    remarks, accuracy, result = case.remarks(ordinary, sampled, models), None, None
    if history.scoring.in_cost:
        accuracy = gain_of(by_accuracy(standing.dated or standing.study))
        if finding.cause is not Cause.NO_STAKE:
            # Labels that exist for one answer only tell one side, unless a trial drew them.
            if (trial.labels if declared.can_draw else trial.sampled).total:
                result = result_of(history, case.gain, accuracy)
            remarks = [*filter(None, [result]), *remarks, *stake_remarks(history)]
    said = judge_figures(declared, trial)
    remarks += [said.text] if said else []
    why = [finding.sentence, *remarks, finding.next_step]
    return Judgment(
        scenario=declared.scenario,
        version=declared.version,
        candidate=declared.candidate_name,
        margin=margin,
        gain=case.gain,
        accuracy=accuracy,
        result=result,
        verdict=_VERDICTS.get(finding.cause, Verdict.INSUFFICIENT),
        cause=finding.cause,
        as_of=None if standing.as_of_us is None else from_micros(standing.as_of_us),
        why=why,
        next_step=finding.next_step,
        labels_needed=finding.labels_needed,
        judge=said,
        evidence=Evidence(
            observations=int(trial.observations),
            changes=int(trial.changes),
            ordinary=ordinary,
            sampled=sampled,
            unanswered=int(trial.unanswered),
            unlabelled=int(trial.unlabelled),
            lost_share=counts["lost"] / max(case.attempted, 1),
            models=models,
        ),
    )


def _too_new(declared: Declaration) -> _Finding | None:
    if not isinstance(declared.question, Unknown):
        return None
    sentence = "A later release declared this version, with a question that this one cannot judge."
    return _Finding(Cause.TOO_NEW, sentence, "Upgrade the shadow-decision package.")


def _finding(cause: Cause, gap: Gap | None) -> _Finding | None:
    return gap and _Finding(cause, *gap)


def _passing(good: _Finding | None, history: History) -> _Finding | None:
    return good and (_finding(Cause.NEEDS_COSTS, given_up(history)) or good)


def _labels(results: Results, both: int) -> Labels:
    wins, ties, losses = map(int, (results.wins, results.ties, results.losses))
    return Labels(wins=wins, ties=ties, losses=losses, both_right=both)


@dataclass(frozen=True, slots=True)
class _Case:
    name: str
    question: Question[Any]
    margin: float
    trial: Trial
    standing: Standing
    counts: Mapping[str, Any]
    scoring: Scoring
    risk: float
    forecasts: bool

    @property
    def gain(self) -> Gain:
        return self.standing.gain

    @property
    def attempted(self) -> int:
        return int(self.counts["eligible"] - self.counts["skipped"].get(Reason.SAMPLED_OUT, 0))

    @property
    def _beyond_margin(self) -> str:
        margin = f"{self.margin * 100:g} points"
        if self.scoring.in_cost:
            margin = f"{self.margin:,g} per decision"
        return f" by more than the margin of {margin}" if self.margin else ""

    def worse(self) -> _Finding | None:
        if verdict_of(self.gain, self.margin) is not Verdict.FAIL:
            return None
        return _Finding(
            Cause.WORSE,
            f"The new logic is worse than the baseline{self._beyond_margin}: "
            f"its gain is {describe(self.gain)}.",
            "Fix the cases that it loses; the fixed version starts with fresh evidence.",
        )

    def worse_in_a_segment(self, segments: Mapping[SegmentKey, Gain]) -> _Finding | None:
        failed = [key for key in segments if verdict_of(segments[key], self.margin) is Verdict.FAIL]
        if not failed:
            return None
        name, value = worst = min(failed, key=lambda key: segments[key].high)
        others = f" So it is in {many(len(failed) - 1, 'other segment')}." if failed[1:] else ""
        return _Finding(
            Cause.SEGMENT_WORSE,
            f"In the segment {name}={value} the new logic is worse than the baseline"
            f"{self._beyond_margin}: its gain there is {describe(segments[worst])}.{others}",
            f"Fix the new logic for {name}={value}, or have it abstain there.",
        )

    def calls_lost(self) -> _Finding | None:
        lost = self.counts["lost"]
        if lost <= MAX_LOST_SHARE * self.attempted:
            return None
        calls = self.counts["skipped"] | self.counts["reasons"]
        causes = sorted((reason for reason in calls if reason in LOST), key=lambda r: -calls[r])
        listed = ", ".join(f"{calls[reason]:,} {reason}" for reason in causes)
        clean = math.ceil(lost / MAX_LOST_SHARE - self.attempted)
        remedy = _FOR_DROPS if causes[0] == "DROPPED" else f"Remove the cause of {causes[0]}"
        return _Finding(
            Cause.CALLS_LOST,
            f"{lost / self.attempted:.1%} of the sampled calls were lost or failed ({listed}). "
            f"Those are not random, so over {MAX_LOST_SHARE:.0%} rules out a PASS.",
            f"{remedy}, then raise the scenario's version to start afresh, "
            f"or wait for {many(clean, 'more call')} without a loss.",
        )

    def nothing_to_judge(self) -> _Finding | None:
        if not self.trial.observations:
            return _Finding(
                Cause.NO_RECORDS,
                "There are no records of this version.",
                "Send it traffic in SHADOW, or check the workspace and the sample rate.",
            )
        if not self.counts["compared"] and not self.trial.changes:
            return _Finding(
                Cause.NO_PROPOSALS,
                f"None of {many(self.trial.observations, 'record')} has a proposal, "
                "so nothing was compared with the baseline.",
                "Give the scenario a rule or a provider that answers.",
            )
        return None

    def stale(self) -> _Finding | None:
        if (stale := self.standing.stale) is None:
            return None
        if isinstance(stale, Uncounted):
            return _Finding(
                Cause.STALE,
                "Release 0.1.0 recorded scores that moved within the tolerance as unchanged, such "
                f"as {stale.baseline} to {stale.effective}, so the gain leaves out what they cost.",
                "Raise the scenario's version to start afresh.",
            )
        if isinstance(stale, Turn):
            step, needed = "Look at its latest losses, and fix it for today's traffic.", None
            if stale.gain.high >= -self.margin and self.trial.unlabelled:
                needed = int(min(self.trial.unlabelled, _LABELS_TO_GO_BY))
                step = f"Label more changes to settle it: {self._how_to_label(needed)}"
            return _Finding(
                Cause.STALE,
                f"It passed, but that is stale: the labels of the decisions since "
                f"{_day(stale.since_us)} speak against it. Their gain is {describe(stale.gain)}.",
                step,
                needed,
            )
        what, among = "it changed", "those"
        if stale.answers:
            old, new = (band(code, self.question.describe()) for code in stale.answers)
            what, among = f"{old} → {new} made up", "their changes"
        shift = f"{what} {stale.before:.1%} of {among}, and {stale.after:.1%}"
        if stale.of_stakes:
            before, after = cost(stale.before), cost(stale.after)
            shift = f"its changes risked up to {before} per decision then, and {after}"
        return _Finding(
            Cause.STALE,
            f"It passed on the decisions up to {_day(self.standing.as_of_us)}, but that is stale: "
            f"{shift} since.",
            *self._ask_for_labels(),
        )

    def few_units(self) -> _Finding | None:
        if (units := self.standing.too_few_units) is None:
            return None
        step = "Wait for changes in more units, and label them."
        needed = None
        if self.trial.unlabelled:
            needed = int(min(self.trial.unlabelled, _LABELS_TO_GO_BY))
            step = f"Label changes of more units: {self._how_to_label(needed)}"
        return _Finding(
            Cause.FEW_UNITS,
            f"The labels favour it, but they are of {many(units, 'unit')}, and one unit's calls "
            f"tend to go the same way. Scored by unit, the gain is {describe(self.gain)}.",
            step,
            needed,
        )

    def good_enough(self) -> _Finding | None:
        if verdict_of(self.gain, self.margin) is not Verdict.PASS:
            return None
        claim = "better than the baseline"
        if self.gain.low <= 0:
            claim = f"not worse than the baseline{self._beyond_margin}"
        return _Finding(
            Cause.GOOD_ENOUGH,
            f"The new logic is {claim}: its gain is {describe(self.gain)}.",
            f"Roll it out step by step: decision rollout {self.name} --percent {FIRST_PERCENT}",
        )

    def undecided(self) -> _Finding:
        trial = self.trial
        records = many(trial.observations, "record")
        if not trial.changes and not self.margin:
            return _Finding(
                Cause.NO_CHANGES,
                f"None of {records} differs from the baseline, and agreement cannot show a gain.",
                "Wait for more traffic. If it should match the baseline, as a refactor does, set "
                "a small margin such as 0.01 in the scenario's policy.",
            )
        open_question = f"the gain is {describe(self.gain)}"
        if trial.unlabelled:
            return _Finding(
                Cause.FEW_LABELS,
                f"There is no label on {trial.unlabelled:,.0f} of {many(trial.changes, 'change')}"
                f", so {open_question}.",
                *self._ask_for_labels(),
            )
        better = "cost less" if self.scoring.in_cost else "been right more often"
        step = f"It has not {better} than the baseline so far: improve it, or wait."
        if more := records_needed(by_span(self.standing.study), self.margin, self.risk):
            labelled = ", and label their changes" if trial.changes else ""
            step = f"Wait for about {many(more, 'more record')}{labelled}."
        return _Finding(
            Cause.FEW_RECORDS, f"Too few records to tell: after {records} {open_question}.", step
        )

    def _ask_for_labels(self) -> tuple[str, int | None]:
        if not self.forecasts:
            return "Label more changes drawn at random.", None
        is_guess = self.trial.sampled.total < _LABELS_TO_GO_BY
        # Open draws can still be answered, and an uneven sample is worth less than its size.
        study = by_span(self.standing.study)
        worth = min(draws_worth(self.standing.study) / (draws_worth(study) or 1), 1)
        so_far = {
            part: replace(trial, sampled=Results().plus(trial.sampled, worth), unanswered=0)
            for part, trial in study.items()
        }
        hoped = _HOPED_FOR if is_guess else None
        needed = labels_needed(so_far, self.margin, hoped, self.risk, pull=self.scoring.pull_of)
        # The labels may lean its way only because early changes were drawn more often.
        is_losing = self.gain.estimate < -self.margin and not undrawn(self.standing.study)
        drawn, needed = self.trial.sampled.total, None if is_losing and not is_guess else needed
        if is_guess:
            is_early = needed is None and self.scoring.in_cost
        else:
            is_early = (needed or math.inf) > _FAR * drawn and self._may_be_good()
        if is_early:
            more = math.ceil(_LABELS_TO_GO_BY - drawn if is_guess else drawn)
            step = f"Label {many(more, 'change')} drawn at random, to see which way it goes"
            return f"{step}: {self._how_to_label(more)}", more
        if needed is None:
            return "At this rate more labels will not bring a PASS: improve the new logic.", None
        proviso = "it is right in 7 of 10" if is_guess else "they go as the others did"
        waiting = self.trial.unlabelled < needed
        return (
            f"Label about {many(needed, 'more change')} drawn at random"
            f"{', as traffic brings them' if waiting else ''} (enough if {proviso}): "
            f"{self._how_to_label(needed)}"
        ), needed

    def _may_be_good(self) -> bool:
        """Whether the random labels leave room for a gain that is worth the labels to show it."""
        study = self.standing.study
        most = -lean(study, -1, _RISK_OF_GIVING_UP, drawn=True)[1]
        best = sum(trial.changes * part.span.best for part, trial in study.items())
        return most + self.margin / self.trial.share > _WORTH_SHOWING * best / self.trial.changes

    def _how_to_label(self, changes: int) -> str:
        return f"use the review queue, or decision label {self.name} FILE --draw {changes}"

    def remarks(self, ordinary: Labels, sampled: Labels, models: list[str]) -> list[str]:
        trial, found = self.trial, []
        if self.standing.later and not self.standing.stale:
            found.append(
                f"That is as of {_day(self.standing.as_of_us)}. It stands until labels or the "
                f"traffic speak against it; since then: {many(self.standing.later, 'change')}."
            )
        if trial.sampled.total:
            found.append(f"Changes drawn at random: {_score(sampled)}.")
            if bare := undrawn(self.standing.study):
                found.append(
                    f"No draw speaks for {many(bare, 'change')}, as none was made from their "
                    "time, workspace or kind."
                )
        if trial.unanswered:
            found.append(
                f"Drawn and left unanswered: {many(trial.unanswered, 'change')}. Each counts "
                "as a loss against the draws that follow it."
            )
        if trial.ordinary.total:
            kind = "Labelled changes"
            if trial.unlabelled:
                kind = "Ordinary labels, which speak for their own records only"
            found.append(f"{kind}: {_score(ordinary)}.")
        if models[1:]:
            found.append(f"The evidence mixes the answers of several models: {', '.join(models)}.")
        return found


def _score(labels: Labels) -> str:
    ties = {"both were": labels.both_right, "neither was": labels.ties - labels.both_right}
    listed = "".join(f", {n:,} where {who} right" for who, n in ties.items() if n)
    return f"{labels.wins:,} won, {labels.losses:,} lost{listed}"


def _day(time_us: int | None) -> str:
    return f"{from_micros(time_us or 0):%Y-%m-%d %H:%M} UTC"
