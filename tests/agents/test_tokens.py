import base64
import hashlib
import json
import random
import re
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from decision.agents.tokens import MEDIA_TOKENS, estimate_tokens, message_tokens, request_tokens
from tests.support.conversations import IMAGE, assistant, batch, user
from tests.support.needs import data_file, module
from tests.support.tokenizers import CHAT, MULTILINGUAL, token_counter


def chinese(locale):
    """Django's own translations."""
    path = Path(module("django").__file__).parent / f"conf/locale/{locale}/LC_MESSAGES/django.po"
    return "\n".join(re.findall(r'^msgstr "(.{8,})"', path.read_text("utf-8"), re.MULTILINE))


def records(**layout):
    draw = random.Random(1).randrange
    rows = [{"id": draw(10**9), "price": draw(10**5) / 100, "ok": True} for _ in range(100)]
    return json.dumps(rows, **layout)


TEXTS = {
    "English prose": lambda: topics["specialnames"][:10_000],
    "English chat": lambda: data_file("clinc150/test.csv").read_text("utf-8")[:20_000],
    "JSON": records,
    "indented JSON": lambda: records(indent=2),
    "hashes in JSON": lambda: json.dumps([hashlib.sha256(bytes(n)).hexdigest() for n in range(50)]),
    "base64": lambda: base64.b64encode(random.Random(1).randbytes(3000)).decode(),
}


@pytest.mark.parametrize("tokenizer", [CHAT, MULTILINGUAL])
@pytest.mark.parametrize("kind", TEXTS)
def test_the_estimate_is_not_under_a_real_count_nor_twice_it(kind, tokenizer):
    text = TEXTS[kind]()
    assert 1 <= estimate_tokens(text) / token_counter(tokenizer)(text) < 2


@pytest.mark.parametrize("locale", ["zh_Hans", "zh_Hant"])
def test_the_estimate_is_safe_for_chinese_with_a_tokenizer_that_knows_it(locale):
    text = chinese(locale)
    assert 1 <= estimate_tokens(text) / token_counter(MULTILINGUAL)(text) < 1.5


def test_chinese_is_a_token_a_character():
    assert estimate_tokens("请继续完成任务。" * 10) == 80


@given(st.text(st.characters(), min_size=1))
def test_any_text_costs_something(text):
    assert 0 < estimate_tokens(text) <= 3 * len(text)


def test_an_image_costs_the_same_whatever_its_bytes():
    assert message_tokens(user([IMAGE])) == message_tokens(user("")) + MEDIA_TOKENS


def test_tool_calls_reasoning_and_schemas_are_counted():
    call, _ = batch("a", "result")
    assert message_tokens(call) > message_tokens(assistant("")) + 10
    thinking = assistant("") | {"reasoning_content": "想" * 500}
    assert 500 < message_tokens(thinking) < 550
    assert 500 < request_tokens([], [{"description": "查" * 500}]) < 550


def test_a_part_that_holds_reasoning_counts_by_its_length():
    def thinking(words):
        part = {"type": "thinking", "thinking": "word " * words}
        return message_tokens({"role": "assistant", "content": [part]})

    assert 10 < thinking(10) < 100
    assert 50_000 < thinking(50_000) < 60_000
