import itertools
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from decision import ConfigError, InputError
from decision.core.clock import Clock
from decision.core.pricing import MAX_TIERS, Price
from decision.store.db.database import Database
from decision.store.db.statements import IN_LIMIT
from decision.store.ledger import Ledger
from decision.store.ledger.entries import (
    Budget,
    BudgetDeniedError,
    Claim,
    Entry,
    Reservation,
    Settlement,
)
from decision.store.tables import reservation

DAILY = Budget("triage", 100, "day")


@pytest.fixture
def now():
    return [datetime(2030, 5, 17, 23, 59, tzinfo=UTC)]


@pytest.fixture
def ledger(db, now):
    return Ledger(db, Clock(lambda: now[0].timestamp()))


def sums(ledger, budget=DAILY):
    balance = ledger.balance(budget)
    return balance.spent_micros, balance.held_micros


def denial(ledger, micros, budget=DAILY, **options):
    with pytest.raises(BudgetDeniedError) as caught:
        ledger.reserve(budget, micros, **options)
    return caught.value.code


def test_money_is_held_to_the_last_micro_dollar_and_freed_by_settling(ledger):
    first = ledger.reserve(DAILY, 60)
    assert denial(ledger, 41) == denial(ledger, 10, keep_micros=31) == "BUDGET_DENIED"
    never_sent = ledger.reserve(DAILY, 10, keep_micros=30)
    assert sums(ledger) == (0, 70)
    ledger.settle(first.id, 25)
    ledger.settle(never_sent.id, 0)
    ledger.reserve(DAILY, 75)
    assert sums(ledger) == (25, 75)


def test_a_broken_call_spends_what_is_known_and_holds_the_rest_until_it_is_settled(ledger):
    call = ledger.reserve(DAILY, 60)
    ledger.hold(call.id, "CANCELLED")
    ledger.hold(call.id, "STREAM_TRUNCATED", known_micros=15, request_id="req_1")
    [open_] = ledger.pending()
    assert (open_.note, open_.request_id, sums(ledger)) == ("CANCELLED", "req_1", (15, 45))
    assert ledger.settle(call.id, 20) is Settlement.RECORDED
    assert ledger.hold(call.id, "TIMEOUT") is Settlement.REPEATED
    assert (sums(ledger), list(ledger.pending())) == ((20, 0), [])


def test_the_first_settlement_is_final(ledger):
    call = ledger.reserve(DAILY, 60)
    entries = [
        Entry(call.id, 20, request_id="req_1"),
        Entry(call.id, 20, request_id="req_1"),
        Entry(call.id, 21, request_id="req_1"),
        Entry(call.id, 20, request_id="req_2"),
        Entry("r0", 20),
    ]
    assert ledger.record(entries) == list(Settlement)
    assert sums(ledger) == (20, 0)


def test_an_overrun_is_recorded_in_full_and_blocks_until_unblocked(ledger):
    call, other = ledger.reserve(DAILY, 10), ledger.reserve(DAILY, 10)
    ledger.hold(call.id, "STREAM_TRUNCATED", known_micros=30)
    ledger.settle(other.id, 0)
    assert (sums(ledger), denial(ledger, 1)) == ((30, 0), "BUDGET_OVERRUN")
    assert (ledger.unblock("triage"), ledger.unblock("triage")) == (True, False)
    ledger.settle(call.id, 30)
    assert ledger.reserve(DAILY, 70).reserved_micros == 70


def test_a_new_period_starts_afresh_and_a_late_settlement_belongs_to_the_old_one(ledger, now):
    task = Budget("task:1", 100)
    late, overrun = ledger.reserve(DAILY, 50), ledger.reserve(DAILY, 10)
    ledger.reserve(task, 100)
    ledger.settle(overrun.id, 11)
    now[0] += timedelta(minutes=1)
    ledger.reserve(DAILY, 100)
    ledger.settle(late.id, 5)
    spent = {each.period: each.spent_micros for each in ledger.balances("triage", past=True)}
    assert spent == {"2030-05-17": 16, "2030-05-18": 0}
    assert [each.period for each in ledger.balances()] == ["2030-05-18", ""]
    assert denial(ledger, 1, task) == "BUDGET_DENIED"


