"""Text as hashed character n-grams and words, in any script. No text is kept."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint32]
Floats = NDArray[np.floating]

LONGEST_NGRAM = 5
NGRAM_CHARS = 1000
"""Past this only words count: n-grams of a long text cost much and add little."""

_MIX = np.uint32(0x9E3779B1)
_ONE = np.uint32(1)
_WORD_WEIGHT = 2.0
# In scripts written without spaces (Thai, Lao, Burmese, Khmer, kana, Han) a character is a word.
_WORD = re.compile(r"[^\W\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]+|\S")
_NO_HASHES: Hashes = np.empty(0, np.uint32)


def folded(text: str) -> str:
    """In one letter case, Unicode form and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def hashes(texts: Sequence[str]) -> Hashes:
    """The sorted, distinct features of one row's texts. A word's hash is odd, an n-gram's even."""
    parts = [_NO_HASHES]
    for position, text in enumerate(texts):
        if text := folded(text):
            found = np.concatenate((_ngrams(text) << _ONE, _words(text) << _ONE | _ONE))
            # The same word in another column is another feature.
            parts.append(found ^ np.uint32(crc32(b"%d" % position) & ~1) if position else found)
    merged = np.concatenate(parts)
    merged.sort()
    first = np.ones(len(merged), bool)
    np.not_equal(merged[1:], merged[:-1], out=first[1:])
    return merged[first]


def _ngrams(text: str) -> Hashes:
    padded = f" {text[:NGRAM_CHARS]} ".encode("utf-32-le", "surrogatepass")
    rolling = characters = np.frombuffer(padded, "<u4")
    sizes = []
    for offset in range(1, LONGEST_NGRAM):
        rolling = rolling[:-1] * _MIX + characters[offset:]
        sizes.append(rolling)
    return np.concatenate(sizes)


def _words(text: str) -> Hashes:
    """Words and pairs of them. The start and the end of the text pair too."""
    codes = [crc32(word.encode("utf-8", "surrogatepass")) for word in _WORD.findall(text)]
    words = np.array([1, *codes, 2], np.uint32)
    return np.concatenate((words[1:-1], words[:-1] * _MIX + words[1:]))


@dataclass(frozen=True, slots=True)
class Vocabulary:
    """The features that have weights, sorted, and how rare each is.

    `rarity` ends with two more entries: those of an unknown n-gram and of an unknown word.
    """

    known: Hashes
    rarity: Floats

    @classmethod
    def of(cls, known: Hashes, counts: NDArray[np.intp], rows: int) -> Self:
        """`counts` says how many of the training rows hold each known feature."""
        is_word = np.append(known & _ONE, (0, 1))
        rarity = np.log((1 + rows) / (1 + np.append(counts, (1, 1)))) + 1
        return cls(known, (rarity * np.where(is_word, _WORD_WEIGHT, 1)).astype(np.float32))

    def weigh(self, features: Hashes) -> tuple[NDArray[np.intp], Floats]:
        """The place and the value of each feature. Places from `len(known)` on are unknown.

        Unknown features count toward the unit length, so unfamiliar text gets weak scores.
        """
        places = self.known.searchsorted(features)
        found = self.known.take(places, mode="clip") == features if len(self.known) else False
        places = np.where(found, places, (features & _ONE) + len(self.known))
        values = self.rarity.take(places)
        return places, values / (float(values @ values) ** 0.5 or 1.0)
