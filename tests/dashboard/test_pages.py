import csv
import io
import json
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from decision import Boolean, Choice, Score
from decision.core.errors import ConfigError
from decision.dashboard import formats
from decision.dashboard.links import slug, subject_link
from decision.tabular.table import Table
from tests.support.dashboards import client_of, crawl, elements
from tests.support.needs import eventually
from tests.support.trials import NAME, Desk

PAGE = f"/scenarios/{NAME}"
API = f"/api{PAGE}"
MARKUP = '<xss onx="1">\'"&{{7*7}}'


def test_every_link_leads_to_a_page_on_each_database(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url, segments=["plan"])
    desk.earn_a_pass(plan="pro")
    desk.send(3, "sales", workspace="acme")
    desk.flush()
    desk.scenario.rollout(10, reason="first step")
    pages = crawl(client_of(desk.layer))
    assert {address: page.status_code for address, page in pages.items() if page.is_error} == {}
    assert all(address.startswith("http://localhost/ops/") for address in pages)
    assert {f"{PAGE}/review", f"{PAGE}/rollout", "/audit"} <= {a[20:] for a in pages}
    for page in pages.values():
        assert "default-src 'none'" in page.headers["content-security-policy"]


def test_the_api_gives_the_report_of_the_layer(desk, client):
    desk.earn_a_pass()
    desk.losses(5, workspace="acme")
    for query, workspace in (("", "default"), ("?workspace=acme", "acme"), ("?workspace=", None)):
        report = desk.report(workspace=workspace).model_dump(mode="json")
        assert client.get(API + query).json() == report
        (line,) = client.get(f"/api/scenarios{query}").json()
        assert line.pop("status")["mode"] == "SHADOW"
        assert line == {name: report[name] for name in line}


def test_pages_start_on_the_verdict_that_a_rollout_is_judged_by(desk, client):
    desk.earn_a_pass()
    desk.losses(150, workspace="acme")
    desk.flush()
    assert "Worse than the baseline" in client.get("/").text
    assert client.get(f"{API}/status").json()["verdict"] == "FAIL"
    narrowed = client.get(f"{PAGE}?workspace=default").text
    assert "Better than the baseline" in narrowed and "A rollout is judged over" in narrowed
    assert "worse than the baseline" in client.get(f"{PAGE}/rollout?workspace=default").text


def test_figures_and_their_links_cover_whole_hours_and_the_api_the_exact_range(desk, client):
    desk.send(1, "tech")
    desk.flush()
    exact = {"since": "2020-01-01T14:30+01:00", "until": "2999-01-01T09:01"}
    links = [a.get("href", "") for a in elements(client.get(PAGE, params=exact), "a")]
    assert f"/ops{PAGE}/records?since=2020-01-01T13%3A00&until=2999-01-01T10%3A00" in links
    assert client.get(API, params=exact).json()["since"] == "2020-01-01T13:30:00Z"


def test_links_keep_the_pickers(desk, client):
    desk.send(3, "tech", workspace="a&b")
    desk.flush()
    page = client.get(f"{PAGE}?workspace=a%26b&since=24h")
    records = [a["href"] for a in elements(page, "a") if "/records" in a.get("href", "")]
    assert records and all("workspace=a%26b&since=24h" in link for link in records)


@pytest.mark.parametrize(
    ("question", "baseline", "answers"),
    [
        (Choice("Which?", ["a b", "账单", "c&d"]), "a b", ["账单", "c&d", "a b"]),
        (Boolean("Allowed?"), False, [True, False]),
        (Score("Risk?", -1, 1, tolerance=0.1), 0.25, [0.3, -1, 1, 0.7]),
    ],
)
def test_each_cell_of_the_matrix_opens_its_own_records(make_layer, question, baseline, answers):
    desk = Desk(make_layer, question=question)
    for times, answer in enumerate(answers, 1):
        desk.send(times, answer, baseline=baseline)
    desk.flush()
    client = client_of(desk.layer)
    cells = [a for a in elements(client.get(PAGE), "a") if " records" in a.get("title", "")]
    assert len(cells) == len(answers)
    for cell in cells:
        rows = elements(client.get(f"http://localhost{cell['href']}"), "tr")[1:]
        assert f": {len(rows)} records" in cell["title"]


def test_paging_visits_each_record_once_in_both_directions(desk, client):
    ids = [decision.id for decision in desk.send(23)]
    desk.flush()
    pages = [client.get(f"{API}/records?limit=5").json()]
    while cursor := pages[-1]["older"]:
        pages.append(client.get(f"{API}/records?limit=5&older={cursor}").json())
    assert [record["id"] for page in pages for record in page["records"]] == ids[::-1]
    for later, earlier in zip(pages[1:], pages, strict=False):
        assert client.get(f"{API}/records?limit=5&newer={later['newer']}").json() == earlier


