from pathlib import Path

from tests.support.shops import CONVERTED, NAME, Shop

KPIS = {"converted": CONVERTED, "spent": {"high": 200, "within-days": 1}}


def test_a_trial_is_told_in_a_sentence_with_a_chart_of_each_kpi(visit, make_layer):
    shop = Shop(make_layer, kpis=KPIS, days_ago=2.5)
    shop.scenario.trial(50, reason="test")
    for day in range(3):
        for unit in shop.converting(shop.visitors(100), 0.6, 0.15):
            shop.scenario.track("converted", unit=unit)
            shop.scenario.track("spent", 80, unit=unit)
        shop.visitors(100, offer=False)
        shop.skip(days=1 if day < 2 else 0.5)
    converted, spent = shop.report().kpis.values()

    page = visit(shop.db)
    assert "points of converted" in page.locator("tbody").first.inner_text()
    page.get_by_role("link", name=NAME).first.click()
    verdict = page.get_by_label("Verdict", exact=True)
    verdict.get_by_text("Better in the trial").wait_for()
    assert converted.sentence in verdict.inner_text() and spent.sentence in verdict.inner_text()
    assert "It is on trial: served to 50% of units" in verdict.inner_text()
    row = page.get_by_label("Trial", exact=True).get_by_role("row").last
    assert row.inner_text().split()[-2:] == ["200", "100"]
    for kpi in (converted, spent):
        chart = page.get_by_role("img", name=f"Lift in {kpi.name} over time")
        assert chart.locator(".readout").count() == len(kpi.timeline) > 1
    chart.locator(".readout").last.hover()
    assert f"{spent.lift.estimate:+.1f}" in chart.locator(".readout text").last.text_content()

    shop.cli("report", NAME, "--html", "report.html")
    assert "Lift in converted over time" in Path("report.html").read_text()
