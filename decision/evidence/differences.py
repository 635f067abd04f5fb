"""The verdict on a `Value`, and the paths at which a candidate's results differ."""

import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from decision.core.clock import from_micros
from decision.core.differences import MORE, RAISED, WHOLE
from decision.core.record import Declaration
from decision.core.vocabulary import FAULTS, Reason
from decision.evidence.model import Cause, Difference, Judgment, Verdict
from decision.evidence.sums import SegmentKey, Sums
from decision.store.db.database import Database
from decision.store.read.differences import (
    Differing,
    accepted_paths,
    example_subjects,
    read_differing,
    read_sightings,
)
from decision.store.tallies import CALLS, RETRIED, Result, label_tally

_EXAMPLES = 3
_PATHS_WITH_EXAMPLES = 10
_PATHS_NAMED = 3
_VERDICTS = {Cause.DIFFERENT: Verdict.FAIL, Cause.GOOD_ENOUGH: Verdict.PASS}
_UNDECIDED = Verdict.INSUFFICIENT

# A PASS with no failed call takes 3 / margin calls, which spends e^-3 of a risk of 5%. Each further
# number of failed calls gets a part of the rest, so that the bound holds however often it is read.
_RULE_OF_THREE = 3
_OTHER_RISK = 0.05 - math.exp(-_RULE_OF_THREE)

# A full queue or a store that is away says nothing about the candidate.
_NOT_COMPARED = (FAULTS | {Reason.INVALID_REQUEST}) - {Reason.SATURATED}


def calls_needed(failed: int, margin: float, risk_share: float = 1) -> int:
    """After how many calls so many failed ones bound their rate under the margin."""
    expected = _RULE_OF_THREE - math.log(risk_share)
    if failed:
        bar = math.log(failed * (failed + 1) / (_OTHER_RISK * risk_share))
        expected = 2 * (failed + bar)
        for _ in range(20):  # Newton's method on Chernoff's bound, from above.
            excess = expected - failed - failed * math.log(expected / failed) - bar
            expected -= excess / (1 - failed / expected)
    return math.ceil(round(expected / margin, 6))


def judge_value(
    db: Database, declared: Declaration, workspace: str | None, sums: Sums, general: Judgment
) -> Judgment:
    """Replaces the finding of the `general` judgment, which is about accuracy."""
    where = (db, declared.scenario, declared.version)
    differing, accepted = read_differing(*where, workspace), accepted_paths(*where)
    if standing := _standing(differing, accepted):
        found = _stands(declared.arguments, standing, {p for one in differing for p in _noise(one)})
    elif general.cause in (Cause.CALLS_LOST, Cause.NO_RECORDS):
        found = (general.cause, general.why[0], general.next_step)
    else:
        found = _bounded(declared, sums, bool(differing))
    cause, sentence, next_step = found
    remarks = [f"Accepted paths: {', '.join(sorted(accepted))}."] if accepted else []
    return general.model_copy(
        update={
            "verdict": _VERDICTS.get(cause, _UNDECIDED),
            "cause": cause,
            "why": [sentence, *remarks, next_step],
            "next_step": next_step,
            "labels_needed": None,
            "by_gain": False,
        }
    )


def segment_verdicts(
    db: Database, declared: Declaration, workspace: str | None, segments: Mapping[SegmentKey, Sums]
) -> dict[SegmentKey, Verdict]:
    """Each by the rule for the whole, on its own calls."""
    where = (db, declared.scenario, declared.version)
    differing, accepted = defaultdict[SegmentKey, list[Differing]](list), accepted_paths(*where)
    for one in read_differing(*where, workspace) + read_differing(*where, workspace, facets=True):
        for key in one.segments.items():
            differing[key].append(one)
    return {
        key: Verdict.FAIL
        if _standing(differing[key], accepted)
        else _VERDICTS.get(_bounded(declared, sums, False)[0], _UNDECIDED)
        for key, sums in segments.items()
    }


