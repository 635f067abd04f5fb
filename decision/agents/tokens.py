"""A token estimate that needs no tokenizer, and errs on the high side."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from decision.agents.json_text import compact
from decision.agents.messages import Message, media_count, reasoning_parts, text_of

TokenCount = Callable[[str], int]

MEDIA_TOKENS = 2000
_FRAME_TOKENS = 6  # What a chat template puts around a message or a tool's schema.


def _shape_of(byte: int) -> str:
    if chr(byte).islower() and byte < 0x80:
        return "a"
    if byte == 0x20:
        return " "
    return "*" if byte >= 0xF0 else "."


# One byte a character: a small ASCII letter, a space, an emoji (*) or anything else (.).
_SHAPES = "".join(map(_shape_of, range(256))).encode()
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


def estimate_tokens(text: str) -> int:
    """A token for each word and each five letters of it, three for an emoji, and one for any
    other character: a capital, a digit, a sign, a Chinese character.

    Characters divided by four would be far too low for numbers, hashes and JSON.
    """
    shape = text.encode(errors="surrogatepass").translate(_SHAPES, _CONTINUATION_BYTES)
    count = shape.count
    words = count(b" a") + count(b".a") + shape.startswith(b"a")
    spaces_outside_words = count(b" .") + count(b"    ") + shape.endswith(b" ")
    return words + count(b"aaaaa") + spaces_outside_words + count(b".") + 3 * count(b"*")


def message_tokens(
    message: Message, count: TokenCount = estimate_tokens, media_tokens: int = MEDIA_TOKENS
) -> int:
    """Everything in the message: text, media, tool calls, ids and replayed reasoning."""
    rest = {key: value for key, value in message.items() if value and key not in _COUNTED_APART}
    if reasoning := reasoning_parts(message):
        rest["content"] = reasoning
    beside_text = media_count(message) * media_tokens + (count(compact(rest)) if rest else 0)
    return _FRAME_TOKENS + count(text_of(message)) + beside_text


_COUNTED_APART = ("role", "content")


def request_tokens(
    messages: Iterable[Message],
    tools: Iterable[Mapping[str, Any]] = (),
    count: TokenCount = estimate_tokens,
    media_tokens: int = MEDIA_TOKENS,
) -> int:
    """The input of one request: its messages and its tools' schemas."""
    schemas = sum(_FRAME_TOKENS + count(compact(tool)) for tool in tools)
    return schemas + sum(message_tokens(message, count, media_tokens) for message in messages)
