from decision import Proposal, Usage
from decision.cli.report import print_report
from decision.dashboard.standalone import write_page
from tests.support.layers import TEAM, raiser

ROWS = [
    {"when": "n < 10", "then": "tech", "name": "small"},
    {"when": "n < 14", "then": "sales"},
    {"when": "n < 15", "then": "sales", "confidence": 0.5},
]


def layer_with(make_layer, provider, rows=ROWS, given=None, **layer):
    written = {"rules": {"type": "rule", "rules": rows}}
    if given:
        written["all"] = {"type": "cascade", "steps": ["rules", *given]}
    settings = {"mode": "SHADOW", "provider": provider, "providers": written}
    return make_layer(settings, providers=given, **layer)


def reported(scenario):
    assert scenario.layer.flush()
    return scenario.layer.report(scenario)


def test_each_row_has_its_wins_and_losses_and_a_losing_one_comes_first(make_layer, database_url):
    scenario = layer_with(make_layer, "rules", database_url=database_url).scenario("S", TEAM)
    for n in range(20):
        scenario.decide("billing", facts={"n": n}, subject=n)
        scenario.label("tech" if n < 7 else "billing", subject=n)
    report = reported(scenario)
    figures = [(w.name, w.recorded, w.answered, w.wins, w.losses) for w in report.whys]
    assert figures == [("2", 4, 4, 0, 4), ("small", 10, 10, 7, 3), ("3", 1, 0, 0, 0)]
    assert report.steps == []
    details = [record.detail for record in scenario.layer.records("S")]
    assert details == ["small"] * 10 + ["2"] * 4 + ["3"] + [None] * 5


def test_endless_whys_are_counted_together_and_prose_is_not_stored(make_layer):
    layer = make_layer(mode="SHADOW")
    scenario = layer.scenario("S", TEAM, rule=lambda r: Proposal("tech", 1, why=r.evidence))
    for why in ["I want a refund", "ann@example.com", *(f"case{n}" for n in range(150))]:
        scenario.decide("billing", evidence=why)
    whys = reported(scenario).whys
    assert (len(whys), whys[0].name, whys[0].recorded) == (101, "(other)", 50)
    assert sum(record.detail is None for record in layer.records("S")) == 2


def test_every_row_of_a_long_table_is_counted(make_layer):
    rows = [{"when": f"n == {n}", "then": "tech"} for n in range(150)]
    scenario = layer_with(make_layer, "rules", rows).scenario("S", TEAM)
    for n in range(150):
        scenario.decide("billing", facts={"n": n})
    assert {one.name for one in reported(scenario).whys} == {str(n + 1) for n in range(150)}


def test_each_step_has_its_share_accuracy_and_cost(make_layer, capsys, tmp_path):
    def paid(request):
        return Proposal("tech", 1, usage=Usage(cost_micros=1000))

    given = {"broken": raiser(KeyError()), "paid": paid}
    scenario = layer_with(make_layer, "all", ROWS[:1], given).scenario("S", TEAM)
    for n in range(40):
        scenario.decide("billing" if n < 20 else "tech", facts={"n": n}, subject=n)
    # Of the paid step's answers, all 10 changes are labelled, and 1 of the 20 others.
    for n in range(10, 21):
        scenario.label("billing" if n < 16 else "tech", subject=n)
    report = reported(scenario)
    figures = [(s.name, s.share, s.wins, s.losses, s.accuracy, s.cost) for s in report.steps]
    assert figures == [("paid", 0.75, 4, 6, 0.8, 0.03), ("rules", 0.25, 0, 0, None, 0)]
    assert [one.name for one in report.whys] == ["rules:small"]
    [note] = report.notes
    assert (note.kind, note.count) == ("step_failed", 30)
    assert note.key.startswith("broken: KeyError")

    print_report(report, as_json=False)
    write_page(report, str(tmp_path / "page.html"))
    text, page = capsys.readouterr().out, (tmp_path / "page.html").read_text("utf-8")
    assert all(part in text for part in ("rules:small", "80.0% of 11", "75.0%"))
    assert all(part in page for part in ("rules:small", '"Accuracy">80%', '"Cost">$0.03'))


def test_the_report_names_a_fact_until_some_call_in_some_process_has_it(make_layer):
    rows = [{"when": "amuont > 500 or coupon", "then": "tech"}]
    first, second = (layer_with(make_layer, "rules", rows).scenario("S", TEAM) for _ in range(2))
    for _ in range(3):
        first.decide("billing", facts={"amount": 900})
    assert [(note.key, note.count) for note in reported(first).notes] == [
        ("amuont", 3),
        ("coupon", 3),
    ]
    second.decide("billing", facts={"coupon": None})
    [note] = reported(second).notes
    assert note.text.endswith("no call had the fact amuont")
