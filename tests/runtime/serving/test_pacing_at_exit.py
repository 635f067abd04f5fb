from decision.runtime.serving.pacing import CpuBudget, Pacer


def closing_at(moment, cost_s):
    budget = CpuBudget(0.02)
    budget.ends_at = moment
    pacer = Pacer(budget, timeout_s=60)
    pacer.cost_s = cost_s
    return pacer


def test_a_backlog_that_an_exit_cannot_compute_is_sampled():
    assert closing_at(3, cost_s=0.05).is_too_many(100, now=0)


def test_a_few_cheap_calls_that_are_stuck_are_never_taken_for_such_a_backlog():
    pacer = closing_at(3, cost_s=0.0003)
    assert not any(pacer.is_too_many(30, now=ms / 1000) for ms in range(3001))
