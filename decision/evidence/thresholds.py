"""Recommends a confidence threshold from stored records, with no model call."""

import math
from dataclasses import replace
from typing import Unpack

from decision.core.clock import DAY_US, SYSTEM_CLOCK
from decision.core.errors import InputError
from decision.evidence.calibration import THRESHOLDS, Basis, Curve, basis_of
from decision.evidence.gain import RISK
from decision.evidence.model import Calibration, ThresholdFigures
from decision.evidence.rollup import read_window, sums_of
from decision.evidence.scope import Window, meant_version, scope_of
from decision.evidence.sums import counts_of
from decision.evidence.wording import cost
from decision.store.db.database import Database
from decision.store.read.counts import read_hourly
from decision.store.read.samples import labelled_proposals, latest_records

COVERAGE_SAMPLE_SIZE = 50_000


class Recommendation(Calibration):
    scenario: str
    version: str
    target_accuracy: float
    recommended: ThresholdFigures | None
    cheapest: ThresholdFigures | None = None
    """Where the gain is in cost, the threshold that would have saved most."""
    why: list[str]


def calibrate(
    db: Database,
    scenario: str,
    *,
    accuracy: float = 0.95,
    assume_random: bool = False,
    version: str | None = None,
    candidate: str | None = None,
    **where: Unpack[Window],
) -> Recommendation:
    """Finds the lowest threshold at which proposals are right at least `accuracy` of the time.

    `assume_random` is the caller's word that the labels stand for all proposals.
    """
    if not 0 < accuracy < 1:
        raise InputError("the accuracy must be a share between 0 and 1, such as 0.95")
    declared = meant_version(db, scenario, version, where.get("clock", SYSTEM_CLOCK), candidate)
    version, scope = declared.version, scope_of(scenario, **where)
    # Beyond retention only changed and labelled records are left, which would skew the coverage.
    kept_from_us = scope.until_us - declared.policy.retention_days * DAY_US
    kept = replace(scope, since_us=max(scope.since_us, kept_from_us))
    latest = latest_records(db, kept, version, read_hourly(db, kept, version), COVERAGE_SAMPLE_SIZE)
    sums = sums_of(read_window(db, scope, version))
    basis, recorded = basis_of(sums), counts_of(sums)["recorded"]
    basis = basis._replace(representative=basis.representative or assume_random)
    labelled = labelled_proposals(db, scope, version, recorded, basis.sampled, most=None)
    curve = Curve(declared, latest, labelled, basis)
    calibration = curve.calibration()
    threshold = curve.lowest_that_keeps(accuracy) if basis.representative else None
    recommended = None if threshold is None else curve.figures(threshold)
    saving = [one for one in calibration.thresholds if calibration.in_cost and (one.gain or 0) > 0]
    cheapest = max(saving, key=lambda one: (one.gain, one.threshold), default=None)
    return Recommendation(
        **dict(calibration),
        scenario=scenario,
        version=version,
        target_accuracy=accuracy,
        recommended=recommended,
        cheapest=cheapest,
        why=[*_savings(cheapest), *_explain(calibration, basis, accuracy, recommended)],
    )


def _savings(cheapest: ThresholdFigures | None) -> list[str]:
    if cheapest is None or cheapest.gain is None:
        return []
    return [
        f"By these labels, confidence-threshold: {cheapest.threshold:g} would have saved most: "
        f"{cost(cheapest.gain)} per decision. That is an estimate, for the gate to confirm."
    ]


def _explain(
    calibration: Calibration, basis: Basis, accuracy: float, found: ThresholdFigures | None
) -> list[str]:
    promise = f"{accuracy * 100:g}%"
    if found:
        return [
            f"Set confidence-threshold: {found.threshold:g}. It takes the proposal on "
            f"{found.coverage:.1%} of records, and {found.accuracy:.1%} of the "
            f"{found.labelled:,} labelled ones were right.",
            f"With 95% confidence it keeps {promise} on traffic of the same mix. "
            "A new threshold is a new version, with evidence of its own.",
        ]
    fewest = math.ceil(math.log(RISK / len(THRESHOLDS)) / math.log(accuracy))
    how = "Label proposals drawn at random from all records, with decision label --sampled"
    if not calibration.labelled:
        return ["No proposal in this workspace and time range has a label.", f"{how}."]
    if not basis.representative:
        kind = "are ordinary ones" if basis.name == "ordinary" else "lean to changed records"
        return [
            f"No threshold is recommended: the labels {kind}, so they may not stand for the rest.",
            f"{how}, or pass --assume-random if these do.",
        ]
    missing = f", {basis.missing:,} missing ones counted as wrong" if basis.missing else ""
    return [
        f"No threshold is shown to keep {promise} by {calibration.labelled:,} labels{missing}.",
        f"It takes at least {fewest:,} labels above a threshold, and more for each wrong one: "
        "label more, improve the provider, or ask for a lower --accuracy.",
    ]
