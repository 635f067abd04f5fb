"""Turns the cells of one column into typed values, as people and spreadsheets spell them.

A converter raises `InputError` with the cause and never the cell, which may be private.
"""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from decision.core.errors import InputError
from decision.core.questions import Choice, Question, Score, parse_boolean

Converter = Callable[[Any], Any]

_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "-"})
_ZERO_FRACTION = re.compile(r"\s*(-?\d{1,15})[.,]0\s*")
_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
# A leading zero marks a code, such as a postcode, and a plus sign a phone number.
_CODE = re.compile(r"0\d|\+\d[\d ]{6,}$")
_SPOILT = re.compile(r"#[A-Z/0]+[!?]$|[+-]?inf(inity)?$|-?[$€£¥] ?-?\d", re.IGNORECASE)
_GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:[ '’{0}]\d{{2,3}})*[ '’{0}]\d{{3}}(?:[{1}]\d*)?"
_GROUPED_BY_MARK = {
    ".": re.compile(_GROUPED.format(",", ".")),
    ",": re.compile(_GROUPED.format(".", ",")),
}
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:[\d:.+Z-]+)?", re.ASCII)
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)(.*)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(?!\d)(.*)")
_CLOCK = re.compile(r"[T, ]+(\d\d?)(:[\d:.,]+) ?([AP]M)? ?(.*)", re.IGNORECASE)
_NAMED_MONTH = re.compile(r"(?:(\d\d?)[-. ]+)?([A-Za-z]{3,9})[-., ]+(?:(\d\d?)[, ]+)?(\d{4})(.*)")
_MONTHS = {"janfebmaraprmayjunjulaugsepoctnovdec"[n * 3 : n * 3 + 3]: str(n + 1) for n in range(12)}


def text_of(cell: object) -> str:
    """A CSV cell as it is; a JSON value as CSV would hold it."""
    if isinstance(cell, str):
        return cell
    return "" if cell is None else json.dumps(cell, ensure_ascii=False)


def spoilt(text: str) -> bool:
    """Whether it is what spreadsheets leave among numbers: an error, or a sum with its currency."""
    return _SPOILT.match(text) is not None


def without_zero_fraction(text: str) -> str:
    """pandas writes 7 as `7.0` in a column that has a gap. Past 15 digits it may have rounded."""
    whole = ("." in text or "," in text) and _ZERO_FRACTION.fullmatch(text)
    return whole[1] if whole else text


