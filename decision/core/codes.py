"""Which words may be stored as codes. Any other may be a person's data.

Shape is all there is to go by, so the less the host has opted in, the narrower the shape.
"""

import re
from functools import lru_cache

MAX_CODE_CHARS = 80

_WORD = re.compile(rf"[\w.:/@+-]{{1,{MAX_CODE_CHARS}}}")
_UUID = r"[0-9a-fA-F]{8}(?:-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
_TAGGED_ID = re.compile(rf"[A-Z][A-Z0-9_]*:(?:{_UUID}|\d+|[0-9a-f]{{24}})|{_UUID}")
_CONSTANT = re.compile(
    r"[A-Z][A-Z0-9_]*:[\w-]+|[A-Z0-9_:-]+|[a-z0-9_-]+|[A-Z]\w*(?:Error|Exception)", re.ASCII
)
# Any number but one as long as a card's.
_ID = re.compile(r"(?!\d{13,16}$)\w+|[A-Za-z][\w:-]*", re.ASCII)
_RELEASE_DATE = re.compile(r"(?<=\w)[-@]20\d\d-?\d\d-?\d\d(?!\d)")
_ADDRESS = re.compile(
    r"""
    \w@[\w.-]+\.[^\W\d]{2} | ^@[\w.]+$                           # e-mail, handle
    | :// | ^www\.                                               # link
    | (?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?![\d.])                 # IPv4
    | ^(?:[0-9a-fA-F]{0,4}:){2,}[0-9a-fA-F]{0,4}$                # IPv6, MAC
    | [\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\ud7af]{9}  # prose that needs no spaces
    """,
    re.VERBOSE,
)
# Seven digits may be a phone, a card, an account or a date of birth.
_PERSONAL = re.compile(r"@|(?:\d[-./]?){7}")


def is_code(text: str) -> bool:
    """A constant of a program: `STALE_ATTEMPT`, `timed-out`, `404` or `AGENT:<id>`."""
    return _CONSTANT.fullmatch(text) is not None and is_category(text)


def is_category(text: str) -> bool:
    """A value of a fact that the host has listed, such as `pro`, `München` or `2.1.0`."""
    return len(text) <= MAX_CODE_CHARS and _is_category(text)


def is_open_answer(text: str) -> bool:
    """An option that some call may have brought: a category, or an id."""
    return is_category(text) or (_is_word(text) and _ID.fullmatch(text) is not None)


def is_model_name(text: str) -> bool:
    """Vendors put dates, account numbers and `@` in these."""
    return _is_word(text) and any(map(str.isalpha, text))


@lru_cache(maxsize=1024)
def _is_category(text: str) -> bool:
    if not _is_word(text):
        return False
    return bool(_TAGGED_ID.fullmatch(text)) or not _PERSONAL.search(_RELEASE_DATE.sub("", text))


def _is_word(text: str) -> bool:
    return _WORD.fullmatch(text) is not None and _ADDRESS.search(text) is None
