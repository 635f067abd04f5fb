"""What the gate saw at a rollout, for the guardrails to compare with."""

from decision.evidence.bounds import share_bounds
from decision.evidence.gain import RISK
from decision.evidence.model import Figures
from decision.evidence.sums import Sums, models_of, trial_of
from decision.rollout.usual import Usual


class Expectation(Figures):
    share: float | None
    """Of records that were changed. `None` if there were no records."""
    share_low: float
    share_high: float
    models: list[str]
    version: str | None = None
    """The pair that was seen. Release 0.1.0 stored neither this nor `usual`."""
    usual: Usual | None = None
    worse_kpis: tuple[str, ...] = ()
    """Those that were FAIL already, for a rollout that was forced all the same."""


def expectation_from(
    sums: Sums, version: str | None = None, usual: Usual | None = None
) -> Expectation:
    trial = trial_of(sums)
    low, high = share_bounds(trial.changes, trial.observations, RISK / 2)
    share = trial.share if trial.observations else None
    return Expectation(
        share=share,
        share_low=low,
        share_high=high,
        models=models_of(sums),
        version=version,
        usual=usual,
    )
