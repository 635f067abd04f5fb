"""The league table, its chart, and the review of a call on which several candidates differ."""

from tests.support.browsing import PAGE, REVIEW, answer, follow, press, text
from tests.support.leagues import League


def test_the_league_table_leads_to_each_candidate_and_the_chart_places_it(visit, make_layer):
    league = League(make_layer)
    league.send(100, v2_cost=2000, v3_cost=500)
    league.send(40, "tech", main="tech", v2="tech", v2_cost=2000, v3_cost=500)
    league.send(40, "sales", v2="sales", v2_cost=2000, v3_cost=500)
    league.send(40, v3="tech", v2_cost=2000, v3_cost=500)
    league.label()
    page = visit(league.db, PAGE)

    assert page.locator(".league tbody th bdi").all_inner_texts() == ["v2", "main", "v3"]
    main, v2, v3 = (
        page.locator(f"[data-candidate={name}] circle").bounding_box()
        for name in ("main", "v2", "v3")
    )
    assert v2["y"] < main["y"] < v3["y"]
    assert main["x"] < v3["x"] < v2["x"]
    follow(page, "v3")
    assert "worse than the baseline" in text(page)
    follow(page, "Records")
    assert "Only v3" in text(page)
    assert set(page.locator("tbody .tag bdi").all_inner_texts()) == {"v3"}


def test_a_reviewer_is_asked_once_and_sees_every_answer(visit, make_layer):
    league = League(make_layer)
    league.send(1, v2="tech", v3="sales")
    assert league.layer.flush()
    page = visit(league.db, REVIEW)

    press(page, "d")
    assert page.locator(".answers bdi").all_inner_texts() == ["billing", "sales", "tech"]
    answer(page, "tech")

    assert "Every change has a label" in text(page)
    assert [one.label for one in league.records()] == ["tech"] * 3
