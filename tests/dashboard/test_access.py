import time

import pytest
from starlette.responses import RedirectResponse

from decision.core.clock import Clock
from decision.core.errors import ConfigError
from decision.dashboard import Viewer, create_app
from decision.rollout.audit import trail
from tests.support.dashboards import TOKEN, client_of, crawl, elements
from tests.support.trials import NAME, Desk

KILL = f"/api/scenarios/{NAME}/kill"
REASON = {"reason": "a test"}


def every_route(layer, method):
    """So that a route added later is covered too."""
    routes = create_app(layer, authorize=lambda request: True).routes
    paths = [r.path for r in routes if method in r.methods and "static" not in r.path]
    return [path.format(scenario=NAME, action="kill", id="0") for path in paths]


def signed_in(layer, name="ada", **form):
    client = client_of(layer, token=TOKEN)
    form = {"name": name, "token": TOKEN, **form}
    return client, client.post("/sign-in", data=form, follow_redirects=False)


def test_a_mounted_dashboard_refuses_to_start_with_no_token_and_no_callback(desk):
    with pytest.raises(ConfigError, match="DECISION_DASHBOARD_TOKEN"):
        create_app(desk.layer)
    with pytest.raises(ConfigError, match="at least 16"):
        create_app(desk.layer, token="secret")


def test_the_token_comes_from_the_environment_but_never_gets_round_a_callback(desk, monkeypatch):
    monkeypatch.setenv("DECISION_DASHBOARD_TOKEN", TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    assert client_of(desk.layer, token=None).get("/", headers=bearer).status_code == 200
    refusing = client_of(desk.layer, authorize=lambda request: False)
    assert refusing.get("/", headers=bearer).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Authorization": "Bearer "},
        {"Authorization": f"Bearer {TOKEN}x"},
        {"Authorization": "Bearer é".encode()},
        {"Cookie": "decision_session=99999999999.ada.00"},
    ],
)
def test_without_the_token_nothing_is_readable_or_changeable(desk, headers):
    desk.send(3, "tech", subject="private-subject")
    desk.flush()
    client = client_of(desk.layer, token=TOKEN)
    for method in ("GET", "POST"):
        for path in every_route(desk.layer, method):
            response = client.request(method, path, headers=headers, json=REASON)
            assert response.status_code == 401, path
            assert "private-subject" not in response.text
    assert trail(desk.db) == []
    assert desk.report().evidence.unanswered == 0


def test_signing_in_leads_back_to_the_page_and_names_the_person_in_the_trail(desk):
    page = client_of(desk.layer, token=TOKEN).get(f"/scenarios/{NAME}?since=24h")
    wanted = next(field["value"] for field in elements(page, "input") if field["name"] == "next")
    client, response = signed_in(desk.layer, "艾达 L.", next=wanted)
    assert response.headers["location"] == f"/ops/scenarios/{NAME}?since=24h"
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie and "Path=/ops/" in cookie and TOKEN not in cookie
    assert client.post(KILL, json=REASON).json()["who"] == "艾达 L. (token)"
    assert client.post("/sign-out").status_code == 401


def test_a_wrong_token_does_not_sign_in(desk):
    client, response = signed_in(desk.layer, token="not-the-token")
    assert response.status_code == 401 and "not the token" in response.text
    assert client.get("/").status_code == 401


@pytest.mark.parametrize("wanted", ["https://example.com/", "//example.com", "/\\example.com"])
def test_signing_in_never_leads_to_another_site(desk, wanted):
    client = client_of(desk.layer, prefix="", token=TOKEN)
    form = {"name": "ada", "token": TOKEN, "next": wanted}
    response = client.post("/sign-in", data=form, follow_redirects=False)
    assert response.headers["location"] in ("/", "/example.com")


def test_a_session_ends_after_twelve_hours(make_layer):
    ahead_s = [0]
    client, _ = signed_in(make_layer(clock=Clock(lambda: time.time() + ahead_s[0])))
    assert client.get("/").status_code == 200
    ahead_s[0] = 12 * 3600 + 1
    assert client.get("/").status_code == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://localhost:9"},
        {"Origin": "https://example.com"},
        {"Origin": "http://localhost.example.com"},
        {"Origin": "null"},
    ],
)
def test_a_cross_site_post_is_refused(desk, client, headers):
    for path in every_route(desk.layer, "POST"):
        assert client.post(path, data=REASON, headers=headers).status_code == 403, path
    assert trail(desk.db) == []
    assert client.post(KILL, data=REASON, headers={"Origin": "http://localhost"}).is_success


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("example.com", 400),
        ("localhost.example.com", 400),
        ("example.com@localhost", 400),
        ("localhost/example.com", 400),
        ("", 400),
        ("[::1]:8000", 200),
        ("Ops.Example.org:443", 200),
        ("a.inside.example.org", 200),
    ],
)
def test_a_foreign_host_header_is_refused_even_with_the_token(desk, host, status):
    hosts = ["ops.example.org", "*.inside.example.org"]
    client = client_of(desk.layer, token=TOKEN, allowed_hosts=hosts)
    headers = {"Host": host, "Authorization": f"Bearer {TOKEN}"}
    assert client.get("/api/scenarios", headers=headers).status_code == status


