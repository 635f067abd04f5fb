"""Whether a text names someone, in scripts with spaces between words and in those without."""

import unicodedata
from collections.abc import Iterable

# Korean has spaces, but its particles join the name before them.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "IDEOGR")


class Names:
    """Names to look for, in any letter case. Only a whole one counts: "QA" is not in "Qatar"."""

    def __init__(self, names: Iterable[str]) -> None:
        self._folded = set(map(_fold, names)) - {""}

    def any_in(self, text: str) -> bool:
        folded = _fold(text)
        return any(_has_whole(folded, name) for name in filter(folded.__contains__, self._folded))


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _has_whole(text: str, name: str) -> bool:
    start = text.find(name)
    while start >= 0:
        end = start + len(name)
        if not _inside_word(text, start) and not _inside_word(text, end):
            return True
        start = text.find(name, start + 1)
    return False


def _inside_word(text: str, gap: int) -> bool:
    return 0 < gap < len(text) and _joins(text[gap - 1]) and _joins(text[gap])


def _joins(character: str) -> bool:
    if character.isascii():
        return character.isalnum() or character == "_"
    is_letter = unicodedata.category(character)[0] in "LMN"
    return is_letter and not unicodedata.name(character, "").startswith(_UNSPACED)
