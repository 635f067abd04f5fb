"""The tests that a weak spot is made of, each with its spelling in the rule language."""

import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from decision.core.kinds import Kind, kind_of
from decision.core.request import Request
from decision.core.signatures import ARGUMENTS
from decision.providers.rule.conditions import is_bare
from decision.providers.rule.values import SCALARS, Exact, Moment, Spelt, TimeOfDay, plain

Mask = NDArray[np.bool_]
Floats = NDArray[np.float64]

LEAST_ROWS = 5
_MOST_LEVELS = 3
_MOST_PLACES = 300
_MOST_KEYS = 100
_LONGEST_VALUE = 80
_LONGEST_TEXT = 2000
_FEW_VALUES = 20
_LARGEST = 1e15
_LIMITS = 5
"""Limits near each other part the rows alike, so a number has few that really differ."""
_EPOCH = datetime(1970, 1, 1)
_DAY, _HOUR = timedelta(days=1), timedelta(hours=1)

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff"
_PUNCTUATION = r"\s!-/:-@\[-^`{-~¡¿«»،؟।\u2000-\u206f\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f"
# Not \w, which would cut a Hindi word at each vowel sign.
_words = re.compile(f"[^{_PUNCTUATION}{_UNSPACED}]{{2,30}}").findall
_pairs = re.compile(f"(?=([{_UNSPACED}]{{2}}))").findall
# Many different losses may share `my` or `the`, which would then hide what each is about.
_FILLERS = frozenset(word for word in ENGLISH_STOP_WORDS if len(word) <= 3) - {"not"}


class Term(NamedTuple):
    """`rows` are those that it matches, and `rivals` how many like it there were to choose from.

    A limit on a number has its `scale` and its `sign`.
    """

    text: str
    rows: Mask
    rivals: int
    scale: "Scale | None" = None
    sign: str = ""


class Flag:
    """A test that a row passes or fails. One that lacks the fact does neither, as in a rule."""

    def __init__(
        self, yes: str, no: str, passed: Callable[[], Mask], known: Mask, rivals: int
    ) -> None:
        self.yes, self._no, self._passed, self._known, self._rivals = yes, no, passed, known, rivals

    @cached_property
    def column(self) -> Mask:
        return self._passed()

    def sides(self, _: float) -> tuple[Term, Term]:
        failed = self._known & ~self.column
        return Term(self._no, failed, self._rivals), Term(self.yes, self.column, self._rivals)


