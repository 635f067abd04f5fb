"""The names of a table's rows and a cascade's steps, which records and reports hold."""

import re

from decision.core.codes import is_category

NAME_ADVICE = "should be one word of up to 48 characters that starts with a letter, as large_refund"


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d][\w.-]{0,47}", text)) and is_category(text)
