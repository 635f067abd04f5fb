"""The question whose answer is whatever a function returns."""

from collections.abc import Callable, Iterable
from typing import Any

from decision.core.differences import WHOLE, Comparison
from decision.core.errors import ConfigError, InputError
from decision.core.fingerprint import fingerprint
from decision.core.questions import Question, finite_number

DEFAULT_MARGIN = 0.001
SIDES = ("candidate", "baseline", "both")
"""A `Value`'s labels: who was right."""


class Value(Question[Any]):
    """Any return value, compared by structure. No value is stored: only the paths that differ.

    `ignore` and `unordered` list paths such as `lines.*.id`. Numbers within `tolerance` agree.
    `same(old, new)` replaces the comparison. `raises` lists the exceptions that are answers, which
    the candidate may give or overrule in ACTIVE.
    """

    __slots__ = ("comparison", "ignore", "raises", "same_result", "tolerance", "unordered")
    kind = "value"

    def __init__(
        self,
        prompt: str = "",
        *,
        ignore: Iterable[str] = (),
        unordered: Iterable[str] = (),
        tolerance: float = 0,
        same: Callable[[Any, Any], object] | None = None,
        raises: type[Exception] | Iterable[type[Exception]] = (),
        version: str | int | None = None,
    ) -> None:
        super().__init__(prompt or "Does the candidate give the same result?", version)
        self.ignore, self.unordered = _paths(ignore, "ignore"), _paths(unordered, "unordered")
        if WHOLE in self.ignore:
            raise ConfigError("a Value cannot ignore '.', which is the whole result")
        if finite_number(tolerance) is None or tolerance < 0:
            raise ConfigError(f"a Value's tolerance must be 0 or more, not {tolerance!r}")
        if same is not None and not callable(same):
            raise ConfigError("a Value's same must be a function, called as same(old, new)")
        if same is not None and (self.ignore or self.unordered or tolerance):
            raise ConfigError("same= replaces ignore, unordered and tolerance: give it alone")
        self.raises = (raises,) if isinstance(raises, type | str) else tuple(raises)
        if not all(isinstance(one, type) and issubclass(one, Exception) for one in self.raises):
            raise ConfigError("a Value's raises must list classes of exceptions")
        self.tolerance, self.same_result = float(tolerance), same
        self.comparison = Comparison(self.ignore, self.unordered, self.tolerance)

    def accept(self, value: object) -> str | None:
        """Only a label: results are read by `results.Reading`."""
        return value if isinstance(value, str) and value in SIDES else None

    def encode(self, value: str) -> str:
        return value

    def decode(self, code: str) -> str:
        return code

    def parse(self, text: str) -> str:
        if side := self.accept(text.strip().casefold()):
            return side
        raise InputError(f"expected one of {', '.join(SIDES)}")

    def describe(self) -> dict[str, Any]:
        return self._describe(
            ignore=list(self.ignore),
            unordered=list(self.unordered),
            tolerance=self.tolerance,
            same_hash=self.same_result and fingerprint(self.same_result),
            raised=sorted(one.__name__ for one in self.raises),
        )


def _paths(given: Iterable[str], option: str) -> tuple[str, ...]:
    paths = [given] if isinstance(given, str) else list(given)
    for path in paths:
        if not isinstance(path, str) or "[" in path or not (path == WHOLE or all(path.split("."))):
            raise ConfigError(f"{option} must list paths such as 'lines.*.id', not {path!r}")
    return tuple(sorted(set(paths)))
