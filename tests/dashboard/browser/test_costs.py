import time

from tests.support.browsing import follow, text
from tests.support.tills import COSTS, NAME, Till


def test_the_page_asks_for_costs_and_then_says_what_is_saved(visit, make_layer):
    till = Till(make_layer, tick=250, now=time.time() - 4 * 86_400)
    till.never_block()
    till.flush()
    page = visit(till.layer.database, f"/scenarios/{NAME}")
    assert "Needs to know what mistakes cost" in text(page, ".hero")
    assert "costs: {false: {true: 5}}" in text(page, ".hero .next")

    till.restart(costs=COSTS)
    for _ in range(100):
        till.send(1, True, False, False)
        till.send(2, True, True)
    report = till.report()
    page = visit(till.layer.database)
    assert "+0.32 per decision" in text(page)
    follow(page, NAME)
    assert "It saves 0.32 per decision, about" in report.result and report.result in text(page)
    figures = text(page, ".hero .gain")
    assert "+0.32 per decision" in figures and "Accuracy: +10.8 points" in figures
    chart = page.get_by_role("img", name="Cost saved over time")
    assert len(chart.locator("polyline.line").get_attribute("points").split()) > 20
    chart.locator(".readout rect").last.hover()
    assert ": +0.32 (+0." in chart.locator(".readout text").last.text_content()
    assert chart.locator(".readout text").last.is_visible()
