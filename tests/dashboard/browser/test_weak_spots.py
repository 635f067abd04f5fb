from decision.dashboard import Viewer
from tests.support.browsing import follow, text
from tests.support.cases import desk
from tests.support.dashboards import client_of
from tests.support.needs import module

MARKUP, WORD = "<img src=x onerror=alert(1)>", "البطارية"


def losing_desk(make_layer):
    """In the workspace `acme`, it loses on one word and on one amount."""
    module("sklearn")
    layer, route = desk(make_layer)
    for number in range(300):
        kind = number % 5
        said, amount = f"crash {WORD}" if kind == 0 else "crash", MARKUP if kind == 1 else kind % 2
        made = route.decide(number, said, amount, "acme")
        route.scenario.label("billing" if kind < 2 else "tech", id=made.id)
    route(0, "crash", tenant="globex")
    assert layer.flush()
    return layer


def test_the_panel_shows_conditions_as_text_and_keeps_them_through_a_refresh(make_layer, visit):
    db = losing_desk(make_layer).database
    page = visit(db, "/scenarios/S")
    page.locator(".when").first.wait_for()
    wanted = {f"contains_any(lower(evidence), ['{WORD}'])", f"amount == '{MARKUP}'"}
    assert set(page.locator(".when").all_inner_texts()) == wanted
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.url.endswith("/S"))
    assert set(page.locator(".when").all_inner_texts()) == wanted
    assert not page.locator("main img").count()

    plain = visit(db, "/scenarios/S", java_script_enabled=False)
    follow(plain, "Find them")
    assert WORD in text(plain)


def test_they_are_shown_only_to_those_who_may_see_these_inputs(make_layer):
    layer = losing_desk(make_layer)
    for path in ("/scenarios/S/weak-spots", "/api/scenarios/S/weak-spots?workspace=acme"):
        assert WORD in client_of(layer, Viewer("a", sees_inputs=True)).get(path).text
        for viewer in (Viewer("b"), Viewer("c", workspaces=["globex"], sees_inputs=True)):
            assert WORD not in client_of(layer, viewer).get(path).text
        assert client_of(layer, Viewer("b")).get(path).status_code == 403
    assert 'weak-spots"' not in client_of(layer, Viewer("b")).get("/scenarios/S").text


def test_an_erased_persons_words_are_gone_at_once(make_layer):
    layer, path = losing_desk(make_layer), "/scenarios/S/weak-spots"
    client = client_of(layer, Viewer("a", sees_inputs=True))
    assert WORD in client.get(path).text
    layer.erase(workspace="acme")
    assert WORD not in client.get(path).text
