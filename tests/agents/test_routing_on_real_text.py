"""The ten domains of CLINC150 as agents. What is out of scope is the parent's own work."""

from decision.agents.routing import LOCAL, SCENARIO, Agent, AgentRouting, Step, code_of
from tests.support.local_models import public_rows, trained

NAMES = {
    "banking": "bank account balance transfer",
    "credit_cards": "card credit",
    "travel": "flight hotel luggage visa",
    "kitchen_and_dining": "recipe restaurant cook",
    "auto_and_commute": "car gas traffic",
    "home": "list calendar song",
    "work": "meeting vacation pto",
    "utility": "timer alarm weather",
    "small_talk": "joke hello",
    "meta": "volume language",
}
AGENTS = [Agent(name, name, tags=words.split()) for name, words in NAMES.items()]


def right_code(row):
    return LOCAL if row["label"] == "oos" else code_of(row["label"])


def by_keyword(text):
    return next((a.id for a in AGENTS if set(a.tags) & set(text.split())), None)


def test_a_local_model_beats_keywords_in_shadow_and_then_serves(make_layer):
    rows = public_rows("clinc150/train.csv")[:3000]
    trained([{"text": row["text"], "label": right_code(row)} for row in rows])
    providers = {"learned": {"type": "local", "model": "model"}}
    layer = make_layer({"provider": "learned", "providers": providers})
    routing = AgentRouting(layer)
    steps = public_rows("clinc150/test.csv")[:500]

    def assign(number, agents=AGENTS):
        text = steps[number]["text"]
        step = Step(text, plan_id=number, id=1)
        return routing.decide(by_keyword(text), step, agents).commit(agents)

    for number, row in enumerate(steps):
        assert assign(number) == by_keyword(row["text"])
        routing.scenario.label(right_code(row), subject=f"{number}/1")
    assert layer.flush(timeout=60)
    report = layer.report(SCENARIO)
    assert (report.recorded, report.verdict) == (500, "PASS")

    routing.scenario.rollout(100, reason="it passed")
    right = sum(code_of(assign(n)) == right_code(row) for n, row in enumerate(steps))
    before = sum(code_of(by_keyword(row["text"])) == right_code(row) for row in steps)
    print(f"right of 500: keywords {before}, served {right}")
    assert right - before == report.wins - report.losses > 75
    assert "banking" not in {assign(number, AGENTS[1:]) for number in range(100)}