class Scale:
    """A fact whose values have an order. `numbers` has NaN where a row has none."""

    def __init__(self, place: str, numbers: Floats, spell: Callable[[float], str]) -> None:
        self._place, self.numbers, self._spell = place, numbers, spell
        self.steps = np.unique(numbers[~np.isnan(numbers)])
        # Ranks, since a tree would round a time or an id to 32 bits.
        self.column = np.where(np.isnan(numbers), -1, np.searchsorted(self.steps, numbers))

    def sides(self, rank: float) -> tuple[Term, Term]:
        limit = float(self.steps[max(math.floor(rank), 0)])
        return self.term("<=", limit), self.term(">=" if rank < 0 else ">", limit)

    def term(self, sign: str, limit: float) -> Term:
        rows = {"<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}[sign]
        text = f"{self._place} {sign} {self._spell(limit)}"
        return Term(text, rows(self.numbers, limit), _LIMITS, self, sign)


class Tests:
    """All that can be asked of some requests. `hits` tells roughly which rows pass each flag."""

    def __init__(self, requests: Sequence[Request]) -> None:
        self._count = len(requests)
        self.flags: list[Flag] = []
        self.scales: list[Scale] = []
        self._hits: list[list[int]] = []
        self._add_words("evidence", dict(enumerate(one.evidence for one in requests)))
        places = _places([one.facts for one in requests])
        for place in sorted(places, key=lambda place: (-len(places[place]), place))[:_MOST_PLACES]:
            self._add(place, places[place])
        ends = np.cumsum([0, *map(len, self._hits)])
        rows = np.fromiter(chain.from_iterable(self._hits), np.int32)
        shape = (len(self.flags), self._count)
        self.hits = sparse.csr_matrix((np.ones(len(rows)), rows, ends), shape=shape)

    def _add(self, place: str, values: dict[int, Any]) -> None:
        kinds: dict[type, dict[int, Any]] = defaultdict(dict)
        for row, value in values.items():
            kinds[type(value)][row] = value
        codes = {r: v for kind in kinds if _is_code(kind) for r, v in kinds[kind].items()}
        rows_of = _by_value(codes)
        if len(whole := set(kinds.get(int, {}).values())) > 1:
            for end in {min(whole), max(whole)}:
                if abs(end) < _LARGEST:  # A limit says the same, and holds for what lies beyond.
                    del rows_of[end]
        self._add_flags(f"{place} == {{}}", f"{place} != {{}}", rows_of, values)
        texts = kinds.get(str, {})
        distinct = set(texts.values())
        if len(distinct) > _FEW_VALUES or any(len(text) > _LONGEST_VALUE for text in distinct):
            self._add_words(place, texts)
        if lists := {row: value for row, value in values.items() if isinstance(value, list)}:
            self._add_members(place, lists)
        for of_kinds, measure, spell in _ORDERS:
            found = {r: measure(v) for kind in of_kinds for r, v in kinds.get(kind, {}).items()}
            self._add_scale(place, found, spell)

    def _add_members(self, place: str, lists: dict[int, list[Any]]) -> None:
        rows_of = defaultdict(list)
        for row, items in lists.items():
            for item in {_bare(item) for item in islice(items, _MOST_KEYS) if _is_code(type(item))}:
                rows_of[item].append(row)
        test = f"contains_any({place}, [{{}}])"
        self._add_flags(test, f"not {test}", rows_of, lists)
        self._add_scale(f"len({place})", {row: len(one) for row, one in lists.items()}, _number)

    def _add_flags(
        self,
        yes: str,
        no: str,
        rows_of: Mapping[Any, list[int]],
        known: dict[int, Any],
        test: Callable[[str], Mask] | None = None,
    ) -> None:
        """`yes` and `no` end with a `{}` for the value."""
        has_it = self._mask(list(known))
        common = [
            v for v, rows in rows_of.items() if len(rows) >= LEAST_ROWS and _can_be_written(v)
        ]
        for value in sorted(common, key=repr):
            passed = partial(test or (lambda value: self._mask(rows_of[value])), value)
            is_so, is_not = (literal(value).join(text.rsplit("{}", 1)) for text in (yes, no))
            self.flags.append(Flag(is_so, is_not, passed, has_it, len(common)))
            self._hits.append(rows_of[value])

    def _add_words(self, place: str, texts: dict[int, str]) -> None:
        lowered = [""] * self._count
        rows_of, words_in = defaultdict(list), cache(_words_in)
        for row, text in texts.items():
            lowered[row] = text = text.lower()
            for word in words_in(text[:_LONGEST_TEXT]):
                rows_of[word].append(row)
        test = f"contains_any(lower({place}), [{{}}])"
        self._add_flags(test, f"not {test}", rows_of, texts, partial(_holding, lowered))

    def _add_scale(self, place: str, found: dict[int, Any], spell: Callable[[float], str]) -> None:
        if len(found) >= LEAST_ROWS and len(set(found.values())) > 1:
            numbers = np.full(self._count, np.nan)
            numbers[list(found)] = np.clip(list(found.values()), -_LARGEST, _LARGEST)
            self.scales.append(Scale(place, numbers, spell))

    def _mask(self, rows: list[int]) -> Mask:
        mask = np.zeros(self._count, bool)
        mask[rows] = True
        return mask


def literal(value: object) -> str:
    """It holds nothing at which YAML would end an unquoted `when`."""
    if value is None or type(value) is bool:
        return {None: "null", True: "true", False: "false"}[value]
    return repr(value).replace(": ", r":\x20").replace(" #", r" \x23")


def _places(facts: Sequence[Mapping[str, Any]]) -> dict[str, dict[int, Any]]:
    """For each fact, or part of one, as a condition names it: its value in each row."""
    paths: dict[tuple[Any, ...], dict[int, Any]] = defaultdict(dict)

    def walk(row: int, path: tuple[Any, ...], parts: Iterator[tuple[Any, Any]]) -> None:
        for key, value in parts:
            if type(value) in SCALARS and value == value:
                paths[(*path, key)][row] = value
            elif (inner := _parts(value)) is None:
                paths[(*path, key)][row] = plain(value)
            elif len(path) < _MOST_LEVELS and len(inner) <= _MOST_KEYS:
                keyed = ((_bare(plain(key)), part) for key, part in inner.items())
                walk(row, (*path, key), (pair for pair in keyed if type(pair[0]) in (str, int)))

    for row, own in enumerate(facts):
        walk(row, (), (pair for pair in own.items() if pair[0] != ARGUMENTS))
    return {
        (name if is_bare(name) else f"fact({literal(name)})")
        + "".join(f"[{literal(key)}]" for key in keys): values
        for (name, *keys), values in paths.items()
        if len(values) >= LEAST_ROWS and type(name) is str and all(map(_can_be_written, keys))
    }


def _parts(value: Any) -> Mapping[Any, Any] | None:
    if kind_of(type(value)) is Kind.MODEL:  # In pydantic 2.8, `isinstance` touches the value.
        return {**vars(value), **(value.model_extra or {})}
    if dataclasses.is_dataclass(value):
        return {one.name: getattr(value, one.name, None) for one in dataclasses.fields(value)}
    return value if isinstance(value, Mapping) else None


def _is_code(kind: type) -> bool:
    return kind in (str, int, bool, type(None)) or (issubclass(kind, Spelt) and kind is not Moment)


def _bare(value: Any) -> Any:
    return str.__str__(value) if isinstance(value, Spelt) else value


def _by_value(values: dict[int, Any]) -> dict[Any, list[int]]:
    rows_of = defaultdict(list)
    for row, value in values.items():
        rows_of[value if type(value) in SCALARS else _bare(value)].append(row)
    return rows_of


def _can_be_written(value: object) -> bool:
    if isinstance(value, str):
        return len(value) <= _LONGEST_VALUE
    return not isinstance(value, int) or value.bit_length() <= 256


def _words_in(text: str) -> set[str]:
    return set(_words(text) if text.isascii() else _words(text) + _pairs(text)) - _FILLERS


def _holding(texts: list[str], word: str) -> Mask:
    """A rule finds a word inside a longer one too."""
    return np.array([word in text for text in texts])


def _size(number: Any) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _number(limit: float) -> str:
    return repr(limit + 0.0).removesuffix(".0")


def _moment(days: float) -> str:
    moment = datetime.max
    with suppress(OverflowError):
        moment = _EPOCH + days * _DAY
    return repr(moment.isoformat().removesuffix("T00:00:00"))


def _time_of_day(hours: float) -> str:
    return repr((_EPOCH + min(max(hours, 0), 23.9999) * _HOUR).time().isoformat())


_ORDERS: list[tuple[tuple[type, ...], Callable[[Any], float], Callable[[float], str]]] = [
    ((int, float, Exact), _size, _number),
    ((Moment,), lambda moment: (moment.value - _EPOCH) / _DAY, _moment),
    ((timedelta,), timedelta.total_seconds, lambda limit: f"seconds({_number(limit)})"),
    (
        (TimeOfDay,),
        lambda time: (datetime.combine(_EPOCH, time.value, None) - _EPOCH) / _HOUR,
        _time_of_day,
    ),
]
"""The kinds of value that have an order: how each is made a number, and that written again."""
