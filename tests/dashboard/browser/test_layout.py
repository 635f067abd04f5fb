"""Nothing is cut off, on paper or on a phone."""

import pytest

from decision import Choice
from tests.support.browsing import PAGE
from tests.support.trials import Desk

CODES = [f"cash_withdrawal_not_recognised_{n}" for n in range(12)]
A4_PX = 718
CUT = """elements => elements.filter(e => e.scrollWidth > e.clientWidth + 1 && e.clientWidth
    || e.scrollHeight > e.clientHeight + 3 && e.clientHeight).length"""


@pytest.fixture
def desk(make_layer):
    desk = Desk(make_layer, question=Choice("What for?", CODES))
    for one, other in zip(CODES, CODES[1:] + CODES[:1], strict=True):
        desk.send(2, other, baseline=one)
    desk.send(186, CODES[-1], baseline=CODES[-1])
    desk.flush()
    return desk


def test_twelve_answers_fit_a4(visit, desk):
    page = visit(desk.db, PAGE, viewport={"width": A4_PX, "height": 1000})
    page.emulate_media(media="print")
    last, frame = (page.locator(s).last.bounding_box() for s in (".matrix td a", ".matrix"))
    assert page.locator(".matrix td a").last.inner_text() == "186"
    assert last["x"] + last["width"] <= frame["x"] + frame["width"]


def test_long_names_are_whole_on_a_phone(visit, desk):
    page = visit(desk.db, PAGE, viewport={"width": 360, "height": 800})
    assert page.locator(".matrix th span, .bars li > a").evaluate_all(CUT) == 0


def test_the_matrix_page_refreshes(visit, desk):
    page = visit(desk.db, f"{PAGE}/matrix")
    desk.send(1, CODES[-1], baseline=CODES[-1])
    page.get_by_text("187").wait_for()
