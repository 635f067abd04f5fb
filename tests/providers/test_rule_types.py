"""The compiled table beside an interpreter that shares no code with it."""

import ast
import math
import operator
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal, localcontext
from enum import Enum, IntEnum
from uuid import UUID

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from decision import Choice, Reason, Request
from decision.core.clock import Clock
from decision.providers.rule import create
from decision.providers.services import Services

NOW = datetime(2026, 3, 20, 12, tzinfo=UTC)
ID = UUID("a" * 32)
TOKYO = timezone(timedelta(hours=9))


class Plan(Enum):
    PRO = "pro"
    FREE = 0


class Level(IntEnum):
    HIGH = 3


class Strange:
    def __eq__(self, other):
        raise RuntimeError("a table must not run the host's code")

    __bool__ = __lt__ = __gt__ = __eq__


STRANGE = Strange()
# Each fact, with what it means.
FACTS = [
    *((one, one) for one in (None, True, False, 0, 1, 3, -7, 2**60 + 1, 1.1, 3.0, math.inf)),
    *((one, one) for one in ("", "pro", "PRO", "3", "2026-03-09", "2026-03-09T14:30:00Z")),
    *((Decimal(text),) * 2 for text in ("1.10", "2.20", "3.30", "3", "-7", "1E+23", "Infinity")),
    *((Decimal(text),) * 2 for text in ("1.1000000000000000000001", str(2**60 + 1))),
    *((nan, None) for nan in (math.nan, Decimal("NaN"), Decimal("sNaN"), np.float32("nan"))),
    *((np.datetime64("NaT"), None), (np.int64(3), 3), (np.uint8(1), 1), (np.bool_(True), True)),
    *((np.float32(1.1), 1.1), (np.float64(3), 3.0), (np.str_("pro"), "pro")),
    *((Plan.PRO, "pro"), (Plan.FREE, "FREE"), (Level.HIGH, 3), (ID, ID), (STRANGE, STRANGE)),
    (date(2026, 3, 9), datetime(2026, 3, 9, tzinfo=UTC)),
    (datetime(2026, 3, 9, 18), datetime(2026, 3, 9, 18, tzinfo=UTC)),
    (datetime(2026, 3, 9, 23, 30, tzinfo=TOKYO),) * 2,
    (np.datetime64("2026-03-09T14:30", "ns"), datetime(2026, 3, 9, 14, 30, tzinfo=UTC)),
    *((timedelta(hours=36),) * 2, (np.timedelta64(3, "D"), timedelta(days=3))),
]
LITERALS = [
    *("null", "true", "0", "1", "3", "-7", "1.1", "3.3", "3.0", "1e23", str(2**60 + 1)),
    *("'pro'", "'FREE'", "'3'", "'2026-03-09'", "'2026-03-09T14:30:00Z'", "'2026-03-09 18:00'"),
    *("'2026-03-09T23:30+09:00'", f"'{ID}'", f"'{str(ID).upper()}'"),
]
OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
WORDS = {"null": None, "true": True}


def known(value):
    if value is STRANGE:
        raise TypeError
    return value


def decimal(value):
    return Decimal(str(value + 0)) if isinstance(value, int | float) else value


def alike(value, other):
    """Text beside a time or a UUID is read as one, and a number beside a decimal too."""
    try:
        if isinstance(value, str) and isinstance(other, datetime):
            read = datetime.fromisoformat(value)
            return read if read.tzinfo else read.replace(tzinfo=UTC)
        if isinstance(value, str) and isinstance(other, UUID):
            return UUID(value)
    except ValueError:
        return value
    return decimal(value) if isinstance(other, Decimal) else value


def compare(sign, left, right):
    if isinstance(sign, ast.Is | ast.IsNot):
        return (left is None) == isinstance(sign, ast.Is)
    if isinstance(sign, ast.In | ast.NotIn):
        known(left)
        found = any(compare(ast.Eq(), left, item) for item in right)
        return found == isinstance(sign, ast.In)
    if left is None or right is None:
        return OPERATORS[type(sign)](None, None if left is right else "a value")
    left, right = known(left), known(right)
    return OPERATORS[type(sign)](alike(left, right), alike(right, left))


def calculate(sign, left, right, in_decimals):
    if isinstance(left, datetime) and isinstance(sign, ast.Sub):
        right = alike(right, left)
    if isinstance(left, str) or isinstance(right, str):
        raise TypeError
    if isinstance(left, timedelta) or isinstance(right, timedelta):
        left, right = (float(one) if isinstance(one, Decimal) else one for one in (left, right))
    elif in_decimals:
        left, right = decimal(left), decimal(right)
    result = OPERATORS[type(sign)](left, right)
    if result != result:
        raise ArithmeticError
    return result


