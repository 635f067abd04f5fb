"""A candidate with the legacy function's signature, as users declare it."""

import asyncio
import functools
import itertools
import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

import pytest
from sqlalchemy import select
from sqlalchemy.orm import Session

from decision import Boolean, Choice, ConfigError, InputError, Proposal, Score, Value
from decision.store.tables import metadata
from tests.core.test_copies import Order, session  # noqa: F401
from tests.support.layers import raiser, stored_reasons, stored_records
from tests.support.needs import module


@dataclass
class Quote:
    total: Decimal
    lines: list


class DeniedError(Exception):
    pass


def quote(order_id, tax=1):
    return Quote(Decimal(10 + tax), [{"id": order_id, "tax": tax}])


def paths(layer, name="S"):
    return [record.differences for record in stored_records(layer, name)]


def test_a_difference_is_recorded_by_its_paths_and_the_caller_gets_the_legacy_result(make_layer):
    layer = make_layer()

    @layer.compare(lambda order_id: quote(order_id, 2 - order_id % 2), subject="order_id")
    def price(order_id: int) -> Quote:
        return quote(order_id)

    for order_id in range(5):
        price(order_id).lines.clear()
    assert paths(layer, "PRICE") == [("lines.*.tax", "total"), ()] * 2 + [("lines.*.tax", "total")]
    report = layer.report(price.scenario)
    assert [(d.path, d.count, d.noise) for d in report.differences] == [
        ("lines.*.tax", 3, False),
        ("total", 3, False),
    ]
    assert report.differences[0].subjects == ["4", "2", "0"]
    assert (report.verdict, report.changed, report.timing.sample) == ("FAIL", 3, 5)
    assert "lines.*.tax" in report.why[0]
    assert not report.notes


@pytest.mark.parametrize("result", [None, (True, ["link"]), {"a": None}, quote(1), [], 0, {1, 2}])
def test_active_serves_the_candidates_own_object(make_layer, result):
    wrapped = make_layer(mode="ACTIVE").compare(lambda: result, name="S")(lambda: "old")
    assert wrapped() is result
    assert wrapped.decide().value is result


def test_the_candidate_gets_the_call_as_it_was_made_and_edits_only_its_copy(make_layer):
    layer, seen = make_layer(), []

    def new(first, /, renamed, third=30, *rest, flag=False, **more):
        seen.append((list(first), renamed, third, rest, flag, more))
        first.clear()

    def old(first, /, second, third=3, *rest, flag=False, **more):
        first.append("legacy")

    for name, facts in (("S", None), ("T", lambda *args, **kwargs: {"first": 0})):
        wrapped, given = layer.compare(new, name=name, facts=facts)(old), [1]
        wrapped(given, second=2)
        wrapped([], 2, 3, 4, flag=True, extra=5)
        assert paths(layer, name) == [(), ()]
        assert seen == [([1], 2, 30, (), False, {}), ([], 2, 3, (4,), True, {"extra": 5})]
        assert given == [1, "legacy"]
        seen.clear()


def test_methods_of_every_kind(make_layer):
    layer = make_layer(mode="ACTIVE")

    class Shop:
        def __init__(self):
            self.rate, self.lock = 2, threading.Lock()

        def better(self, n):
            return self.rate * n

        @layer.compare(better)
        def plain(self, n):
            return 0

        @layer.compare(lambda cls, n: cls.__name__)
        @classmethod
        def of_class(cls, n):
            return 0

        @staticmethod
        @layer.compare(lambda n: -n)
        def static(n):
            return 0

    assert (Shop().plain(4), Shop.of_class(1), Shop().static(1)) == (8, "Shop", -1)


def plainly_decorated(function):
    return functools.wraps(function)(lambda n: function(n))


async def later(n):
    await asyncio.sleep(0)
    return [n]


@pytest.mark.parametrize("mode", ["SHADOW", "ACTIVE"])
@pytest.mark.parametrize("old", [lambda n: [n], later, plainly_decorated(later)])
@pytest.mark.parametrize("is_async", [False, True])
def test_sync_and_async_in_any_mix(make_layer, mode, old, is_async):
    async def new(n):
        return [n + 1]

    layer = make_layer(mode=mode)
    result = layer.compare(new if is_async else lambda n: [n + 1], name="S")(old)(1)
    result = asyncio.run(result) if asyncio.iscoroutine(result) else result
    assert (result, paths(layer)) == ([1 + (mode == "ACTIVE")], [("*",)])


def outcome(function):
    try:
        return function()
    except Exception as error:
        return type(error)


def acting(what):
    return raiser(what("zq")) if isinstance(what, type) else lambda: what