def test_names_that_differ_in_case_or_spacing_are_different_budgets(ledger):
    names = ["task:a", "task:A", "task:a ", "task:á", "任务" * 160]
    for name in names:
        ledger.reserve(Budget(name, 10), 10)
    assert sorted(each.name for each in ledger.balances()) == sorted(names)


def test_an_unlimited_budget_counts_and_never_denies(ledger):
    unlimited = Budget("open", None)
    ledger.settle(ledger.reserve(unlimited, 1).id, 10**12)
    ledger.reserve(unlimited, 10**12)
    assert sums(ledger, unlimited) == (10**12, 10**12)
    assert not ledger.balance(unlimited).blocked


def test_a_cap_takes_the_place_of_every_budget(ledger):
    ledger.cap = Budget("replay", 10)
    ledger.reserve(DAILY, 6)
    assert denial(ledger, 6, Budget("other", None)) == "BUDGET_DENIED"
    assert [each.name for each in ledger.balances()] == ["replay"]


def test_an_unreadable_ledger_denies(tmp_path):
    (tmp_path / "broken.db").write_text("not a database" * 100)
    ledger = Ledger(Database(f"sqlite:///{tmp_path / 'broken.db'}"))
    assert denial(ledger, 1) == denial(ledger, 1, Budget("open", None)) == "LEDGER_UNAVAILABLE"


def test_a_vendors_odd_request_id_does_not_cost_the_settlement(ledger):
    for odd in ("x" * 500, "a\0b", "\udc80"):
        ledger.settle(ledger.reserve(DAILY, 5).id, 1, request_id=odd)
    assert sums(ledger) == (3, 0)


def test_amounts_and_names_that_no_ledger_can_hold_are_refused():
    ledger = Ledger(Database("sqlite:///unused.db"))
    for amount in (-1, 0.5, True, 10**19):
        with pytest.raises(InputError):
            ledger.reserve(DAILY, amount)
        with pytest.raises(InputError):
            ledger.settle("r0", amount)
    with pytest.raises(ConfigError):
        Budget("x" * 321, 1)


def test_only_old_settled_reservations_are_purged_and_their_sums_stay(ledger, now):
    task = Budget("task", None)
    calls = ledger.reserve_many(task, [Claim(2)] * (IN_LIMIT + 3))
    ledger.record([Entry(call.id, 1) for call in calls[:2]])
    now[0] += timedelta(days=91)
    ledger.settle(ledger.reserve(task, 2).id, 1)
    assert [ledger.purge(1) for _ in range(3)] == [1, 1, 0]
    assert {each.id for each in ledger.pending()} == {call.id for call in calls[2:]}
    assert sums(ledger, task) == (3, 2 * (IN_LIMIT + 1))


