import os
import random

import pytest

from decision.core.questions import Boolean, Choice, Score
from tests.support.local_models import (
    TEAM,
    ask,
    measured,
    public_model,
    public_rows,
    tickets,
    trained,
)
from tests.support.needs import module

EMBEDDINGS = "Xenova/all-MiniLM-L6-v2"


def choice_of(summary):
    return Choice("Which?", summary["labels"])


def requests(name):
    return [{"text": row["text"], "label": row["label"]} for row in public_rows(name)]


def by_intent(name, intents):
    rows = [row for row in public_rows(name) if row["intent"] in intents]
    return [{"text": row["text"], "label": row["intent"]} for row in rows]


def some_intents(count):
    intents = {row["intent"] for row in public_rows("clinc150/val.csv")} - {"oos"}
    return random.Random(0).sample(sorted(intents), count)


def test_with_no_download_clinc150_is_accurate_and_calibrated():
    provider, summary = public_model("clinc150")
    accuracy, error = measured(provider, choice_of(summary), requests("clinc150/test.csv"))
    assert accuracy >= 0.83 and error <= 0.05
    assert summary["test"]["accuracy"] == pytest.approx(accuracy)
    assert summary["test"]["calibration_error"] == pytest.approx(error, abs=0.01)
    assert list(summary["left_out"]) == ["intent"]
    assert summary["catch_all"] == {"label": "oos", "share": 0.1}


@pytest.mark.timeout(900)
def test_with_embeddings_clinc150_is_accurate_and_calibrated():
    cached = module("huggingface_hub").try_to_load_from_cache(EMBEDDINGS, "onnx/model.onnx")
    module("onnxruntime")
    if not (isinstance(cached, str) or os.environ.get("CI")):
        pytest.skip(f"needs {EMBEDDINGS} in the Hugging Face cache")
    provider, summary = public_model("clinc150", "--embeddings", EMBEDDINGS)
    assert summary["test"]["accuracy"] >= 0.87 and summary["test"]["calibration_error"] <= 0.05
    assert summary["held_out"]["accuracy"] > public_model("clinc150")[1]["held_out"]["accuracy"]
    rows = requests("clinc150/val.csv")[:300]
    assert measured(provider, choice_of(summary), rows)[0] > 0.93
    assert ask(provider, choice_of(summary), "\ud800 book a flight " * 3000).value == "travel"
    assert not provider.inline


def test_it_tells_77_classes_apart():
    intents = some_intents(77)
    provider, summary = trained(by_intent("clinc150/train.csv", intents)[:3000])
    accuracy, error = measured(provider, choice_of(summary), by_intent("clinc150/val.csv", intents))
    assert accuracy >= 0.88 and error <= 0.05
    assert summary["catch_all"] is None


def test_it_needs_no_spaces_between_words():
    def in_han(rows):
        """Each word becomes two characters, so that the task is as hard as it was."""
        for row in rows:
            draws = map(random.Random, row["text"].split())
            pairs = (chr(0x4E00 + draw.randrange(2000)) for draw in draws for _ in range(2))
            yield row | {"text": "".join(pairs)}

    provider, summary = trained(list(in_han(requests("clinc150/train.csv")[:4000])))
    rows = [row for row in in_han(requests("clinc150/val.csv")) if row["label"] != "oos"]
    accuracy, error = measured(provider, choice_of(summary), rows)
    assert accuracy >= 0.88 and error <= 0.05


@pytest.mark.parametrize(
    ("billing", "tech", "asked"),
    [
        ("我要退款 请给我退款 发票有错误", "软件崩溃了 无法登录账户 登录时崩溃", "什么时候退款"),
        (
            "返金してください 請求書が違う 返金はいつ",
            "ログインできない 落ちます ログイン失敗",
            "返金希望",
        ),
        ("ขอคืนเงิน คืนเงินเมื่อไหร่ ใบเสร็จผิด", "แอปค้าง เข้าระบบไม่ได้ ระบบค้าง", "อยากได้คืนเงิน"),
    ],
)
def test_three_rows_a_class_are_enough_to_start(billing, tech, asked):
    rows = [{"text": text, "label": "billing"} for text in billing.split()]
    rows += [{"text": text, "label": "tech"} for text in tech.split()]
    provider, summary = trained(rows)
    answer = ask(provider, TEAM, asked)
    assert answer.value == "billing" and answer.confidence < 0.99
    assert any("too few" in warning for warning in summary["warnings"])