@pytest.mark.parametrize(
    ("old", "new", "served", "differences"),
    [
        (DeniedError, DeniedError, DeniedError, ()),
        (KeyError, KeyError, KeyError, ()),
        (DeniedError, "new", "new", ("raised",)),
        ("old", DeniedError, DeniedError, ("raised",)),
        ("old", KeyError, "old", ("raised",)),
        ("old", SystemExit, "old", ("raised",)),
        (KeyError, "new", KeyError, ("raised",)),
        (KeyError, DeniedError, KeyError, ("raised",)),
        (DeniedError, KeyError, DeniedError, ("raised",)),
    ],
)
@pytest.mark.parametrize("inline", [False, True])
def test_exceptions_are_results(make_layer, old, new, served, differences, inline):
    for mode, expected in (("SHADOW", old), ("ACTIVE", served)):
        layer, question = make_layer(mode=mode), Value(raises=[DeniedError])
        compare = layer.compare(acting(new), name=mode, question=question, inline=inline)
        assert outcome(compare(lambda: acting(old)())) == expected
        [record] = stored_records(layer, mode)
        assert record.differences == differences
        assert record.baseline == ("value" if old == "old" else f"raised:{old.__name__}")
        assert (layer.report(mode).verdict == "FAIL") is bool(differences)


@pytest.mark.parametrize("question", [Boolean("?"), Score("?", 0, 1), Choice("?", ["a"])])
def test_two_exceptions_agree_for_any_question(make_layer, question):
    layer = make_layer()
    wrapped = layer.scenario("S", question, candidate=acting(KeyError)).wrap(lambda: {}["x"])
    assert outcome(wrapped) is KeyError
    assert [record.baseline for record in stored_records(layer)] == ["raised:KeyError"]
    assert layer.report("S").agreed == 1


def test_guards_and_the_override_see_plain_values(make_layer):
    def blocked(request):
        return {"total": 0} if request.facts["n"] == 1 else None

    def capped(request, value):
        value["total"] = min(value["total"], request.baseline["total"] + 5)
        return value

    layer = make_layer(mode="ACTIVE")
    compare = layer.compare(lambda n: {"total": n}, name="S", guard=blocked, override=capped)
    wrapped = compare(lambda n: {"total": 2})
    assert [wrapped(n)["total"] for n in (1, 2, 50)] == [0, 2, 7]
    assert [(r.reason, r.detail, r.override_reason) for r in stored_records(layer)] == [
        ("GUARD", "blocked", None),
        ("PROPOSED", None, None),
        ("PROPOSED", None, "capped"),
    ]
    assert paths(layer) == [("total",), (), ("total",)]


def test_a_result_is_mapped_to_an_answer_and_served_whole(make_layer):
    layer = make_layer(mode="ACTIVE")
    scenario = layer.scenario("S", Boolean("Spam?"), candidate=lambda post: (True, ["link"]))

    @scenario.wrap(answer=lambda result: result[0], subject="post")
    def is_spam(post) -> tuple[bool, list[str]]:
        return False, []

    assert is_spam(1) == (True, ["link"])
    scenario.label(True, subject=1)
    assert [(r.baseline, r.effective) for r in stored_records(layer)] == [(False, True)]
    assert layer.report("S").wins == 1


@pytest.mark.parametrize(("old", "new"), [(None, 2), (0, None), ("x", 0), (None, None)])
@pytest.mark.parametrize("by", ["candidate", "rule"])
def test_none_and_integers_are_options(make_layer, old, new, by):
    layer, question, seen = make_layer(mode="ACTIVE"), Choice("?", [None, 0, 2, "x"]), []
    logic = {"candidate": lambda n: new, "rule": lambda request: Proposal(new, 1)}[by]
    scenario = layer.scenario("S", question, guard=lambda r: seen.append(r.baseline), **{by: logic})
    assert scenario.wrap(subject="n")(lambda n: old)(1) is new
    scenario.label(new, subject=1)
    [record] = stored_records(layer)
    assert (record.baseline, record.effective, record.label) == (old, new, new)
    assert (seen[0] is old, layer.report("S").wins) == (True, old != new)
    assert [question.accept(other) for other in (False, 1, 2.0)] == [None] * 3


def test_rows_come_as_copies_and_are_served_live(make_layer, session):  # noqa: F811
    layer, order = make_layer(mode="ACTIVE"), session.get(Order, 1)

    @layer.compare(lambda order: [line for line in order.lines if line.cents > 5], name="S")
    def dear(order: Order):
        return [line for line in order.lines if line.cents > 6]

    assert dear(order)[0] is dear(order)[0] is order.lines[1]
    first, second = stored_records(layer)
    assert (first.reason, second.reason, second.differences) == ("PROVIDER_ERROR", "PROPOSED", ())
    assert first.detail.startswith("Order.lines was not loaded: load it")
    assert "Order.lines was not loaded" in layer.report("S").notes[0].text