class Column:
    """One column's spelling of numbers and dates, as its first cells show it.

    `point_is_usual` says that `1.234` has a fraction unless the column shows otherwise.
    """

    def __init__(self, sample: Iterable[object] = (), *, point_is_usual: bool = True) -> None:
        self._sample = [text for cell in sample if (text := text_of(cell))]
        self._point_is_usual = point_is_usual

    def guess(self) -> Any:
        """`bool`, `int` or `float` if every sampled cell is one, else `str`."""
        kinds = {_kind_of(text) for text in {*self._sample} if text.casefold() not in _MISSING}
        return kinds.pop() if len(kinds) == 1 else float if kinds == {int, float} else str

    def likely(self) -> Any:
        """As `guess`, but one `#DIV/0!` does not turn a column of numbers into text."""
        return Column(text for text in {*self._sample} if not spoilt(text)).guess()

    def stray_word(self) -> str | None:
        """The first of a few cells that make text of a column of numbers."""
        cells = [text for text in self._sample if text.casefold() not in _MISSING]
        others = {text for text in {*cells} if _kind_of(text) not in (int, float)}
        words = [text for text in cells if text in others]
        if 0 < 4 * len(words) <= len(cells) and not any(map(_CODE.match, words)):
            return words[0] if self.likely() is str else None
        return None

    def guessing(self, *, optional: bool) -> Converter:
        """Converts as `guess` says, and refuses a later cell that this would alter.

        If no sampled cell has a value, the first that has one decides.
        """
        known = any(text.casefold() not in _MISSING for text in self._sample)
        kind = self.likely() if known else None

        def convert(cell: object) -> Any:
            nonlocal kind
            text = cell if type(cell) is str else text_of(cell)
            if kind is str and text:
                return text
            if kind is int and text.isdecimal() and text[0] != "0":
                return self._whole(text)
            is_missing = text.casefold() in _MISSING
            if optional and (not text or (is_missing and kind is not str)):
                return None
            own = str if kind is str else _kind_of(text)
            kind = kind or (None if is_missing else own)
            return text if kind in (str, None) else self._fitted(text, own, kind)

        return convert

    def _fitted(self, text: str, own: type, kind: type) -> object:
        if kind is own is bool:
            return parse_boolean(text)
        # Among whole numbers, `12E3` is more likely a code.
        if own in (int, float) and (kind is float or (kind is int and "e" not in text.casefold())):
            if kind is int or (own is int and len(text) > 15):  # A float would round it.
                with suppress(InputError):
                    return self._whole(text)
            return self._float(text)
        like = "true or false" if kind is bool else "a plain number"
        raise InputError(
            f"expected {like}, like most of the column; correct it, or annotate the parameter"
        )

    def converter(self, annotation: Any) -> Converter:
        """A function from a cell to a value of that type, or to an answer to that `Question`."""
        if isinstance(annotation, Question):
            return self._answer(annotation)
        if supertype := getattr(annotation, "__supertype__", None):
            return self.converter(supertype)
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, UnionType):
            return self._either(arguments)
        if origin is Annotated:
            convert, check = self.converter(arguments[0]), _validator(annotation)
            return lambda cell: check(convert(cell))
        if origin is Literal:
            return _one_of([(text_of(getattr(v, "value", v)), v) for v in arguments])
        if isinstance(annotation, type) and issubclass(annotation, Enum):
            by_value = [(str(member.value), member) for member in annotation]
            return _one_of([*by_value, *annotation.__members__.items()])
        simple: dict[Any, Converter] = {
            Any: lambda cell: cell,
            str: _text,
            bool: lambda cell: parse_boolean(without_zero_fraction(text_of(cell))),
            int: self._whole,
            float: self._float,
            Decimal: lambda cell: Decimal(self._number(cell)),
            datetime: self._moment,
            date: lambda cell: self._moment(cell).date(),
        }
        return simple.get(origin or annotation) or _validator(annotation)

    def _answer(self, question: Question[Any]) -> Converter:
        if isinstance(question, Score):
            return lambda cell: question.parse(self._number(cell))
        codes = question.options if isinstance(question, Choice) else ()
        # Some systems save an accent apart from its letter.
        spelt = {_tidy(code): code for code in codes} | {code: code for code in codes}

        @lru_cache(1024)
        def convert(text: str) -> Any:
            code = spelt.get(text) or spelt.get(_tidy(text))
            whole = without_zero_fraction(text)
            return question.parse(code or (whole if whole in codes or not codes else text))

        return lambda cell: convert(text_of(cell))

    def _either(self, types: tuple[Any, ...]) -> Converter:
        # Text comes last, since every cell is text.
        kinds = sorted((kind for kind in types if kind is not NoneType), key=lambda k: k is str)
        converters, optional = list(map(self.converter, kinds)), NoneType in types

        def convert(cell: Any) -> Any:
            if optional and (cell is None or cell == ""):
                return None
            # A float may be NaN, which Python writes into JSON for a gap.
            if type(cell) not in (str, float) and type(cell) in types:
                return cell
            errors = []
            for one in [self._float] if type(cell) is float and float in types else converters:
                try:
                    return one(cell)
                except InputError as error:
                    errors.append(error)
            if optional and text_of(cell).casefold() in _MISSING:
                return None
            raise errors[0]

        return convert

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell can only be read with."""
        readings = [_readings(_tidy(text)) for text in self._sample]
        return {mark for found in readings if len(found) == 1 for mark in found}

    @cached_property
    def _point_is_decimal(self) -> bool:
        return self._decimal_marks == {"."} or (self._point_is_usual and not self._decimal_marks)

    def _number(self, cell: object, *, whole: bool = False) -> str:
        """The number as Python spells it."""
        text = cell if type(cell) is str else text_of(cell)
        # Only three digits after a mark can be a group of thousands.
        if _PLAIN_NUMBER.fullmatch(text) and (
            text[-4:-3] != "." or text is not cell or (not whole and self._point_is_decimal)
        ):
            return text
        readings = _readings(_tidy(text))
        if not readings:
            raise InputError("expected a number" if text else "is empty; expected a number")
        if len(set(readings.values())) == 1:
            return readings.popitem()[1]
        if len(self._decimal_marks) == 1:
            return readings[min(self._decimal_marks)]
        if not self._decimal_marks:
            usual = "." if self._point_is_usual else ","
            # A whole number has no decimal mark, so the other mark can only group it.
            grouped_whole = whole and usual not in text
            if grouped_whole or (not whole and self._point_is_usual and "." in text):
                return readings[usual]
        raise InputError(
            "a number such as 1,234 or 1.234 may be thousands or a fraction; "
            "save the column without thousands separators, or with 2 or 4 decimals"
        )

    def _whole(self, cell: object) -> int:
        if type(cell) is int and abs(cell) < 1e100:
            return cell
        if isinstance(cell, str) and cell.isdecimal() and len(cell) < 100:
            return int(cell)
        number = Decimal(self._number(cell, whole=True))
        if number != number.to_integral_value() or number.adjusted() > 100:
            raise InputError("expected a whole number")
        return int(number)

    def _float(self, cell: object) -> float:
        number = cell if type(cell) is float else float(self._number(cell))
        if not math.isfinite(number):
            raise InputError("expected a number that is finite")
        return number

    @cached_property
    def _day_is_first(self) -> set[bool]:
        dates = [found for text in self._sample if (found := _YEAR_LAST.match(text))]
        return {int(d[1]) > 12 for d in dates if (int(d[1]) > 12) != (int(d[3]) > 12)}

    def _moment(self, cell: object) -> datetime:
        text = text_of(cell)
        text = text if _ISO.fullmatch(text) else self._as_iso(text)
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            raise InputError("expected a date such as 2024-01-31 or 2024-01-31 14:30") from None

    def _as_iso(self, text: str) -> str:
        text = _tidy(text)
        if found := _YEAR_FIRST.match(text):
            text = _iso(*found.groups())
        elif found := _YEAR_LAST.match(text):
            first, mark, second, year, rest = found.groups()
            day_first = self._starts_with_day(int(first), int(second), mark)
            text = _iso(year, *((second, first) if day_first else (first, second)), rest)
        elif found := _NAMED_MONTH.match(text):
            before, name, after, year, rest = found.groups()
            text = _iso(year, _MONTHS.get(name[:3].lower(), ""), before or after or "", rest)
        return text

    def _starts_with_day(self, first: int, second: int, mark: str) -> bool:
        if max(first, second) > 12 or first == second:
            return first > 12
        if len(self._day_is_first) == 1:
            return True in self._day_is_first
        if mark == "." and not self._day_is_first:
            return True
        raise InputError(
            "a date such as 01/02/2024 may start with the day or the month; write it as 2024-02-01"
        )


def _kind_of(text: str) -> type:
    text = _tidy(text)
    if _CODE.match(text):
        return str
    if text.lstrip("+-").isdecimal():
        return int
    if text.casefold() in ("true", "false"):
        return bool
    return float if _PLAIN_NUMBER.fullmatch(text) or _readings(text) else str


def _text(cell: object) -> str:
    if type(cell) is str:
        return cell
    if cell is None:
        raise InputError("is null or absent; expected text")
    return text_of(cell)


def _tidy(text: str) -> str:
    """Full-width digits, no-break spaces and the minus sign as their ASCII forms."""
    return unicodedata.normalize("NFKC", text).replace("−", "-").strip()


def _readings(text: str) -> dict[str, str]:
    """The number in Python's spelling, under each decimal mark that can explain the text."""
    readings = {}
    for mark, other in (".,", ",."):
        digits = (
            re.sub(f"[ '’{other}]", "", text) if _GROUPED_BY_MARK[mark].fullmatch(text) else text
        )
        if other not in digits and _PLAIN_NUMBER.fullmatch(plain := digits.replace(mark, ".")):
            readings[mark] = plain
    return readings


