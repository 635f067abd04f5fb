"""Teams that look at a gain in cost again and again, and stop at the first PASS."""

import pytest

from benchmarks.cost_streams import EVEN, approvals, payments

RUNS = 60
BATCHES = [int(60 * 1.8**step) for step in range(9)]


@pytest.mark.parametrize(
    ("drawn", "by_stake"), [(None, False), (0.3, False), (0.1, True)], ids=["all", "even", "queue"]
)
@pytest.mark.parametrize("name", EVEN)
def test_a_candidate_that_saves_nothing_passes_in_at_most_5_percent_of_runs(name, drawn, by_stake):
    stream = EVEN[name]
    assert stream.saving == pytest.approx(0, abs=1e-9)
    runs = (stream.looks(seed, BATCHES, drawn, by_stake=by_stake) for seed in range(RUNS))
    assert sum(any(gain.low > 0 for _, gain in looks) for looks in runs) <= 0.05 * RUNS


@pytest.mark.parametrize("stream", [approvals(5, 0.05), payments(lambda *_: 0.75)])
def test_a_candidate_that_saves_passes_and_the_bounds_hold_what_it_saves(stream):
    runs = [
        [gain for _, gain in stream.looks(seed, BATCHES, 0.1, by_stake=True)] for seed in range(20)
    ]
    assert all(gains[-1].low > 0 for gains in runs)
    assert sum(all(g.low <= stream.saving <= g.high for g in gains) for gains in runs) >= 19
    mean = sum(gains[-1].estimate for gains in runs) / len(runs)
    assert mean == pytest.approx(stream.saving, rel=0.1)


def test_drawing_by_stake_passes_on_labels_that_would_not_do_if_drawn_evenly():
    stream = payments(lambda *_: 0.75)
    by_stake, evenly = (
        sum(
            next(stream.looks(seed, [100_000], 0.008, by_stake=by))[1].low > 0 for seed in range(20)
        )
        for by in (True, False)
    )
    assert by_stake >= 18 and evenly <= 5
