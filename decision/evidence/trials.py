"""Joins what a trial shows to the verdict that labels give."""

import shlex
from typing import Any

from decision.core.record import Declaration
from decision.evidence.kpis import trial_results
from decision.evidence.model import Cause, Groups, Judgment, KpiResult, Verdict
from decision.evidence.wording import describe
from decision.store.db.database import Database

TRIAL_PERCENT, MAX_TRIAL_PERCENT = 10, 50
MORE_UNITS = "Wait for the trial to touch more units."

_BEYOND_A_TRIAL = (Cause.TOO_NEW, Cause.CALLS_LOST, Cause.NO_ANSWER)
_NOTHING_TO_TRY = (Cause.NO_RECORDS, Cause.NO_PROPOSALS, Cause.NO_CHANGES)


def rules_out_trial(judgment: Judgment) -> bool:
    return judgment.verdict is Verdict.FAIL or judgment.cause in _BEYOND_A_TRIAL


def with_trial(
    db: Database, declared: Declaration, workspace: str | None, judgment: Judgment
) -> Judgment:
    policy = declared.policy
    if not policy.kpis and policy.labelled_when is None:
        return judgment
    groups, kpis = trial_results(db, declared, workspace)
    judgment = judgment.model_copy(update={"groups": groups, "kpis": kpis})
    results = list(kpis.values()) if groups.units.both else []
    if worse := next((one for one in results if one.verdict is Verdict.FAIL), None):
        sentence = f"In the trial the new logic is worse than the baseline: {worse.sentence}"
        step = f"Find out why it harms {worse.name}; the fixed version starts with fresh evidence."
        return _decided(judgment, Cause.KPI_WORSE, sentence, step, told=worse)
    rests_on_groups = declared.policy.labelled_when is not None
    if rules_out_trial(judgment):
        return _remarked(judgment)
    if groups.unequal and (rests_on_groups or judgment.verdict is not Verdict.PASS):
        step = "Remove that cause, then raise the scenario's version to start afresh."
        return _decided(judgment, Cause.UNEQUAL_GROUPS, groups.unequal, step)
    if judgment.verdict is Verdict.PASS or judgment.cause in _NOTHING_TO_TRY:
        return _remarked(judgment)
    if results and (first := results[0]).verdict is Verdict.PASS:
        sentence = f"In the trial the new logic is better than the baseline: {first.sentence}"
        step = f"Roll it out step by step: decision rollout {declared.arguments}"
        return _decided(judgment, Cause.KPI_BETTER, sentence, f"{step} --percent 50", told=first)
    return _undecided(declared, judgment, groups)


def _undecided(declared: Declaration, judgment: Judgment, groups: Groups) -> Judgment:
    first = next(iter(judgment.kpis.values()), None)
    only = f"Labels exist only where the answer was {str(declared.policy.labelled_when).lower()}"
    if first is None and judgment.cause is not Cause.FEW_LABELS:
        return judgment
    drawn = judgment.evidence.unanswered or any(n for _, n in judgment.evidence.sampled)
    if not (groups.units.both or (first is None and drawn)):
        sentence = f"{only}, so it takes a trial to learn about every kind of change."
        if first is not None:
            sentence = f"Only a trial can show what the new logic does to {first.name}."
        command = f"decision trial {declared.arguments} --percent {TRIAL_PERCENT}"
        return _decided(judgment, Cause.NO_TRIAL, sentence, f"Start a trial: {command}")
    if first is None:
        evidence = judgment.evidence
        waiting = f" {evidence.unanswered:,} such changes await theirs, and"
        sentence = (
            f"{only}. In the trial{waiting * bool(evidence.unanswered)} the gain is "
            f"{describe(judgment.gain)}."
        )
        step = "Give each label as it becomes known, the good results as well as the bad."
        if evidence.unanswered * 10 <= evidence.changes - evidence.unlabelled:
            step = MORE_UNITS
        return _decided(judgment, Cause.TRIAL_OPEN, sentence, step)
    sentence = f"The trial has not decided: {first.sentence}"
    return _decided(judgment, Cause.TRIAL_OPEN, sentence, _awaited(declared, first), told=first)


def _awaited(declared: Declaration, first: KpiResult) -> str:
    export = f"decision track {shlex.quote(declared.scenario)} FILE"
    if first.exported_until:
        return (
            f"The files of {first.name} end at {first.exported_until:%Y-%m-%d %H:%M} UTC. Bring in "
            f"a later one, with --until if it is complete beyond its last event: {export}"
        )
    if first.touched and not first.with_events:
        return f"Send its events for the calls' own units, with scenario.track or a file: {export}"
    if first.next_at:
        return (
            f"Wait: {first.waiting:,} touched units are still within their {first.within_days:g} "
            f"days, and the next are counted at {first.next_at:%Y-%m-%d %H:%M} UTC."
        )
    return MORE_UNITS


def _decided(
    judgment: Judgment, cause: Cause, sentence: str, step: str, told: KpiResult | None = None
) -> Judgment:
    """What the labels say follows, where there are any."""
    verdicts = {Cause.KPI_BETTER: Verdict.PASS, Cause.KPI_WORSE: Verdict.FAIL}
    labelled = judgment.evidence.changes > judgment.evidence.unlabelled
    of_labels = judgment.why[0 if judgment.kpis else 1 : -1] if labelled else []
    changes: dict[str, Any] = {
        "verdict": verdicts.get(cause, Verdict.INSUFFICIENT),
        "cause": cause,
        "why": [sentence, *of_labels, step],
        "next_step": step,
        "labels_needed": None,
    }
    return _remarked(judgment.model_copy(update=changes), told)


def _remarked(judgment: Judgment, told: KpiResult | None = None) -> Judgment:
    groups = judgment.groups
    if groups is None or not groups.units.both:
        return judgment
    remarks = [one.sentence for one in judgment.kpis.values() if one is not told]
    if judgment.kpis and not groups.unequal and groups.lost.served != groups.lost.control:
        remarks.append(
            f"Calls were lost or failed for {groups.lost.served:,} untouched units where it is "
            f"served and {groups.lost.control:,} in the control group. A clear difference widens "
            "the bounds."
        )
    return judgment.model_copy(update={"why": [*judgment.why[:-1], *remarks, judgment.next_step]})