def _iso(year: str, month: str, day: str, rest: str) -> str:
    if clock := _CLOCK.fullmatch(rest):
        hour, minutes, half, zone = clock.groups()
        if half:
            hour = str(int(hour) % 12 + 12 * (half.upper() == "PM"))
        rest = f"T{hour:0>2}{minutes}{zone.replace('UTC', 'Z')}"
    return f"{year}-{month:0>2}-{day:0>2}{rest}"


def _one_of(spellings: list[tuple[str, Any]]) -> Converter:
    """Matches exactly, or in any letter case and Unicode form where only one value fits."""
    exact = dict(reversed(spellings))
    loose: dict[str, set[Any]] = {}
    for text, value in spellings:
        loose.setdefault(_tidy(text).casefold(), set()).add(value)
    names = list({value: text for text, value in reversed(spellings)}.values())
    shown = ", ".join(sorted(names)[:12]) + (", …" if len(names) > 12 else "")

    def convert(cell: object) -> Any:
        text = text_of(cell)
        if text in exact:
            return exact[text]
        key = _tidy(text).casefold()
        matches = loose.get(key if key in loose else without_zero_fraction(key), ())
        if len(matches) != 1:
            raise InputError(f"expected one of {shown}")
        return next(iter(matches))

    return convert


def _validator(annotation: Any) -> Converter:
    """Anything that pydantic can build. A CSV cell holds a list or a model as JSON."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    name = getattr(annotation, "__name__", str(annotation))
    try:
        adapter = TypeAdapter(annotation)
    except PydanticUserError:
        raise InputError(f"a file cannot hold a value of type {name}") from None

    def convert(cell: object) -> Any:
        try:
            if isinstance(cell, str) and cell.startswith(("{", "[")):
                with suppress(ValueError):
                    return adapter.validate_json(cell)
            return adapter.validate_python(cell)
        except ValidationError as error:
            # A validator's own message, and the place of an error, may quote the cell.
            raise InputError(f"is not a valid {name} ({error.errors()[0]['type']})") from None

    return convert
