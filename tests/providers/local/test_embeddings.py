import json

from decision.providers.local.embeddings import MAX_TOKENS, _encoder
from tests.support.needs import module


def test_text_is_cut_and_never_padded_with_either_interface_of_tokenizers():
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    specification = {
        "version": "1.0",
        "padding": padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "?"},
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "refund": 1}, "unk_token": "?"},
    }
    encoder = _encoder(module("tokenizers"), json.dumps(specification))
    assert list(encoder.encode("refund me").ids) == [1, 0]
    assert list(encoder.encode("refund " * 500).ids) == [1] * MAX_TOKENS
