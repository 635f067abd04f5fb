"""Seeing inputs is a permission of its own, and a record's page says why it was decided so."""

import pytest

from decision import ConfigError, Proposal
from decision.dashboard import Viewer, create_app
from tests.support.cases import desk
from tests.support.dashboards import TOKEN, client_of, crawl
from tests.support.layers import TEAM, raiser

ONE = "/scenarios/S"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def ticket(make_layer):
    layer, route = desk(make_layer)
    made = route.decide("t", "secret crash", {"card": "secret \ud800"}, "acme")
    assert layer.flush()
    return layer, f"{ONE}/records/{made.id}"


@pytest.mark.parametrize("allowed", [True, False])
def test_only_a_viewer_with_the_permission_sees_an_input(ticket, allowed):
    layer, page = ticket
    client = client_of(layer, Viewer("ann", sees_inputs=allowed))
    for shown in (client.post(f"{ONE}/review"), client.get(page)):
        assert ("secret crash" in shown.text) == allowed
        assert ("a permission that you do not have" in shown.text) != allowed
    others = [client.get(f"/api{ONE}{path}") for path in ("", "/review", "/records", "/export")]
    if not allowed:
        others += crawl(client).values()
    assert not any("secret" in one.text for one in others)


def test_the_permission_does_not_reach_into_another_workspace(ticket):
    layer, page = ticket
    client = client_of(layer, Viewer("ann", ["other", "default"], sees_inputs=True))
    layer.scenarios["S"].decide("billing")
    assert layer.flush()
    assert client.get(page).status_code == 404
    assert client.get(f"{ONE}/records/%00").status_code == 404


def test_a_token_shows_inputs_only_where_the_host_says_so(ticket):
    layer, page = ticket
    assert "secret" not in client_of(layer, token=TOKEN).get(page, headers=BEARER).text
    assert (
        "secret" in client_of(layer, token=TOKEN, show_inputs=True).get(page, headers=BEARER).text
    )
    assert "secret" not in client_of(layer, authorize=lambda request: True).get(page).text
    with pytest.raises(ConfigError, match="sees_inputs"):
        create_app(layer, authorize=lambda request: True, show_inputs=True)


def vip(request):
    return "sales"


def to_sales(request, value):
    return "sales"


ROWS = [{"when": "n == 1", "then": "tech"}, {"when": "n == 2", "then": "tech", "name": "second"}]


@pytest.mark.parametrize(
    ("code", "n", "said"),
    [
        ({"guard": vip}, 1, "The guard vip answered, so the provider was not asked."),
        ({}, 1, "The provider table answered tech, by its row 1."),
        ({}, 2, "answered tech, for the reason second."),
        ({}, 3, "had nothing that applies to this call, so the legacy answer stood."),
        ({"override": to_sales}, 1, "Then the override to_sales changed the answer."),
        ({"rule": lambda _: Proposal("tech", 0.5)}, 0, "0.5, is under the threshold of 0.8"),
        ({"rule": raiser(KeyError("secret"))}, 0, "the provider raised (KeyError)"),
    ],
)
def test_a_records_page_says_who_answered_and_why(make_layer, code, n, said):
    table = {"provider": "table", "providers": {"table": {"type": "rule", "rules": ROWS}}}
    layer = make_layer({} if "rule" in code else table)
    made = layer.scenario("S", TEAM, **code).decide("billing", facts={"n": n})
    assert layer.flush()
    page = client_of(layer).get(f"{ONE}/records/{made.id}").text
    assert said in page
    assert "capture: true" in page