def test_an_export_holds_what_the_filter_shows(desk, client):
    desk.send(60)
    desk.wins(70)
    desk.losses(3)
    desk.flush()
    page = client.get(f"{PAGE}/records?result=win&reason=&subject=")
    assert "70 records" in page.text
    Path("out.csv").write_bytes(client.get(f"{PAGE}/export?result=win&format=csv").content)
    with Table("out.csv") as table:
        rows = [row.cells for row in table]
    assert len(rows) == 70 and {row["label"] for row in rows} == {"tech"}
    lines = client.get(f"{PAGE}/export?result=win&format=jsonl").text.splitlines()
    assert [json.loads(line)["id"] for line in lines] == [row["id"] for row in rows]


def test_markup_stays_text_on_every_page(make_layer):
    name, option = f"../{MARKUP}/records", f"o{MARKUP}"
    question = Choice(MARKUP, {"billing": MARKUP, option: MARKUP})
    template = 'https://desk.example.com/"><xss>{subject}'
    desk = Desk(make_layer, name=name, question=question, subject_url=template)
    for number in range(3):
        desk.send(1, option, subject=f"{MARKUP}{number}", workspace=MARKUP)
    desk.flush()
    client = client_of(desk.layer)
    path = f"/scenarios/{quote(slug(name))}"
    rollout = {"percent": 1, "force": "true", "reason": MARKUP, "workspaces": MARKUP}
    pages = [
        client.post(f"{path}/rollout", data=rollout | {"percent": MARKUP}),
        client.post(f"{path}/rollout", data=rollout),
        client.post(f"{path}/review"),
        client.get(f"{path}/records", params={"subject": MARKUP, "workspace": MARKUP}),
        client.get("/", params={MARKUP: 1}),
        *crawl(client).values(),
    ]
    assert [page.status_code for page in pages[:5]] == [400, 200, 200, 200, 400]
    assert all(page.status_code == 200 for page in pages[5:])
    for page in pages:
        if "html" in page.headers["content-type"]:
            assert "<xss" not in page.text and 'onx="' not in page.text, page.url
    assert all("&lt;xss onx=" in page.text and "{{7*7}}" in page.text for page in pages[:5])


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)"])
def test_a_formula_stays_text_in_exported_csv(desk, client, text):
    desk.send(1, subject=text, workspace=text)
    desk.flush()
    (row,) = csv.DictReader(io.StringIO(client.get(f"{PAGE}/export").text))
    assert row["subject"] == row["workspace"] == f"'{text}"


@pytest.mark.parametrize(
    "template", ["javascript:alert({subject})", "{subject}", "data:text/html,{subject}"]
)
def test_a_subject_url_cannot_be_a_script(make_layer, template):
    with pytest.raises(ConfigError, match="http or https"):
        make_layer(subject_url=template)


@given(st.text(min_size=1).filter(lambda text: text.strip(".")))
def test_a_subject_stays_in_its_place_in_the_link(subject):
    link = subject_link("https://desk.example.com/{workspace}/t/{subject}", subject, "a/b")
    place, _, last = link.rpartition("/")
    assert place == "https://desk.example.com/a%2Fb/t"
    assert not set(last) & set("?#:\\\"'<> ")


def test_a_subject_links_into_the_host(make_layer):
    desk = Desk(make_layer, subject_url="https://desk.example.com/t/{subject}")
    desk.send(1, subject="javascript:alert(1)")
    desk.flush()
    links = elements(client_of(desk.layer).get(f"{PAGE}/records"), "a")
    assert [a["href"] for a in links if "target" in a] == [
        "https://desk.example.com/t/javascript%3Aalert%281%29"
    ]


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("?since=yesterday", 400, "since: expected 2024-01-31"),
        ("?since=999999999999d", 400, "since: expected"),
        ("?since=1d&until=2d", 400, "since must be before until"),
        ("?workspce=acme", 400, "did you mean"),
        ("?workspace=a&workspace=b", 400, "more than once"),
        ("?workspace=%00", 400, "workspace: should be text"),
        ("?version=none", 400, "has no version"),
        ("/records?limit=0", 400, "limit: should be greater"),
        ("/records?limit=100000", 400, "limit: should be less"),
        ("/records?older=1", 400, "older: "),
        ("/records?reason=LUCK", 400, "reason: should be"),
        ("/records?changed=perhaps", 400, "changed: should be"),
        ("/export?format=xls", 400, "format: should be"),
        ("/review?after=99999999999999999999", 400, "after: should be less"),
        ("S", 404, "did you mean"),
    ],
)
def test_a_bad_parameter_gives_a_4xx_that_names_it(client, address, status, words):
    page, data = client.get(PAGE + address), client.get(API + address)
    assert page.status_code == data.status_code == status
    assert words in page.text and words in data.json()["error"]


