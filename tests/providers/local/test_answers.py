import random
import subprocess
import sys
from decimal import Decimal
from enum import Enum

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier

from decision.core.questions import Boolean, Choice, Score
from decision.core.request import Decline, Proposal
from decision.core.vocabulary import Reason
from decision.providers.local.forest import Forest
from tests.support.local_models import TEAM, ask, tickets, trained, written
from tests.support.needs import ROOT

APPROVE = Boolean("Approve?")
ORDER = {"amount": 50, "plan": "pro", "verified": True, "age": 30, "colour": "red"}


class Plan(Enum):
    PRO = "pro"


class Numbered(Enum):
    PRO = 7


def trained_apart(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("local")
    return trained(written(rows, folder / "rows.csv"), out=folder / "model")[0]


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    return trained_apart(tmp_path_factory, tickets())


@pytest.fixture(scope="module")
def approver(tmp_path_factory):
    draw, rows = random.Random(0), []
    for _ in range(600):
        amount, plan = draw.randrange(200), draw.choice(["Free", "Pro"])
        rows.append(
            {
                "Amount": f"{amount}.00",
                "Plan": plan,
                "Verified": draw.choice(["yes", "no"]),
                "Age": draw.choice(["", "NA", 20, 30, 40]),
                "Colour": draw.choice(["red", "blue"]),
                "label": "yes" if amount < 100 and plan == "Pro" else "no",
            }
        )
    return trained_apart(tmp_path_factory, rows)


def test_a_choice_comes_with_its_whole_distribution(router):
    answer = ask(router, TEAM, "REFUND my  invoice")
    assert answer.value == "billing" and answer.confidence == answer.probabilities["billing"] > 0.8
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_labels_exported_as_an_enums_numbers_give_its_members():
    team = Enum("Team", {"billing": 1, "tech": 2, "sales": 3})
    provider, _ = trained([row | {"label": team[row["label"]].value} for row in tickets()])
    assert ask(provider, Choice("Which?", team), "crash at login").value is team.tech


def test_an_enum_gives_members(router):
    team = Enum("Team", {"BILLING": 1, "TECH": 2, "SALES": 3})
    assert ask(router, Choice("Which?", team), "login error").value is team.TECH


@pytest.mark.parametrize("is_open", [False, True])
def test_a_label_that_is_not_offered_is_never_answered_nor_shared_out(router, is_open):
    fewer = Choice("Which?", ["tech", "legal"], open=is_open)
    assert ask(router, fewer, "refund invoice") == Decline(Reason.ABSTAIN, "NOT_OFFERED")
    assert (
        ask(router, fewer, "login error").confidence == ask(router, TEAM, "login error").confidence
    )


def test_a_question_that_the_model_was_not_trained_for_is_declined(router, caplog):
    for question in (APPROVE, Score("How much?", 0, 5), Choice("Which?", ["a"])):
        assert ask(router, question, "refund") == Decline(Reason.UNAVAILABLE, "WRONG_QUESTION")
    assert "billing, sales, tech" in caplog.text


def test_a_level_is_as_sure_as_the_levels_within_tolerance():
    levels = {"billing": "1.0", "tech": "2", "sales": "5"}
    provider, _ = trained([row | {"label": levels[row["label"]]} for row in tickets()])
    exact = ask(provider, Score("How bad?", 1, 5), "refund invoice login")
    near = ask(provider, Score("How bad?", 1, 5, tolerance=1), "refund invoice login")
    assert exact.value == near.value == 1
    assert near.confidence == pytest.approx(exact.confidence + exact.probabilities[2])
    assert ask(provider, Choice("Which?", ["1", "2", "5"]), "refund invoice").value == "1"
    assert ask(provider, APPROVE, "refund invoice").reason is Reason.UNAVAILABLE


def test_no_text_and_text_like_none_in_training_get_no_answer(router):
    assert ask(router, TEAM, " ") == Decline(Reason.ABSTAIN, "NO_EVIDENCE")
    assert ask(router, TEAM, "верните деньги") == Decline(Reason.ABSTAIN, "UNFAMILIAR")


def test_the_end_of_a_long_text_counts(router):
    assert ask(router, TEAM, "please help " * 5000 + "login error crash").value == "tech"


@pytest.mark.parametrize(
    "same",
    [
        {"amount": "50.00"},
        {"amount": Decimal("50")},
        {"amount": np.float32(50)},
        {"plan": " PRO "},
        {"plan": Plan.PRO},
        {"plan": Numbered.PRO},
        {"verified": "Yes"},
        {"verified": 1},
        {"unused": object()},
    ],
)
def test_a_python_value_reads_as_its_cell_did(approver, same):
    assert ask(approver, APPROVE, **ORDER | same) == ask(approver, APPROVE, **ORDER)
    assert ask(approver, APPROVE, **ORDER).value is True


def test_facts_are_found_as_their_headings_were_spelt(approver):
    headed = {name.title(): value for name, value in ORDER.items()}
    assert ask(approver, APPROVE, **headed) == ask(approver, APPROVE, **ORDER)


def test_a_request_without_a_needed_fact_is_declined_and_logged_once(approver, caplog):
    for _ in range(3):
        answer = ask(
            approver, APPROVE, "private words", amount=50, verified=True, age=3, colour="x"
        )
        assert answer == Decline(Reason.UNAVAILABLE, "MISSING_FACT")
    [line] = caplog.messages
    assert "--ignore plan" in line and "private" not in line


def test_a_fact_that_was_sometimes_blank_may_be_absent(approver, caplog):
    without = {name: value for name, value in ORDER.items() if name != "age"}
    blanks = [ask(approver, APPROVE, **without, age=age) for age in (None, "", float("nan"))]
    assert blanks == [ask(approver, APPROVE, **without)] * 3
    assert "age, so they count as blank" in caplog.text


def test_an_unseen_value_costs_as_much_confidence_as_its_fact_matters(approver):
    assert ask(approver, APPROVE, **ORDER | {"colour": "green"}).confidence > 0.9
    for unseen in ({"plan": "gold"}, {"plan": None}, {"amount": None}, {"amount": "lots"}):
        assert ask(approver, APPROVE, **ORDER | unseen).confidence < 0.7
    assert ask(approver, APPROVE, **dict.fromkeys(ORDER, "what")).reason is Reason.ABSTAIN


def test_a_second_text_and_a_nested_value_are_read_as_facts():
    rows = [
        {"text": "see title", "title": row["text"], "tags": [index], "label": row["label"]}
        for index, row in enumerate(tickets())
    ]
    provider, summary = trained(written(rows, "rows.jsonl"))
    assert summary["facts"] == {"title": "text", "tags": "text"}
    assert ask(provider, TEAM, "see title", title="login error", tags=[3]).value == "tech"


@settings(max_examples=60)
@given(
    st.text(st.characters()),
    st.fixed_dictionaries(
        dict.fromkeys(ORDER, st.none() | st.floats() | st.integers() | st.text() | st.decimals())
    ),
)
def test_any_request_gets_a_legal_proposal_or_an_abstention(router, approver, text, facts):
    for provider, question in ((router, TEAM), (approver, APPROVE)):
        answer = ask(provider, question, text, **facts)
        if isinstance(answer, Proposal):
            assert question.accept(answer.value) is not None and 0 < answer.confidence <= 1
        else:
            assert answer.reason is Reason.ABSTAIN


def test_the_flat_forest_votes_as_the_fitted_one():
    inputs = np.random.default_rng(0).normal(size=(300, 4))
    fitted = RandomForestClassifier(10, random_state=0).fit(inputs[:200], inputs[:200].argmax(1))
    forest = Forest.of(fitted, fitted.classes_, 4)
    votes = [forest.votes(row) for row in inputs]
    assert np.allclose(votes, fitted.predict_proba(inputs), atol=1e-6)


def test_serving_needs_neither_scikit_learn_nor_scipy():
    trained([row | {"size": index % 7} for index, row in enumerate(tickets())])
    script = f"""
import sys, types
sys.path.insert(0, {str(ROOT)!r})
sys.modules.update(sklearn=None, scipy=None, onnxruntime=None)
from decision.core.questions import Choice
from decision.core.request import Request
from decision.providers.local import create
provider = create({{"model": "model"}}, types.SimpleNamespace(name="learned", may_be_unused=False))
print(provider(Request("S", Choice("Which?", ["tech"]), None, {{"size": 1}}, "login error")).value)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tech\n"