def test_threads_that_race_for_new_budgets_get_exactly_what_there_is(ledger):
    budgets = [Budget(f"task:{number}", 5) for number in range(4)]
    start, results = threading.Barrier(8), []

    def spend():
        start.wait()
        granted = [each for budget in budgets for each in ledger.reserve_many(budget, [Claim(1)])]
        results.extend(granted)
        ledger.record(
            [Entry(each.id, 1) for each in granted[::-1] if isinstance(each, Reservation)]
        )

    threads = [threading.Thread(target=spend) for _ in range(8)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert results.count("BUDGET_DENIED") == 4 * 3
    assert [sums(ledger, budget) for budget in budgets] == [(5, 0)] * 4


amounts = st.integers(0, 60)
news = st.tuples(st.integers(0, 20), amounts, st.sampled_from([None, "TIMEOUT"]))
steps = st.one_of(
    st.tuples(amounts, amounts).map(lambda pair: Claim(*pair)),
    st.lists(news, max_size=4),
    st.none(),
)


def test_any_history_keeps_the_sums_equal_to_a_simple_model(ledger):
    numbers = itertools.count()

    @settings(max_examples=25)
    @given(st.lists(steps, min_size=5, max_size=20))
    def run(history):
        budget = Budget(f"history:{next(numbers)}", 150)
        reserved, cost, final, blocked = {}, {}, set(), False
        spent = held = 0
        for step in history:
            if isinstance(step, Claim):
                [result] = ledger.reserve_many(budget, [step])
                fits = spent + held + step.micros + step.keep_micros <= 150
                assert isinstance(result, Reservation) == (fits and not blocked)
                if isinstance(result, Reservation):
                    reserved[result.id], cost[result.id] = step.micros, 0
            elif step is None:
                assert ledger.unblock(budget.name) == blocked
                blocked = False
            elif ids := list(reserved):
                entries = [Entry(ids[index % len(ids)], *rest) for index, *rest in step]
                ledger.record(entries)
                for id_, micros, note, *_ in entries:
                    if id_ not in final:
                        blocked |= micros > max(reserved[id_], cost[id_])
                        cost[id_] = max(micros, cost[id_]) if note else micros
                        final |= set() if note else {id_}
            spent = sum(cost.values())
            held = sum(max(0, reserved[id_] - cost[id_]) for id_ in reserved.keys() - final)
            assert sums(ledger, budget) == (spent, held)
            assert ledger.balance(budget).blocked == blocked
        assert sum(each.held_micros for each in ledger.pending(budget.name)) == held

    run()


def test_a_lowered_limit_is_shown_though_it_grants_nothing(ledger):
    ledger.reserve(DAILY, 60)
    assert denial(ledger, 1, Budget("triage", 50, "day")) == "BUDGET_DENIED"
    [shown] = ledger.balances()
    assert (shown.limit_micros, shown.left_micros, shown.calls) == (50, 0, 1)


def test_the_longest_price_is_kept_whole_and_its_usual_rates_as_0_1_0_reads_them(ledger, db):
    rates = dict.fromkeys(("input", "output", "cached_input", "cache_write"), "999999.123456789012")
    price = Price(**rates, tiers=[rates | {"above": 10**7 + n} for n in range(MAX_TIERS)])
    granted = ledger.reserve(DAILY, 1, price=price)
    assert ledger.find([granted.id])[granted.id].price == price
    assert json.loads(db.column(select(reservation.c.price))[0]) == rates


def test_a_price_as_0_1_0_stored_it_opens(ledger, db):
    granted = ledger.reserve(DAILY, 1)
    with db.write() as connection:
        connection.execute(reservation.update().values(price='{"input":"0.15","output":"0.6"}'))
    assert ledger.find([granted.id])[granted.id].price == Price(input=0.15, output=0.6)


def test_only_the_budgets_of_finished_tasks_are_purged(ledger, now):
    finished = ["task:w:1", "task3:a:b:2"]
    kept = ["task:w:held", "task:w:overrun", "task:w:resumed", "tasks:a:b", "task-llm", "total"]
    budgets = {name: Budget(name, 10) for name in finished + kept}
    for name, budget in budgets.items():
        call = ledger.reserve(budget, 2)
        if name != "task:w:held":
            ledger.settle(call.id, 3 if name == "task:w:overrun" else 1)
    ledger.settle(ledger.reserve(Budget("task:w:daily", 10, "day"), 1).id, 1)
    now[0] += timedelta(days=89)
    ledger.settle(ledger.reserve(budgets["task:w:resumed"], 1).id, 1)
    assert ledger.purge() == 0
    now[0] += timedelta(days=2)
    while ledger.purge(1):
        pass
    assert {one.name for one in ledger.balances(past=True)} == {*kept, "task:w:daily"}