def test_the_callback_may_be_async_and_may_send_people_to_the_hosts_login(desk):
    async def authorize(request):
        return Viewer("ada") if "ada" in request.headers else RedirectResponse("/login")

    client = client_of(desk.layer, authorize=authorize)
    assert client.get("/", follow_redirects=False).headers["location"] == "/login"
    assert client.post(KILL, json=REASON, headers={"ada": "1"}).json()["who"] == "ada"


@pytest.mark.parametrize("answer", [["acme"], "ada", 1])
def test_an_answer_that_is_merely_true_lets_nobody_in(desk, answer):
    with pytest.raises(TypeError, match="must return a Viewer"):
        client_of(desk.layer, authorize=lambda request: answer).get("/")


@pytest.mark.parametrize("none", [[], "", [""]])
def test_a_viewer_with_no_workspace_is_refused(desk, none):
    assert client_of(desk.layer, Viewer(workspaces=none)).get("/").status_code == 403


@pytest.mark.parametrize(("name", "who"), [(None, "dashboard"), (" ", "dashboard"), (42, "42")])
def test_a_viewer_may_be_named_by_an_id_and_is_never_the_servers_account(desk, name, who):
    desk.send(1, "tech")
    desk.flush()
    client = client_of(desk.layer, Viewer(name))
    assert client.post(f"/scenarios/{NAME}/review").status_code == 200
    assert client.post(KILL, json=REASON).json()["who"] == who


def test_a_read_only_viewer_changes_nothing_and_is_offered_nothing(desk):
    desk.send(20, "tech")
    desk.flush()
    client = client_of(desk.layer, Viewer(read_only=True))
    for path in every_route(desk.layer, "POST"):
        assert client.post(path, json=REASON).status_code == 403, path
    for address, page in crawl(client).items():
        assert page.status_code == 200, address
        assert not [form for form in elements(page, "form") if form.get("method") == "post"]
    assert trail(desk.db) == []
    assert desk.report().evidence.unanswered == 0


class TestAViewerLimitedToWorkspaces:
    @pytest.fixture
    def desk(self, make_layer):
        now = time.time()
        desk = Desk(make_layer, segments=["plan"], clock=Clock(lambda: now))
        desk.send(20, workspace="acme", plan="free")
        desk.send(5, "tech", workspace="acme", plan="free")
        desk.wins(2, workspace="acme", plan="free")
        desk.flush()
        return desk

    @pytest.fixture
    def client(self, desk):
        return client_of(desk.layer, Viewer("tenant", workspaces=["acme"]))

    def test_sees_the_very_same_bytes_whatever_the_others_do(self, desk, client):
        def everything():
            pages = crawl(client)
            for path in [*every_route(desk.layer, "GET"), "/scenarios/GLOBEX_ONLY"]:
                for query in ("", "?workspace=", "?workspace=globex", "?subject=theirs"):
                    pages[path + query] = client.get(path + query)
            return {address: (page.status_code, page.text) for address, page in pages.items()}

        before = everything()
        desk.layer.scenario("GLOBEX_ONLY", desk.scenario.question).decide(
            "tech", workspace="globex"
        )
        desk.send(40, "sales", workspace="globex", plan="secret", model="theirs", cost=9)
        desk.send(1, "raise", workspace="globex", subject="theirs")
        desk.losses(60, workspace="globex", plan="free")
        # Not through the review queue: its draw may fall on one of this viewer's own records.
        desk.losses(3, workspace="globex", plan="free", sampled=True)
        desk.flush()
        admin = client_of(desk.layer)
        rollout = {"percent": 50, "workspaces": ["globex"], "force": True, "reason": "for globex"}
        desk.scenario.rollback(reason="globex complained")
        assert everything() == before
        assert admin.post(f"/api/scenarios/{NAME}/rollout", json=rollout).is_success
        assert everything() == before
        assert before[f"/api/scenarios/{NAME}?workspace=globex"][0] == 403
        assert '"eligible":27' in before[f"/api/scenarios/{NAME}"][1]

    def test_labels_its_own_records_and_no_others(self, desk, client):
        (theirs,) = desk.send(1, "tech", workspace="globex")
        (own,) = desk.send(1, "tech", workspace="acme")
        desk.flush()
        for path in (f"/api/scenarios/{NAME}/labels", f"/scenarios/{NAME}/review"):
            assert client.post(path, data={"id": theirs.id, "label": "tech"}).status_code == 404
            assert client.post(path, data={"id": own.id, "label": "tech"}).status_code == 200
        for name in ("correct", "last"):
            assert client.get(f"/scenarios/{NAME}/review?{name}={theirs.id}").status_code == 404
        assert client.get(f"/api/scenarios/{NAME}/records?id={theirs.id}").json()["records"] == []
        assert desk.report(workspace="globex").labelled == 0
        assert desk.report(workspace="acme").labelled == 3

    def test_has_no_controls(self, desk, client):
        for action in ("rollout", "rollback", "kill", "resume"):
            for path in (f"/scenarios/{NAME}/{action}", f"/api/scenarios/{NAME}/{action}"):
                assert client.post(path, json=REASON).status_code == 403
        assert client.post("/api/fleet/kill", json=REASON).status_code == 403
        assert trail(desk.db) == []

    @pytest.mark.parametrize(("given", "names"), [("acme", ["acme"]), ([7, 12], ["12", "7"])])
    def test_may_be_given_one_name_or_numbers(self, desk, given, names):
        client = client_of(desk.layer, Viewer(workspaces=given))
        assert client.get("/api/workspaces").json() == names
