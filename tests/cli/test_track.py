import json
from datetime import timedelta
from pathlib import Path

import pytest

from decision.evidence.model import Verdict
from tests.support.shops import CONVERTED, NAME, Shop


def trial(make_layer, **settings):
    shop = Shop(make_layer, **settings)
    shop.scenario.trial(50, reason="test")
    return shop


def track(shop, text, *options):
    Path("export.csv").write_text(text)
    return shop.cli("track", NAME, "export.csv", *options)


def total(shop, name="spent"):
    report = shop.report()
    kpi, touched = report.kpis[name], report.groups.touched
    return round(kpi.served * touched.served + kpi.control * touched.control, 2)


SPENT = {"spent": {"high": 100, "within-days": 7}, "converted": CONVERTED}


@pytest.fixture
def shop(make_layer):
    """Its units 0 to 9, and 1234, were touched 10 days ago."""
    shop = trial(make_layer, kpis=SPENT, days_ago=10)
    shop.visitors(10)
    shop.visit(1234)
    shop.then = shop.time.clock.now()
    shop.skip(days=10)
    return shop


def test_running_it_twice_counts_nothing_twice(make_layer, database_url):
    shop = trial(make_layer, kpis=SPENT, days_ago=10, database_url=database_url)
    shop.visitors(10)
    day = f"{shop.time.clock.now() + timedelta(days=1):%Y-%m-%d}"
    shop.skip(days=10)
    text = (
        f"unit,kpi,value,at\n1,spent,5,{day}\n1,spent,5,{day}\n2,spent,7,{day}\nx,spent,1,{day}\n"
    )
    for _ in range(2):
        done = json.loads(track(shop, text, "--json").stdout)
        assert (done["rows"], done["events"], done["touched"], total(shop)) == (4, 3, 2, 17)
    track(shop, f"unit,at,spent\n2,{day},9\n3,{day},1\n")
    assert total(shop) == 20


@pytest.mark.parametrize(
    "text",
    [
        "unit,at,spent\n1234,{at:%Y-%m-%d},12.5\n",
        "User ID;Timestamp;Spent\n1234;{at:%d.%m.%Y %H:%M};12,5\n",
        "unit,event,value,time\n1234.0,SPENT,12.5,{at:%Y-%m-%d %H:%M:%S} UTC\n",
        'subject,spent,converted\n"1,234",12.5,true\n5,,\n',
        "unit,at,spent\n1234,{at:%Y-%m-%dT%H:%M:%S.%f}Z,12.5\n5,,0\n",
    ],
)
def test_an_event_at_the_time_of_its_decision_counts_however_it_is_written(shop, text):
    assert track(shop, text.format(at=shop.then)).exit_code == 0
    assert total(shop) == 12.5


def test_events_before_the_first_change_or_after_the_window_do_not_count(shop):
    times = [shop.then + timedelta(hours=hours) for hours in (-2, 2, 7 * 24 + 2)]
    rows = "".join(f"1,{at:%Y-%m-%d %H:%M:%S.001},{10**n}\n" for n, at in enumerate(times))
    track(shop, f"unit,at,spent\n{rows}")
    assert total(shop) == 10


def test_times_may_be_local(shop):
    at = shop.then + timedelta(hours=1 - 5)
    track(shop, f"unit,at,spent\n1,{at:%Y-%m-%d %H:%M:%S.001},3\n", "--timezone", "America/Lima")
    assert total(shop) == 3
    assert "unknown time zone" in track(shop, "unit,spent\n", "--timezone", "Lima").output


def test_bad_rows_are_named_and_the_others_are_stored(shop):
    rows = [
        "1,spent,4",
        ",spent,1",
        "2,visits,1",
        "3,spent,many",
        "1.23E+11,spent,1",
        "4,spent,1e99",
    ]
    result = track(shop, "\n".join(["unit,kpi,value", *rows]))
    assert (result.exit_code, total(shop)) == (2, 4)
    assert [f"line {n}" in result.output for n in range(2, 8)] == [False] + [True] * 5
    assert "many" not in result.output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("customer,spent\n1,1\n", "no column named unit"),
        ("unit,revenue\n1,1\n", "no column is named after a KPI (spent, converted)"),
        ("unit,kpi,amount\n1,spent,9\n", "no column named value"),
        ("unit,bought,spent\n1,2024-01-31,1\n", "column 2 seems to hold times"),
    ],
)
def test_a_column_that_would_be_misread_is_refused(shop, text, message):
    result = track(shop, text)
    assert result.exit_code == 2 and message in result.output


def test_an_export_that_is_days_old_holds_back_the_units_that_it_does_not_cover(make_layer):
    """Those who are served buy on the first day, and as many of the others on the fifth."""
    shop, events = trial(make_layer, within_days=7, days_ago=20), []
    for _ in range(2):
        now, shown = shop.time.clock.now(), shop.visitors(150)
        buyers = shop.converting(shown, 0.6, 0.6)
        events += [(now + timedelta(days=1 if shown[unit] else 5), unit) for unit in buyers]
        shop.skip(days=3)
    shop.skip(days=14)

    def export(events):
        return "unit,at,converted\n" + "".join(f"{unit},{at},1\n" for at, unit in events)

    track(shop, export(one for one in events if one[0] < now))
    report = shop.report()
    assert (report.verdict, report.kpis["converted"].waiting) == (Verdict.INSUFFICIENT, 300)
    assert "The files of converted end at" in report.next_step
    track(shop, export(events))
    assert (shop.kpi().touched, shop.kpi().verdict) == (300, Verdict.INSUFFICIENT)


def test_until_says_how_far_a_file_is_complete(shop):
    track(shop, "unit,spent\n1,1\n", "--until", "5d")
    assert (shop.kpi("spent").touched, shop.kpi("spent").waiting) == (0, 11)
    track(shop, "unit,spent\n1,1\n", "--until", "2d")
    assert shop.kpi("spent").touched == 11


def test_a_total_with_no_date_says_nothing_of_a_later_trial(make_layer):
    shop = trial(make_layer)
    track(shop, "unit,converted\n" + "".join(f"{unit},1\n" for unit in range(10)))
    shop.visitors(10)
    assert shop.kpi().with_events == 0
    assert "Send its events" in shop.report().next_step


def test_a_file_that_is_empty_or_unreadable_does_not_stand_for_a_time_with_no_event(shop):
    track(shop, "unit,spent\n1,1\n", "--until", "5d")
    for text in ("unit,at,spent\n", "unit,at,spent\n1,46370,1\n2,46370,1\n"):
        assert "Complete" not in track(shop, text).output
        assert shop.kpi("spent").waiting == 11


def test_an_accent_that_was_saved_apart_finds_its_unit(make_layer):
    shop = trial(make_layer)
    shop.visit("Zo\xeb")
    assert "1 of them for touched units" in track(shop, "unit,converted\nZoe\u0308,1\n").output
