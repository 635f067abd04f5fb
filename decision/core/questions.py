"""What a scenario asks, which answers are legal, and how answers are stored."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, ClassVar, Generic, TypeVar, overload

from decision.core.codes import MAX_CODE_CHARS, is_open_answer
from decision.core.errors import ConfigError, InputError

MAX_OPTIONS = 255
SCORE_BANDS = 10
RAISED_PREFIX, NOT_RUN = "raised:", "(not run)"
"""The codes of a compared function that raised, before the class, and of one that was skipped."""
NO_ANSWERS = (RAISED_PREFIX, NOT_RUN)
_NOISE = 0.01
"""The part of a Score's tolerance that is put down to rounding."""

T = TypeVar("T")
E = TypeVar("E", bound=Enum)


_BOOLEAN_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


class _None:
    """The option `None` once it is accepted, since `None` itself says that there is no answer."""

    def __eq__(self, other: object) -> bool:
        return other is None or other is self

    def __hash__(self) -> int:
        return hash(None)

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "None"


NONE: Any = _None()


class Question(ABC, Generic[T]):
    """Base of `Choice`, `Boolean`, `Score` and `Value`. A *code* is an answer as it is stored."""

    __slots__ = ("prompt", "version")
    kind: ClassVar[str]

    def __init__(self, prompt: str, version: str | int | None) -> None:
        if not isinstance(prompt, str) or not prompt.strip():
            raise ConfigError("a question's prompt must be a string that is not blank")
        self.prompt = prompt
        self.version = "1" if version is None else str(version)
        _check_code(self.version, "a question's version")

    @abstractmethod
    def accept(self, value: object) -> T | None:
        """The value as the host would receive it, or `None` if it is not a legal answer."""

    @abstractmethod
    def encode(self, value: T) -> str:
        """The code of a legal answer."""

    @abstractmethod
    def decode(self, code: str) -> T:
        """The answer that a stored code stands for."""

    @abstractmethod
    def parse(self, text: str) -> T:
        """A legal answer from a cell that a person typed. Raises `InputError`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Plain data from which `question_from` builds an equal question."""

    def accept_label(self, value: object) -> T | None:
        return self.accept(value)

    def read(self, code: str) -> Any:
        """As `decode`, for the code of a record, which may say that a function gave no answer."""
        return code if code.startswith(NO_ANSWERS) else self.decode(code)

    def shown(self, value: T) -> Any:
        """An accepted answer as the host's code knows it."""
        return None if value is NONE else value

    def like(self, value: T, baseline: object) -> Any:
        """A legal answer in the type that the legacy code returns, which its callers expect."""
        return value

    def agree(self, one: T, other: T) -> bool:
        return one == other

    def same(self, one: T, other: T) -> bool:
        """Whether serving one for the other is no change, so that no label is needed."""
        return self.agree(one, other)

    def band(self, value: T) -> str:
        """The row or column of the comparison matrix that holds this answer."""
        return self.encode(value)

    def _describe(self, **details: object) -> dict[str, Any]:
        return {"kind": self.kind, "prompt": self.prompt, "version": self.version, **details}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.prompt!r})"