def test_only_an_inline_candidate_gets_the_live_session(make_layer, session):  # noqa: F811
    layer, threads = make_layer(), []

    def new(db, key):
        threads.append(threading.current_thread())
        return db.get(Order, key).total

    def total(db: Session, key):
        return 12

    with pytest.raises(ConfigError, match="inline=True"):
        layer.compare(new, name="BACKGROUND")(total)
    wrapped = layer.compare(new, name="S", inline=True)(total)
    assert (wrapped(session, 1), wrapped(session, 404)) == (12, 12)
    assert (set(threads), paths(layer)) == ({threading.current_thread()}, [(), ("raised",)])


def test_an_inline_candidate_runs_only_on_sampled_calls(make_layer):
    wrapped = make_layer(sample_rate=0).compare(lambda: ran.append(1), name="S", inline=True)
    ran = []
    assert (wrapped(lambda: 1)(), ran) == (1, [])


def test_a_path_where_the_candidate_differs_from_itself_is_noise(make_layer):
    layer, ids = make_layer(), itertools.count()
    layer.compare(lambda: {"id": next(ids), "n": 1}, name="S")(lambda: {"id": -1, "n": 2})()
    layer.flush()
    report = layer.report("S")
    assert [(d.path, d.ignore) for d in report.differences] == [
        ("id", 'ignore=["id"]'),
        ("n", None),
    ]


def test_what_cannot_be_copied_is_counted_and_left_untouched(make_layer):
    layer, cycle = make_layer(), []
    cycle.append(cycle)
    wrapped = layer.compare(lambda make: make(), name="S")(lambda make: make())
    assert list(wrapped(lambda: iter([1, 2]))) == [1, 2]
    assert wrapped(lambda: cycle) is cycle
    assert len(wrapped(lambda: [0] * 10**6)) == 10**6
    assert stored_reasons(layer) == {"INVALID_REQUEST": 3}
    layer.compare(lambda: cycle, name="T")(lambda: [[]])()
    assert stored_reasons(layer, "T") == {"INVALID_RESULT": 1}


def test_a_compared_function_can_be_pickled_by_value(make_layer):
    layer, cloudpickle = make_layer(mode="ACTIVE"), module("cloudpickle")
    function = layer.compare(lambda: [2], name="S")(lambda: [1])
    decision = cloudpickle.loads(cloudpickle.dumps(function)).decide()
    assert (decision.value, decision.proposal.value, paths(layer)) == ([2], [2], [("*",)])


def numbers():
    yield 1


def stream() -> Iterator[int]: ...


def pair() -> tuple[bool, str]: ...


@pytest.mark.parametrize(
    ("new", "old", "options", "message"),
    [
        (lambda a, b: 0, lambda a: 0, {}, "cannot take the calls.*'b'"),
        (lambda a, b: 0, lambda a, b=1: 0, {}, "cannot take the calls"),
        (lambda a: 0, lambda a, *, b: 0, {}, "cannot take the calls"),
        (lambda: 0, lambda *more: 0, {}, r"lacks \*more"),
        (lambda: 0, numbers, {}, "generator"),
        (numbers, lambda: 0, {}, "generator"),
        (lambda: 0, stream, {}, "stream"),
        (lambda: 0, pair, {"question": Boolean("?")}, "never an answer.*answer="),
        (later, lambda n: 0, {"inline": True}, "not async"),
    ],
)
def test_a_mistake_is_an_error_at_decoration(make_layer, new, old, options, message):
    layer = make_layer()
    with pytest.raises(ConfigError, match=message):
        layer.compare(new, name="S", **options)(old)
    assert not layer.scenarios


def test_plain_wrap_refuses_what_it_could_never_record(make_layer):
    layer = make_layer()
    with pytest.raises(ConfigError, match=r"never an answer.*layer\.compare"):
        layer.scenario("S", Choice("?", ["a"])).wrap(pair)
    with pytest.raises(ConfigError, match="candidate="):
        layer.scenario("T", Value())
    with pytest.raises(InputError):
        layer.compare(pair)(pair).scenario.label("new", subject=1)


def test_no_value_key_or_message_is_stored_or_logged(make_layer, database_url, caplog):
    def act(secret, n):
        if n == 2:
            raise ValueError(secret)
        return {secret: {"n": n, secret: secret * n}, "all": {secret * (n + 1)}}

    caplog.set_level(logging.DEBUG)
    layer = make_layer(database_url=database_url)
    wrapped = layer.compare(lambda secret, n: act(secret, n + 1), name="S")(act)
    for n in range(3):
        outcome(functools.partial(wrapped, "zq-marker", n))
    assert paths(layer) == [("*.*", "*.n", "all.*"), ("raised",), ("raised",)]
    assert [d.count for d in layer.report("S").differences] == [2, 1, 1, 1]
    with layer.database.read() as connection:
        rows = [connection.execute(select(table)).all() for table in metadata.tables.values()]
    assert "zq-marker" not in f"{rows}{caplog.text}{layer.report('S').model_dump_json()}"
