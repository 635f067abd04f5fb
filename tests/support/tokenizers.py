"""Real tokenizers, by name."""

from functools import cache

from tests.support.needs import lacking, module

# It gives each digit a token, so it is the hardest on JSON. Its vocabulary is English.
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MULTILINGUAL = "google-bert/bert-base-multilingual-cased"


@cache
def token_counter(name):
    tokenizers = module("tokenizers")
    try:
        tokenizer = tokenizers.Tokenizer.from_pretrained(name)
    except Exception:
        lacking(f"the tokenizer of {name}")
    if hasattr(tokenizer, "compile"):  # From version 1.0.
        tokenizer = tokenizer.compile()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)
