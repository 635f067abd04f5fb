"""Users' text on the review screen and a record's page."""

from decimal import Decimal

import pytest

from tests.support.browsing import answer, follow, press, text
from tests.support.cases import desk
from tests.support.layers import stored_records

MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script> {{ 7*7 }} &amp; crash'
HEBREW = "הסוללה לא נטענת, crash (3)!"
REVIEW = "/scenarios/S/review"
EDGES = """element => {
    const range = document.createRange();
    range.selectNodeContents(element);
    const [text, box] = [range, element].map(one => one.getBoundingClientRect());
    return [text.left - box.left, box.right - text.right];
}"""


def test_markup_in_an_input_stays_text_on_both_pages(visit, make_layer):
    layer, route = desk(make_layer)
    route("t", MARKUP, {MARKUP: [MARKUP]})
    assert layer.flush()
    page = visit(layer.database, REVIEW)
    press(page, "d")
    for is_review in (True, False):
        assert text(page, ".case .text") == text(page, ".case dd") == MARKUP
        assert text(page, ".case dt") == f"amount.{MARKUP}.0"
        assert page.locator("main img, main script").count() == 0
        if is_review:
            answer(page, "tech")
            follow(page, "Records")
            follow(page, "Details")
    assert "The rule answered tech." in text(page)


@pytest.mark.parametrize("width", [360, 1280])
def test_text_runs_in_its_own_direction_and_stays_in_its_box(visit, make_layer, width):
    layer, route = desk(make_layer)
    route("t", HEBREW, {"name": "\u202eevil", "long": "W" * 5000, "city": "القاهرة"})
    assert layer.flush()
    page = visit(layer.database, REVIEW, viewport={"width": width, "height": 900})
    press(page, "d")
    left, right = page.locator(".case .text").evaluate(EDGES)
    assert right < left
    for one in page.locator(".case dd").all():
        assert one.evaluate(EDGES)[0] == pytest.approx(0, abs=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_values_results_are_shown_blind_and_the_right_side_gets_the_label(visit, make_layer):
    layer = make_layer(capture=True)
    price = layer.compare(lambda n: {"id": n, "total": Decimal("2.50")}, name="S")(
        lambda n: {"total": Decimal("1.50"), "id": n}
    )
    for n in range(4):
        price(n)
    assert layer.flush()
    page = visit(layer.database, REVIEW)
    press(page, "d")
    for _ in range(4):
        shown = page.locator("section.review").inner_html()
        assert "candidate" not in shown
        assert "baseline" not in shown
        totals = page.locator(".results .differs td").all_inner_texts()
        press(page, str(totals.index("2.50") + 1))
    assert [one.label for one in stored_records(layer)] == ["candidate"] * 4