def differences_of(db: Database, declared: Declaration, workspace: str | None) -> list[Difference]:
    """Over the version's whole history, most frequent first."""
    where = (db, declared.scenario, declared.version)
    differing = read_differing(*where, workspace)
    if not differing:
        return []
    accepted, sightings = accepted_paths(*where), read_sightings(*where, workspace)
    standing, by_path = _standing(differing, accepted), dict[str, list[Differing]]()
    for one in differing:
        for path in one.paths if one.tally == CALLS else ():
            by_path.setdefault(path, []).append(one)
    counts = {path: sum(one.n for one in ones) for path, ones in by_path.items()}
    found: list[Difference] = []
    for path in sorted(counts, key=lambda path: (-counts[path], path)):
        ones, seen = by_path[path], [one for one in sightings if path in one.paths]
        # Records tell the time exactly, for as long as they are kept.
        times = [at for one in seen or ones for at in (one.first_us, one.last_us)]
        cells = [one.cell_id for one in seen if len(found) < _PATHS_WITH_EXAMPLES]
        noise = any(one.paths[path] for one in ones)
        difference = Difference(
            path=path,
            count=counts[path],
            standing=standing[path],
            accepted=path in accepted,
            noise=noise,
            ignore=_ignore([path]) if noise else None,
            first_seen=from_micros(min(times)),
            last_seen=from_micros(max(times)),
            subjects=example_subjects(db, cells, _EXAMPLES) if cells else [],
        )
        found.append(difference)
    return found


def _noise(one: Differing) -> Iterable[str]:
    return (path for path, noise in one.paths.items() if noise)


def _ignore(paths: Collection[str]) -> str | None:
    listed = [f'"{path}"' for path in sorted(paths) if path not in (WHOLE, RAISED, MORE)]
    return f"ignore=[{', '.join(listed)}]" if listed else None


def _standing(differing: Iterable[Differing], accepted: Collection[str]) -> Counter[str]:
    """Records by path, less those that a label has settled, or a retry has repeated."""
    standing: Counter[str] = Counter()
    for one in differing:
        label = label_tally(one.tally)
        settled = label and not label.retried and label.result in (Result.WIN, Result.BOTH)
        n = one.n if one.tally == CALLS else -one.n if settled or one.tally == RETRIED else 0
        for path in one.paths.keys() - accepted:
            standing[path] += n
    return +standing


def _stands(name: str, standing: Counter[str], noise: set[str]) -> tuple[Cause, str, str]:
    ranked = sorted(standing, key=lambda path: (path in noise, -standing[path], path))
    named = [f"{_shown(path)} ({_calls(standing[path])})" for path in ranked[:_PATHS_NAMED]]
    others = f", and {len(ranked) - _PATHS_NAMED:,} more" if ranked[_PATHS_NAMED:] else ""
    sentence = f"The candidate differs from the legacy code at {', '.join(named)}{others}."
    if ignore := _ignore(noise & standing.keys()):
        sentence += f" Where it also differs from itself, that is noise: give its Value {ignore}."
    accept = f"decision accept {name} {shlex.quote(ranked[0])}"
    return (
        Cause.DIFFERENT,
        sentence,
        f"Fix the candidate. Where it is right, label those calls, or accept the path: {accept}",
    )


def _bounded(declared: Declaration, sums: Sums, differed: bool) -> tuple[Cause, str, str]:
    name, margin = declared.arguments, declared.policy.margin
    compared, failed = 0, Counter[str]()
    for kind, n in sums.items():
        if kind.reason in _NOT_COMPARED:
            failed[str(kind.reason)] += n * (kind.tally == CALLS)
        elif kind.agreed is not None:
            compared += n if kind.tally == CALLS else -n if kind.tally == RETRIED else 0
    seen = f"No difference {'stands' if differed else 'was found'} in {_calls(compared)}"
    if not margin:
        sentence = f"{seen}, but no number of calls can bound their rate under a margin of 0."
        return Cause.NO_CHANGES, sentence, "Set a margin such as 0.001 in the scenario's policy."
    tried, limit = compared + failed.total(), f"{margin * 100:g}%"
    more = calls_needed(failed.total(), margin, declared.risk_share) - tried
    if more <= 0:
        step = f"Roll it out step by step: decision rollout {name} --percent 10"
        return Cause.GOOD_ENOUGH, f"{seen}, which bounds their rate under {limit}.", step
    wait = f"Wait for {_calls(more, 'more ')} with no difference"
    if not failed.total():
        return Cause.FEW_RECORDS, f"{seen}: too few to bound their rate under {limit}.", f"{wait}."
    causes = ", ".join(f"{n:,} {reason}" for reason, n in failed.most_common() if n)
    return (
        Cause.NO_ANSWER,
        f"{seen}, but {failed.total():,} more could not be compared ({causes}). Each may hide a "
        f"difference, so each counts against the {limit} allowed.",
        f"{wait}, or remove the cause and raise the scenario's version.",
    )


def _shown(path: str) -> str:
    return "the whole result, ." if path == WHOLE else path


def _calls(number: int, adjective: str = "") -> str:
    return f"{number:,} {adjective}call{'' if number == 1 else 's'}"
