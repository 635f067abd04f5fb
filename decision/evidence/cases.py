"""What the tools that learn from stored cases share."""

from collections.abc import Callable, Iterable
from functools import cache, partial

from decision.core.errors import InputError
from decision.core.stakes import stake_of
from decision.evidence.worth import Scoring
from decision.store.db.database import Database
from decision.store.read.cases import StoredCase, has_cases
from decision.store.read.differences import accepted_paths


def no_cases(
    db: Database, scenario: str, version: str | None, workspace: str | None = None
) -> InputError:
    if workspace and has_cases(db, scenario):
        return InputError(
            f"version {version} of {scenario} has no stored cases in the workspace {workspace!r}"
        )
    if version and has_cases(db, scenario):
        return InputError(
            f"version {version} of {scenario} has no stored cases; name another with --version"
        )
    return InputError(
        f"{scenario} has no stored cases in {db.shown_url}; set capture: true in its policy, "
        "and send it traffic"
    )


def stake_of_case(case: StoredCase, scoring: Scoring) -> float | None:
    """The record has it where the fact was not stored, and the fact where it was no stake yet."""
    if case.stake is None and scoring.stake is not None:
        return stake_of(case.facts.get(scoring.stake.fact))
    return case.stake


def differences_stand(db: Database, scenario: str) -> Callable[[StoredCase, Iterable[str]], bool]:
    """Tells whether some of these paths were not accepted for the case's version."""
    accepted = cache(partial(accepted_paths, db, scenario))
    return lambda case, paths: not accepted(case.version).issuperset(paths)
