"""What a fact is to a condition: a value on which Python's own operators give the right answer.

An operator that makes no sense for its values raises one of `UNWORKABLE`.
"""

import dataclasses
import decimal
import operator
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from numbers import Integral, Rational, Real
from pathlib import PurePath
from typing import Any, NoReturn, Self
from uuid import UUID

from pydantic import AnyUrl, BaseModel

UNWORKABLE = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError)
SCALARS = frozenset({str, int, float, bool, type(None)})
MISSING = float("nan")
"""A NaN of our own: most comparisons with it are false, which is cheaper than an exception."""

# Our own, since a table may run on the host's thread, whose context may round to cents.
_DECIMALS = decimal.Context(
    prec=100,
    rounding=decimal.ROUND_HALF_EVEN,
    Emin=-999_999,
    Emax=999_999,
    traps=[decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow],
)
_FLOAT_DIGITS = 15
_YEAR_OR_MONTH = re.compile(r"[0-9]{4}(-[0-9]{2})?")
_MAX_READ_CHARS = 48


def unworkable(*_: object) -> NoReturn:
    raise TypeError


def _ordering(compare: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    return lambda self, other: compare(self.value, self.read(other))


class Typed:
    """Compares by `value`, and takes the other side as one of its own kind."""

    value: Any

    @staticmethod
    def read(other: Any) -> Any:
        """The `value` that the other side stands for."""
        raise NotImplementedError

    def __eq__(self, other: object) -> bool:
        try:
            return bool(self.value == self.read(other))
        except UNWORKABLE:
            return other == self if type(other) is Unknown else False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __lt__, __le__ = _ordering(operator.lt), _ordering(operator.le)
    __gt__, __ge__ = _ordering(operator.gt), _ordering(operator.ge)


def _decimal(other: Any) -> Decimal:
    """A float is the number that it prints as, so that 19.99 is `Decimal("19.99")`."""
    if type(other) is Decimal:
        return other
    if type(other) is Exact:
        return other.value
    if type(other) is float:
        return Decimal(repr(other))
    return Decimal(operator.index(other))


def _floored(left: Decimal, right: Decimal) -> tuple[Decimal, Decimal]:
    """As `divmod` of other numbers. That of decimals rounds toward zero."""
    whole, rest = _DECIMALS.divmod(left, right)
    if rest and (rest < 0) != (right < 0):
        return _DECIMALS.subtract(whole, 1), _DECIMALS.add(rest, right)
    return whole, rest


_SIGNS: dict[str, tuple[Callable[..., Any], Callable[..., Decimal]]] = {
    "+": (operator.add, _DECIMALS.add),
    "-": (operator.sub, _DECIMALS.subtract),
    "*": (operator.mul, _DECIMALS.multiply),
    "/": (operator.truediv, _DECIMALS.divide),
    "//": (operator.floordiv, lambda left, right: _floored(left, right)[0]),
    "%": (operator.mod, lambda left, right: _floored(left, right)[1]),
}


def exactly(left: Any, sign: str, right: Any) -> Any:
    """One step of arithmetic: in decimals, unless it is on times or durations."""
    usual, in_decimals = _SIGNS[sign]
    if type(left) is Moment and sign == "-":
        return left - right
    if type(left) in _TIMES or type(right) in _TIMES:
        return usual(*map(_beside_a_time, (left, right)))
    return Exact(in_decimals(_decimal(left), _decimal(right)))


def _beside_a_time(value: Any) -> Any:
    return value if type(value) in _TIMES else float(_decimal(value))


def _arithmetic(sign: str) -> tuple[Any, Any]:
    return (
        lambda self, other: exactly(self, sign, other),
        lambda self, other: exactly(other, sign, self),
    )


class Exact(Typed):
    """A decimal number."""

    value: Decimal
    read = staticmethod(_decimal)

    def __init__(self, value: Decimal) -> None:
        self.value = value

    __add__, __radd__ = _arithmetic("+")
    __sub__, __rsub__ = _arithmetic("-")
    __mul__, __rmul__ = _arithmetic("*")
    __truediv__, __rtruediv__ = _arithmetic("/")
    __floordiv__, __rfloordiv__ = _arithmetic("//")
    __mod__, __rmod__ = _arithmetic("%")

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> "Exact":
        return Exact(self.value.copy_negate())

    def __abs__(self) -> "Exact":
        return Exact(self.value.copy_abs())

    def __bool__(self) -> bool:
        return bool(self.value)

    def __float__(self) -> float:
        return float(self.value)


class Spelt(Typed, str):
    """Compares as what it is, and is its usual spelling to the text functions."""

    @classmethod
    def of(cls, value: object) -> Self:
        spelt = cls(value)
        spelt.value = value
        return spelt

    __mul__ = __rmul__ = __mod__ = unworkable


def _reader(parse: Callable[[str], Any]) -> Any:
    def read(other: Any) -> Any:
        return parse(str.__str__(other))

    return staticmethod(read)


class Id(Spelt):
    """Its `value` is its usual spelling, which is quicker to compare than a `UUID`."""

    @staticmethod
    def read(other: Any) -> str:
        if type(other) is Id:
            return other.value  # type: ignore[no-any-return]
        if type(other) is not str or len(other) > _MAX_READ_CHARS:
            raise TypeError
        return _parsed_id(other)


@lru_cache(maxsize=4096)
def _parsed_id(text: str) -> str:
    return str(UUID(text))


class TimeOfDay(Spelt):
    read = _reader(time.fromisoformat)


class Address(Spelt):
    read = _reader(ip_address)


class Network(Spelt):
    read = _reader(ip_network)

    def __contains__(self, other: object) -> bool:
        return Address.read(other) in self.value


def _in_utc(moment: datetime) -> datetime:
    offset, naive = moment.utcoffset(), datetime.combine(moment.date(), moment.time())
    return naive - offset if offset else naive


@lru_cache(maxsize=1024)
def _parsed_time(text: str) -> datetime:
    whole = f"{text}-01-01"[:10] if _YEAR_OR_MONTH.fullmatch(text) else text
    return _in_utc(datetime.fromisoformat(whole))


class Moment(Spelt):
    """A datetime in UTC, or the start of a date."""

    value: datetime

    @staticmethod
    def read(other: Any) -> datetime:
        if type(other) is Moment:
            return other.value
        if type(other) is not str or len(other) > _MAX_READ_CHARS:
            raise TypeError
        return _parsed_time(other)

    def __pos__(self) -> Self:
        return self

    def __add__(self, other: Any) -> "Moment":
        return Moment.of(self.value + other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other if type(other) is timedelta else self.value - self.read(other)


_TIMES = (Moment, timedelta)


class Unknown:
    """A value of a type that conditions do not have. All that is known is that it is not null."""

    def __eq__(self, other: object) -> bool:
        return False if other is None else unworkable()

    __bool__ = unworkable


class Unordered(list[Any]):
    """A set. Its members may be `Typed`, which have no hash."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list):
            return other == self if type(other) is Unknown else False
        with suppress(TypeError):
            return set(self) == set(other)
        return all(item in other for item in self) and all(item in self for item in other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __lt__ = __le__ = __gt__ = __ge__ = __getitem__ = unworkable


class Literals:
    """Finds a value among constants in one step, exactly as `==` with each would.

    Each constant has bits, and a value gets those of all that it equals.
    """

    def __init__(self, constants: Iterable[tuple[Any, int]]) -> None:
        self._constants = list(constants)
        self._by_kind: dict[type, dict[Any, int]] = {}
        self.scalars = self._index(lambda one: one.value if type(one) is Exact else one)

    def find(self, value: Any) -> int:
        if isinstance(value, Typed):
            if (kind := type(value)) not in self._by_kind:
                self._by_kind[kind] = self._index(value.read)
            return self._by_kind[kind].get(value.value, 0)
        return self.scalars.get(value, 0) if type(value) in SCALARS else 0

    def has(self, value: Any) -> bool:
        if not isinstance(value, Typed):
            hash(value)  # A list, or what is unknown, is neither among them nor absent.
        return bool(self.find(value))

    def _index(self, read: Callable[[Any], Any]) -> dict[Any, int]:
        index: dict[Any, int] = {}
        for constant, bits in self._constants:
            with suppress(*UNWORKABLE):
                key = read(constant)
                index[key] = index.get(key, 0) | bits
        return index


def plain(value: Any) -> Any:
    """A fact as a condition sees it. Never raises."""
    kind: Any = type(value)
    if kind in SCALARS:
        return value if value == value or value is MISSING else None
    try:
        return _converter(kind)(value)
    except Exception:
        return Unknown()


def _from_decimal(number: Decimal) -> Any:
    if number.is_nan():
        return None
    # A float that prints as this number compares as it does, and much faster.
    text = str(number)
    return float(text) if len(text) <= _FLOAT_DIGITS and "E" not in text else Exact(number)


def _from_date(day: date) -> Moment:
    moment = Moment(date.isoformat(day))
    moment.value = datetime(day.year, day.month, day.day)
    return moment


def _from_datetime(moment: datetime) -> Moment | None:
    return Moment.of(_in_utc(moment)) if moment == moment else None  # pandas' NaT is a datetime.


def _from_enum(member: Enum) -> Any:
    if isinstance(member, int):
        return int(member)
    return member.value if isinstance(member.value, str) else member.name


def _from_numpy(value: Any) -> Any:
    if (kind := value.dtype.kind) in "mM":
        value = value.astype(f"{kind}8[us]")  # Finer units would come out as bare numbers.
    if value.ndim:
        return _items(value)
    # A float32 of 0.1 is 0.1, not 0.10000000149.
    return plain(float(str(value)) if kind == "f" else value.item())


def _items(values: Iterable[Any]) -> list[Any]:
    return [item if type(item) is str else plain(item) for item in values]


_CONVERTERS: tuple[tuple[Any, Callable[[Any], Any]], ...] = (
    (Typed | Unknown | Unordered | Mapping | BaseModel | bytes | range, lambda value: value),
    (Enum, _from_enum),
    (str, str.__str__),
    (Decimal, _from_decimal),
    (Integral, int),
    (Rational, lambda ratio: Exact(_DECIMALS.divide(ratio.numerator, ratio.denominator))),
    (Real, lambda number: plain(float(number))),
    (datetime, _from_datetime),
    (date, _from_date),
    (timedelta, lambda span: timedelta(span.days, span.seconds, span.microseconds)),
    (time, TimeOfDay.of),
    (UUID, lambda id_: Id.of(str(id_))),
    (IPv4Address | IPv6Address, Address.of),
    (IPv4Network | IPv6Network, Network.of),
    (PurePath | AnyUrl, str),
    (list | tuple | deque, _items),
    (set | frozenset, lambda members: Unordered(_items(members))),
)


@lru_cache(maxsize=1024)
def _converter(kind: type) -> Callable[[Any], Any]:
    if kind.__module__ == "numpy":
        return _from_numpy
    for kinds, convert in _CONVERTERS:
        if issubclass(kind, kinds):
            return convert
    return (lambda value: value) if dataclasses.is_dataclass(kind) else (lambda _: Unknown())


def members(container: Any) -> Any:
    """What `in` looks through."""
    if isinstance(container, BaseModel):
        raise TypeError
    return _items(container) if isinstance(container, Mapping) else container


def part(container: Any, keys: tuple[Any, ...]) -> Any:
    """`container[a][b]`, as the host gave it."""
    for key in keys:
        if type(container) is dict and key in container:
            container = container[key]
        else:
            container = _item(container, key)
    return container


def _item(container: Any, key: Any) -> Any:
    if isinstance(container, list | tuple | deque):
        return container[key]
    if isinstance(container, BaseModel):
        container = vars(container) | (container.model_extra or {})
    elif dataclasses.is_dataclass(container):
        container = {f.name: getattr(container, f.name) for f in dataclasses.fields(container)}
    if not isinstance(container, Mapping):
        return plain(container)[key]
    if key in container:  # Asked first, since a defaultdict would make the key up.
        return container[key]
    for own, item in container.items():
        if type(own) is not str and plain(own) == key:
            return item
    raise KeyError


def is_decimal(container: Any, keys: tuple[Any, ...]) -> bool:
    try:
        return isinstance(part(container, keys), Decimal)
    except UNWORKABLE:
        return False