class Choice(Question[T]):
    """One of 1 to 255 options: a mapping of code to description, a list of codes, or an `Enum`.

    An option may be an integer or `None` as well. An `Enum` gives members in and out. Their codes
    are their values if all of those are strings, else their names. `open` says that calls bring
    options of their own, so that a label may be any code.
    """

    __slots__ = ("_answers", "_codes", "_enum", "open", "options")
    kind = "choice"

    @overload
    def __init__(
        self: "Choice[E]",
        prompt: str,
        options: type[E],
        *,
        version: str | int | None = None,
        open: bool = False,
    ) -> None: ...

    @overload
    def __init__(
        self: "Choice[str]",
        prompt: str,
        options: Mapping[str, str] | Iterable[str],
        *,
        version: str | int | None = None,
        open: bool = False,
    ) -> None: ...

    @overload
    def __init__(
        self: "Choice[Any]",
        prompt: str,
        options: Iterable[str | int | None],
        *,
        version: str | int | None = None,
        open: bool = False,
    ) -> None: ...

    def __init__(
        self, prompt: str, options: Any, *, version: str | int | None = None, open: bool = False
    ) -> None:
        super().__init__(prompt, version)
        self.open = open
        self._enum = options if isinstance(options, type) and issubclass(options, Enum) else None
        entries = _option_entries(options)
        self.options: Mapping[str, str] = MappingProxyType({c: text for c, text, _ in entries})
        self._answers: dict[str, Any] = {code: answer for code, _, answer in entries}
        self._codes: dict[Any, str] = {answer: code for code, _, answer in entries}

    def accept(self, value: object) -> T | None:
        if isinstance(value, str):
            return self._answers.get(value)
        if type(value) is self._enum and value in self._codes:
            return self._answers[self._codes[value]]  # type: ignore[no-any-return]
        if self._enum is None and (value is NONE or _is_plain_option(value)):
            return self._answers.get(self._codes.get(value, ""))
        return None

    def accept_label(self, value: object) -> T | None:
        if self.open and isinstance(value, str) and is_open_answer(value):
            return self.decode(value)
        return self.accept(value)

    def like(self, value: T, baseline: object) -> Any:
        if value is NONE:
            return None
        if type(baseline) is str and type(value) is not int:
            return self.encode(value)
        if isinstance(baseline, Enum) and self._enum is None:
            return next((member for member in type(baseline) if member.value == value), value)
        return value

    def encode(self, value: T) -> str:
        return self._codes.get(value, value)  # type: ignore[arg-type]

    band, same = encode, Question.agree

    def decode(self, code: str) -> T:
        # Options given for a single call are stored too, and come back as their codes.
        return self.shown(self._answers.get(code, code))  # type: ignore[no-any-return]

    def parse(self, text: str) -> T:
        if text in self._answers:
            return self._answers[text]  # type: ignore[no-any-return]
        folded = text.strip().casefold()
        matches = [code for code in self._answers if code.strip().casefold() == folded]
        if len(matches) == 1:
            return self.parse(matches[0])
        if (other := self.accept_label(text.strip())) is not None:
            return other
        shown = ", ".join(list(self._answers)[:12]) + (", …" if len(self._answers) > 12 else "")
        raise InputError(f"expected one of {shown}")

    def describe(self) -> dict[str, Any]:
        described = self._describe(options=dict(self.options), open=self.open)
        answers = {code: self.decode(code) for code in self.options if self._enum is None}
        typed = {code: answer for code, answer in answers.items() if not isinstance(answer, str)}
        return described | {"typed": typed} if typed else described


class Boolean(Question[bool]):
    """Yes or no. `1` and `0` are not answers."""

    __slots__ = ()
    kind = "boolean"

    def __init__(self, prompt: str, *, version: str | int | None = None) -> None:
        super().__init__(prompt, version)

    def accept(self, value: object) -> bool | None:
        if value is True or value is False:
            return value
        return bool(value) if is_numpy_boolean(type(value)) else None

    def encode(self, value: bool | str) -> str:
        if type(value) is str:  # One of `NO_ANSWERS`, from a record.
            return value
        return "true" if value else "false"

    band = encode

    def decode(self, code: str) -> bool:
        return code == "true"

    def parse(self, text: str) -> bool:
        return parse_boolean(text)

    def describe(self) -> dict[str, Any]:
        return self._describe()


class Score(Question[float]):
    """A number from `low` to `high`, both included. Scores within `tolerance` agree."""

    __slots__ = ("high", "low", "tolerance")
    kind = "score"

    def __init__(
        self,
        prompt: str,
        low: float,
        high: float,
        *,
        tolerance: float = 0,
        version: str | int | None = None,
    ) -> None:
        super().__init__(prompt, version)
        for name, number in (("low", low), ("high", high), ("tolerance", tolerance)):
            if finite_number(number) is None:
                raise ConfigError(f"a Score's {name} must be a finite number, not {number!r}")
        if low > high:
            raise ConfigError(f"a Score's low ({low}) must not be above its high ({high})")
        if tolerance < 0:
            raise ConfigError(f"a Score's tolerance must not be negative, and is {tolerance}")
        self.low, self.high, self.tolerance = float(low), float(high), float(tolerance)

    def accept(self, value: object) -> float | None:
        number = finite_number(value)
        return number if number is not None and self.low <= number <= self.high else None

    def like(self, value: float, baseline: object) -> Any:
        if isinstance(baseline, Decimal):
            return Decimal(self.encode(value))
        return int(value) if isinstance(baseline, Integral) and not value % 1 else float(value)

    def encode(self, value: float | str) -> str:
        if type(value) is str:  # One of `NO_ANSWERS`, from a record.
            return value
        return repr(float(value) + 0.0).removesuffix(".0")

    def decode(self, code: str) -> float:
        return float(code)

    def parse(self, text: str) -> float:
        try:
            score = self.accept(float(text))
        except ValueError:
            score = None
        if score is None:
            raise InputError(f"expected a number from {self.low:g} to {self.high:g}")
        return score

    def agree(self, one: float, other: float) -> bool:
        gap = abs(float(one) - float(other))
        # In binary, 0.4 - 0.3 is a hair over 0.1.
        return gap <= self.tolerance or math.isclose(gap, self.tolerance)

    def same(self, one: float, other: float) -> bool:
        """Only noise is no change: of two scores that agree, one may be right and one wrong."""
        return abs(float(one) - float(other)) <= self.tolerance * _NOISE

    def band(self, value: float) -> str:
        """The lower edge of the tenth of the range that holds the score."""
        width = self.high / SCORE_BANDS - self.low / SCORE_BANDS
        position = float(value) / width - self.low / width if width else 0
        return f"{self.low + min(int(position + 1e-9), SCORE_BANDS - 1) * width:.12g}"

    def describe(self) -> dict[str, Any]:
        return self._describe(low=self.low, high=self.high, tolerance=self.tolerance)