def test_a_small_ordinary_class_is_not_taken_for_a_catch_all():
    rows = requests("clinc150/train.csv")[:4000]
    rare = [row for row in rows if row["label"] == "utility"][:40]
    common = [row for row in rows if row["label"] not in ("utility", "oos")]
    assert trained(common + rare)[1]["catch_all"] is None


def test_the_share_of_a_catch_all_sets_how_readily_it_is_answered():
    rows = requests("clinc150/train.csv")[:3000]
    strays = [row for row in requests("clinc150/val.csv") if row["label"] == "oos"]
    recalls = []
    for share in (0, 0.3):
        provider, summary = trained(rows, "--catch-all", "OOS", "--catch-all-share", share)
        recalls.append(measured(provider, choice_of(summary), strays)[0])
    assert recalls[1] > recalls[0] + 0.2


def test_german_credit_beats_the_commonest_label_and_is_right_when_sure():
    provider, summary = public_model("german_credit")
    accuracy, error = measured(provider, Boolean("Good?"), public_rows("german_credit/test.csv"))
    assert accuracy >= 0.73 and error <= 0.1  # Chance alone gives 300 rows an error near 0.05.
    assert summary["test"]["covered_accuracy"] >= 0.85


def test_it_learns_a_rule_that_joins_text_and_facts():
    def rows(count, seed):
        draw = random.Random(seed)
        for row in tickets(count, seed):
            amount = round(draw.lognormvariate(5, 1), 2)
            limit = 100 if row["label"] == "billing" else 300
            yield row | {"amount": amount, "label": amount > limit}

    provider, _ = trained(list(rows(900, 0)))
    assert measured(provider, Boolean("Escalate?"), list(rows(300, 1)))[0] >= 0.95


def test_labels_that_follow_from_nothing_give_low_confidence_and_a_warning():
    draw = random.Random(0)
    rows = [row | {"label": draw.choice(list(TEAM.options))} for row in tickets(300)]
    provider, summary = trained(rows)
    assert max(ask(provider, TEAM, row["text"]).confidence for row in rows) < 0.6
    assert any("blind guess" in warning for warning in summary["warnings"])


@pytest.mark.parametrize("digits", [0, 3])
def test_an_amount_is_estimated_with_the_chance_of_being_within_tolerance(digits):
    def rows(count, seed):
        draw = random.Random(seed)
        for _ in range(count):
            size, urgent = draw.uniform(0, 50), draw.random() < 0.5
            label = round(20 + size + 15 * urgent + draw.gauss(0, 2), digits)
            yield {"size": size, "urgent": urgent, "label": label}

    provider, summary = trained(list(rows(1000, 0)))
    assert summary["labels"] == [] and summary["held_out"]["mean_error"] < 2
    for tolerance, least in ((2, 0.6), (5, 0.95)):
        question = Score("How long?", 0, 100, tolerance=tolerance)
        accuracy, error = measured(provider, question, list(rows(1000, 1)))
        assert accuracy >= least and error <= 0.08


def test_numbered_classes_stay_classes():
    intents = some_intents(20)
    rows = by_intent("clinc150/train.csv", intents)[:600]
    rows = [row | {"label": intents.index(row["label"])} for row in rows]
    assert len(trained(rows)[1]["labels"]) == 20
    assert trained(rows, "--kind", "score")[1]["labels"] == []


def test_an_amount_follows_a_long_tail_and_is_unsure_past_what_training_saw():
    draw = random.Random(0)
    sizes = [round(draw.lognormvariate(4, 1), 2) for _ in range(600)]
    rows = [{"size": size, "age": draw.randrange(90), "label": size / 50} for size in sizes]
    provider, _ = trained(rows)
    fee = Score("What fee?", 0, 1000, tolerance=1)
    tail = 0.9 * max(sizes)
    assert ask(provider, fee, size=tail, age=30).value == pytest.approx(tail / 50, rel=0.1)
    assert ask(provider, fee, size=10 * max(sizes), age=30).confidence < 0.8
    assert ask(provider, fee, size=50, age=900).confidence > 0.9
