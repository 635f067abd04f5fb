"""The hourly sums of a trial, against the same worked out from scratch."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random

import pytest
from sqlalchemy import func, select

from decision import Boolean, Mode
from decision.core.clock import DAY_US, HOUR_US
from decision.core.record import Declaration
from decision.core.settings import Kpi, Policy
from decision.store.db.errors import RowsRejectedError
from decision.store.read import trials
from decision.store.read.trials import LOST, SEEN, STEPS, TOUCHED, read_sums
from decision.store.rows import Tracked, TrialCall, unit_key
from decision.store.tables import event, trial_unit
from decision.store.write import retention, versions
from decision.store.write.records import Receipt
from decision.store.write.trials import count_kpis, store_calls, store_tracked

START_US = 20_000 * DAY_US
_numbers = count()


def receipt():
    return Receipt("test", next(_numbers), START_US)


def declared_with(**terms):
    policy = Policy(kpis={"spent": Kpi(**terms)})
    return Declaration("S", "abc", Boolean("?"), policy, Mode.SHADOW, None)


def traffic(seed):
    random, calls, events = Random(seed), [], []
    for _ in range(150):
        unit, at_us = random.randrange(60), START_US + random.randrange(72) * HOUR_US
        call = TrialCall("S", "abc", str(unit), "ab"[unit % 2], unit % 3 == 0, at_us, 1, False)
        calls.append(call)
        if random.random() < 0.9:
            calls.append(call._replace(opened=-1, changed=random.random() < 0.4))
        events.append(Tracked("S", str(random.randrange(70)), "spent", at_us, random.randrange(9)))
    return calls, events


def expected(calls, events, kpi):
    units = {call.unit: [one for one in calls if one.unit == call.unit] for call in calls}
    found = dict.fromkeys((SEEN, TOUCHED, LOST, "spent"), 0)
    for unit, own in units.items():
        touched = min((call.at_us for call in own if call.changed), default=None)
        found[SEEN] += 1
        found[TOUCHED] += touched is not None
        found[LOST] += touched is None and sum(call.opened for call in own) > 0
        if touched is not None:
            window = range(touched, touched + int(kpi.within_days * DAY_US) + 1)
            value = sum(one.value for one in events if one.unit == unit and one.at_us in window)
            found["spent"] += min(value, kpi.high) * STEPS // kpi.high
    return found


def totals(db, declared):
    return {
        name: sum(one.total if name == "spent" else one.n for pair in own.values() for one in pair)
        for name, own in read_sums(db, declared, None).items()
    }


def store(db, rows):
    for kind, put in ((TrialCall, store_calls), (Tracked, store_tracked)):
        put(db, [row for row in rows if type(row) is kind], receipt())


@pytest.mark.parametrize("seed", range(2))
def test_the_sums_do_not_depend_on_the_order_in_which_things_arrive(db, seed):
    declared, (calls, events) = declared_with(high=10, within_days=1), traffic(seed)
    list(count_kpis(db, declared))
    rows = Random(seed).sample([*calls, *events], len(calls) + len(events))
    for start in range(0, len(rows), 50):
        store(db, rows[start : start + 50])
    assert totals(db, declared) == expected(calls, events, declared.policy.kpis["spent"])


def test_new_terms_hold_at_once_and_at_every_step_of_counting_again(db, monkeypatch):
    monkeypatch.setattr(trials, "_PAGE", 10)
    old, new = declared_with(high=10, within_days=1), declared_with(high=20, within_days=2)
    (calls, events), kpi = traffic(0), new.policy.kpis["spent"]
    list(count_kpis(db, old))
    store(db, [*calls, *events])
    assert totals(db, new) == expected(calls, events, kpi) != totals(db, old)
    for step, _ in enumerate(count_kpis(db, new)):
        more = [Tracked("S", str(n), "spent", START_US + 2 * DAY_US + step, 1) for n in range(60)]
        store(db, more)
        events += more
        assert totals(db, new) == expected(calls, events, kpi)
    assert step >= 3


def test_a_batch_whose_reply_was_lost_is_not_stored_twice(db):
    declared, (calls, events), once = declared_with(high=100), traffic(0), receipt()
    store(db, calls)
    store_tracked(db, events, once)
    with pytest.raises(RowsRejectedError):
        store_tracked(db, events, once)
    assert totals(db, declared) == expected(calls, events, declared.policy.kpis["spent"])


def test_units_that_share_a_short_key_stay_apart(db):
    assert unit_key("plumless") == unit_key("buckeroo")
    call = TrialCall("S", "abc", "plumless", "default", True, START_US, 0, True)
    store(
        db, [call, call._replace(unit="buckeroo"), Tracked("S", "buckeroo", "spent", START_US, 1)]
    )
    found = totals(db, declared_with(high=1))
    assert (found[TOUCHED], found["spent"]) == (2, STEPS)


def test_retention_keeps_what_a_running_version_needs_and_then_only_the_sums(db):
    declared, (calls, events) = declared_with(high=10, within_days=1), traffic(0)
    list(count_kpis(db, declared))
    store(db, [*calls, *events])
    before, touched = totals(db, declared), {call.unit for call in calls if call.changed}

    def left_after(running, days):
        now_us = START_US + days * DAY_US
        versions.declare(db, [(running, START_US)], now_us)
        list(retention.purge(db, "S", now_us=now_us, batch_size=7))
        queries = (select(func.count(table.c.unit.distinct())) for table in (trial_unit, event))
        return [db.column(query)[0] for query in queries]

    with_events = {one.unit for one in events}
    changes = [call for call in calls if call.changed]
    first = {unit: min(one.at_us for one in changes if one.unit == unit) for unit in touched}
    in_time = {one.unit for one in events if one.at_us <= first.get(one.unit, 0) + DAY_US}
    assert left_after(declared, 20) == [before[SEEN], len(with_events)]
    assert left_after(declared, 40) == [before[SEEN], len(in_time)]
    assert in_time < with_events & touched
    assert left_after(replace(declared, version="def"), 60) == [0, 0]
    assert totals(db, declared) == before


def test_writers_that_race_leave_the_same_sums(db):
    declared, (calls, events) = declared_with(high=10, within_days=1), traffic(2)
    list(count_kpis(db, declared))
    rows = Random(0).sample([*calls, *events], len(calls) + len(events))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(partial(store, db), (rows[start::20] for start in range(20))))
    assert totals(db, declared) == expected(calls, events, declared.policy.kpis["spent"])