def test_no_query_gives_a_server_error(make_layer, database_url):
    desk = Desk(make_layer, database_url=database_url)
    desk.send(3, "tech")
    desk.flush()
    client = client_of(desk.layer)
    edges = ["0001-01-01", "9999-12-31T23:59:59-23:59", "0001-01-01T00:00+23:59", "0m", "99999w"]
    edges.append("9999-12-31T23:30")
    times = st.sampled_from(edges) | st.datetimes().map(str)
    others = st.text(max_size=9) | st.sampled_from([f"{'9' * 18}-a", "-2147483647", str(2**61)])
    names = st.sampled_from(["workspace", "subject", "id", "older", "newer", "after", "baseline"])

    @settings(max_examples=60)
    @given(
        st.sampled_from(["/", PAGE, f"{PAGE}/records", f"{PAGE}/review", f"{PAGE}/export"]),
        st.dictionaries(st.sampled_from(["since", "until"]), times),
        st.dictionaries(names, others, max_size=1),
    )
    def check(path, moments, more):
        assert client.get(path, params=moments | more).status_code in (200, 400)

    check()


def test_a_store_that_is_down_gives_a_503_and_no_empty_export(desk, client):
    with desk.db.write() as connection:
        connection.exec_driver_sql("DROP TABLE decision_count")
    assert [client.get(p).status_code for p in ("/", API, f"{PAGE}/export")] == [503] * 3


def test_an_empty_store_says_how_to_begin(make_layer):
    assert "decision demo --serve" in client_of(make_layer()).get("/").text


def test_the_overview_puts_what_needs_a_person_first(make_layer):
    desks = {name: Desk(make_layer, name=name) for name in ("A_IDLE", "B_GOOD", "C_BAD", "D_LIVE")}
    desks["B_GOOD"].earn_a_pass()
    for name in ("C_BAD", "D_LIVE"):
        desks[name].losses(40)
        desks[name].flush()
    for desk in desks.values():
        desk.layer.close()
    client = client_of(desk.layer)
    rollout = {"percent": 5, "force": True, "reason": "a test"}
    assert client.post("/api/scenarios/D_LIVE/rollout", json=rollout).is_success

    def listed(query=""):
        return [a["title"] for a in elements(client.get(f"/{query}"), "a") if "title" in a]

    assert listed() == ["D_LIVE", "C_BAD", "B_GOOD", "A_IDLE"]
    assert listed("?verdict=FAIL&name=bad") == ["C_BAD"]
    assert listed("?mode=ACTIVE") == ["D_LIVE"]


def test_a_guardrails_rollback_is_announced_and_no_rollout_is_suggested(desk, client):
    desk.earn_a_pass()
    desk.scenario.rollout(100, reason="it passed")
    assert "delete the legacy code" in client.get(PAGE).text
    desk.send(100, "raise")
    eventually(lambda: "A guardrail rolled it back" in client.get(PAGE).text)
    overview = client.get("/")
    assert elements(overview, "tr")[1] == {"class": "alarming"}
    assert "Roll out to" not in overview.text


def test_each_version_has_a_page_of_its_own(make_layer, desk, client):
    desk.losses(40)
    desk.flush()
    newer = Desk(make_layer, question=Score("Risk?", 0, 10), margin=0.05)
    newer.send(400, 3, baseline=3)
    newer.flush()
    pages = {address[20:]: page for address, page in crawl(client).items()}
    assert all(page.is_success for page in pages.values())
    assert "Within the margin" in pages[PAGE].text
    assert "Worse than the baseline" in pages[f"{PAGE}?version={desk.scenario.version}"].text


def test_hundreds_of_workspaces_are_typed_and_not_listed(desk, client):
    for number in range(301):
        desk.send(1, workspace=f"tenant-{number}")
    desk.flush()
    page = client.get("/").text
    assert "All 301 workspaces" in page and "tenant-7" not in page


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (0.00001, "<0.1%"), (0.1, "10%"), (0.99999, ">99.9%"), (1, "100%")],
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, text):
    assert formats.percent(share) == text