class Unknown(Choice[str]):
    """A question of a later release. Its answers are shown as codes, and none can be given."""

    __slots__ = ()

    def accept(self, value: object) -> None:
        return None

    def parse(self, text: str) -> str:
        raise InputError("a later release declared this question; upgrade to label it")


def question_from(description: Mapping[str, Any], *later: Any) -> Question[Any]:
    """The question that `Question.describe` described, less what this release does not know.

    `later` are further kinds, from modules that import this one.
    """
    classes: list[Any] = [Choice, Boolean, Score, *later]
    kinds = {kind.kind: kind for kind in classes}
    try:
        if typed := description.get("typed"):
            options = {typed.get(code, code): text for code, text in description["options"].items()}
            description = {**description, "options": options}
        kind = kinds[description["kind"]]
        known = inspect.signature(kind).parameters
        question: Question[Any] = kind(**{k: v for k, v in description.items() if k in known})
    except (KeyError, TypeError, ConfigError):
        prompt = str(description.get("prompt") or "").strip() or "A question of a later release"
        return Unknown(prompt, ["?"], version=description.get("version"))
    return question


def parse_boolean(text: str) -> bool:
    """Yes or no, in the spellings that people and spreadsheets use. Raises `InputError`."""
    answer = _BOOLEAN_WORDS.get(text.strip().casefold())
    if answer is None:
        raise InputError("expected true or false")
    return answer


def finite_number(value: object) -> float | None:
    """The value as a plain `int` or `float`, or `None`. `True` is not a number."""
    if type(value) is float:
        return value if math.isfinite(value) else None
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return None
    try:
        number = float(value)
    except (OverflowError, ValueError):
        return None
    if not math.isfinite(number):
        return None
    return int(value) if isinstance(value, Integral) else number


def is_numpy_boolean(kind: type) -> bool:
    """What `probability > 0.5` gives for a model's output. It is no `bool` and no `Number`."""
    return kind.__module__ == "numpy" and kind.__name__ in ("bool", "bool_")


def storable(text: str) -> bool:
    """Whether every database can hold the text: no NUL and no lone surrogate."""
    return text.isprintable() or not any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text)


def _check_code(code: object, what: str) -> None:
    if not isinstance(code, str):
        raise ConfigError(f"{what} must be a string, not {type(code).__name__}")
    if not code.strip() or len(code) > MAX_CODE_CHARS or not storable(code):
        raise ConfigError(
            f"{what} must be 1 to {MAX_CODE_CHARS} characters of text, not {code[:100]!r}"
        )


def _is_plain_option(value: object) -> bool:
    return value is None or (isinstance(value, Integral) and not isinstance(value, bool))


def _option_entries(options: Any) -> list[tuple[str, str, Any]]:
    """Each option as its code, its description and the answer that the host receives."""
    entries: list[tuple[Any, str, Any]]
    if isinstance(options, type) and issubclass(options, Enum):
        by_value = all(isinstance(member.value, str) for member in options)
        entries = [(m.value if by_value else m.name, "", m) for m in options]
    elif isinstance(options, Mapping):
        entries = [(code, str(text or ""), code) for code, text in options.items()]
    elif isinstance(options, Iterable) and not isinstance(options, str | bytes):
        # A set has another order in each process, and the order is part of the version.
        codes = sorted(options, key=str) if isinstance(options, set | frozenset) else options
        entries = [(code, "", code) for code in codes]
    else:
        raise ConfigError("a Choice's options must be a mapping, a list of codes or an Enum class")
    if not 1 <= len(entries) <= MAX_OPTIONS:
        raise ConfigError(f"a Choice needs 1 to {MAX_OPTIONS} options, not {len(entries)}")
    for index, (option, text, _) in enumerate(entries):
        if _is_plain_option(option):
            entries[index] = (str(option), text, NONE if option is None else option)
    seen: set[str] = set()
    for code, _, _ in entries:
        _check_code(code, "an option's code")
        if code in seen:
            raise ConfigError(f"a Choice's codes must be unique, and {code!r} is repeated")
        seen.add(code)
    return [(str.__str__(code), text, answer) for code, text, answer in entries]
