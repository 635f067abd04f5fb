"""What a gain in cost comes to, in a sentence, and what keeps it from being known."""

from decision.evidence.model import Gain
from decision.evidence.replacing import Gap
from decision.evidence.rollup import History
from decision.evidence.wording import about, cost, describe, many
from decision.store.tallies import CALLS

_DAY_HOURS, _WEEK_HOURS = 24, 168
_MOST_WITHOUT_STAKE = 0.05


def result_of(history: History, gain: Gain, accuracy: Gain) -> str:
    """A week's worth goes by the traffic of the last week that had any."""
    calls = history.course.calls_by_hour()
    last = max(calls)
    hours = min(last - min(calls) + 1, _WEEK_HOURS)
    # Whole days have a day's usual mix.
    hours -= hours % _DAY_HOURS * (hours >= _DAY_HOURS)
    recent, each = sum(n for hour, n in calls.items() if hour > last - hours), abs(gain.estimate)
    total = f"{about(each * recent)} on the {many(round(recent), 'decision')} so far"
    if hours >= _DAY_HOURS:
        total = f"{about(each * recent * _WEEK_HOURS / hours)} a week"
    total += " in the trial's groups" * history.reader.only_trial
    does = f"costs {cost(each)} more" if gain.estimate < 0 else f"saves {cost(each)}"
    hedge = "So far it" if gain.low <= 0 <= gain.high else "It"
    return (
        f"{hedge} {does} per decision, about {total}; its gain in accuracy is {describe(accuracy)}."
    )


def stakes_lacking(history: History) -> Gap | None:
    """Where too few records have the stake for a verdict on them to mean anything."""
    if (stake := history.scoring.stake) is None:
        return None
    changes = sum(row.n for row in history.counts if row.tally == CALLS and row.changed)
    if history.unstaked and not any(row.staked for row in history.counts):
        return Gap(
            f"None of its {many(history.unstaked, 'record')} holds the stake {stake.fact!r}, "
            "as they were made before that was set.",
            "Deploy the configuration with the stake to every worker, and wait for traffic.",
        )
    if (missing := _without_stake(history)) > _MOST_WITHOUT_STAKE * changes:
        return Gap(
            f"In {missing:,} of {many(changes, 'change')} the fact {stake.fact!r} was missing or "
            "not a number, so their cost is not known.",
            "Pass that fact with every call, or name another under stake.",
        )
    return None


def stake_remarks(history: History) -> list[str]:
    found = []
    if history.unstaked:
        found.append(
            f"Left out, as the stake was not set when they were made: "
            f"{many(history.unstaked, 'record')}."
        )
    if history.scoring.stake and (missing := _without_stake(history)):
        found.append(
            f"With no number for a stake: {many(missing, 'change')}. There a win saves nothing, "
            "and a loss has the largest stake."
        )
    return found


def _without_stake(history: History) -> int:
    changes = (row for row in history.counts if row.tally == CALLS and row.changed)
    return sum(row.n for row in changes if row.stake_band is None)