def interpret(node, facts):
    def of(node):
        return interpret(node, facts)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) | ast.Subscript(_, ast.Constant(name)):
            return (WORDS | facts)[name]
        case ast.List(items):
            return [*map(of, items)]
        case ast.UnaryOp(sign, operand):
            return not known(of(operand)) if isinstance(sign, ast.Not) else -of(operand)
        case ast.BoolOp(word, parts):
            return (all if isinstance(word, ast.And) else any)(known(of(one)) for one in parts)
        case ast.Compare(left, signs, others):
            pairs = zip(signs, [left, *others], others, strict=False)
            return all(compare(sign, of(one), of(other)) for sign, one, other in pairs)
        case ast.BinOp(left, sign, right):
            in_decimals = any(isinstance(one, Decimal) for one in facts.values())
            return calculate(sign, of(left), of(right), in_decimals)
        case ast.Call(ast.Name("days"), [count]):
            return timedelta(days=of(count))
        case ast.Call(ast.Name("hours_since"), [then]):
            return hours_since(alike(of(then), NOW))
    raise NotImplementedError(ast.dump(node))


def hours_since(then):
    if not isinstance(then, datetime):
        raise TypeError
    return (NOW - then).total_seconds() / 3600


def holds(condition, facts):
    tree = ast.parse(condition, mode="eval").body
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} & set("abc")
    if not named <= facts.keys():
        return False
    used = {name: facts[name] for name in named}
    if "order" in condition:
        used["part"] = facts["part"]
    try:
        with localcontext(prec=100):
            return bool(known(interpret(tree, used)))
    except (TypeError, ValueError, ArithmeticError):
        return False


def formed(template, *parts):
    return st.builds(template.format, *parts)


NAME = st.sampled_from(["a", "a", "b", "c", "order['part']"])
LITERAL = st.sampled_from(LITERALS)
LIST = st.lists(LITERAL, max_size=3).map(lambda items: f"[{', '.join(items)}]")
SIGN = st.sampled_from(["==", "!=", "<", "<=", ">", ">="])
OPERAND = NAME | st.sampled_from(["3", "1.1", "days(1)"])
TERM = st.one_of(
    NAME,
    LITERAL,
    formed("({} {} {})", OPERAND, st.sampled_from("+-*/"), OPERAND),
    formed("-hours_since({})", NAME),
)
TEST = st.one_of(
    formed("{} {} {}", NAME, SIGN, TERM),
    formed("{} {} {}", TERM, SIGN, TERM),
    formed("{} {} {} {} {}", LITERAL, SIGN, NAME, SIGN, LITERAL),
    formed("{} {} {}", TERM, st.sampled_from(["in", "not in"]), LIST),
    formed("{} {} null", NAME, st.sampled_from(["is", "is not"])),
    NAME,
)
CONDITION = st.one_of(
    TEST, formed("not ({})", TEST), formed("{} {} {}", TEST, st.sampled_from(["and", "or"]), TEST)
)
KEYED = formed("a == {}", LITERAL) | formed("a in {} and b != {}", LIST, LITERAL)


def check(conditions, random, calls):
    rules = [{"when": when, "then": "yes"} for when in conditions]
    table = create({"rules": rules}, Services("", None, Clock(NOW.timestamp)))
    for _ in range(calls):
        drawn = {name: random.choice(FACTS) for name in "abc" if random.random() < 0.95}
        drawn["part"] = random.choice(FACTS)
        facts, meant = ({name: pair[side] for name, pair in drawn.items()} for side in (0, 1))
        facts["order"] = {"part": facts.pop("part")}
        with localcontext(prec=2):
            answer = table(Request("S", Choice("?", ["yes"]), "yes", facts))
        rows = (str(n) for n, when in enumerate(conditions, 1) if holds(when, meant))
        got = None if answer is Reason.BASELINE else answer.why
        assert got == next(rows, None), meant


@settings(max_examples=300, deadline=None, derandomize=True)
@given(CONDITION, st.randoms(use_true_random=True))
def test_a_condition_means_the_same_compiled_and_interpreted(condition, random):
    check([condition], random, calls=40)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(KEYED, min_size=9, max_size=40), st.randoms(use_true_random=True))
def test_a_long_table_answers_as_its_rows_would_one_by_one(conditions, random):
    check(conditions, random, calls=40)
