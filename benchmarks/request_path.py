"""What a call costs on the caller's thread, and in all, beside feature-flag and experiment tools.

The peers run the candidate inline and store nothing. The layer runs it in the background and
stores a record, which still uses the host's CPU: the "total CPU" lines count that too.
"""

import copy
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import laboratory
from growthbook import GrowthBook
from ldclient import Config, Context, LDClient
from ldclient import Result as Answer
from ldclient.integrations.test_data import TestData
from ldclient.migrations import ExecutionOrder, MigratorBuilder, Stage
from pydantic import BaseModel

from benchmarks.harness import Line, per_call, show
from benchmarks.workload import ARGUMENTS, FACTS, check_all_recorded, legacy, new_store, running
from decision import Request, Scenario
from decision.agents.hosts import finish
from decision.rollout.buckets import bucketer

CALLS = 2000
_CPU_BURSTS = 50
_NET = "less an empty one"
Call = Callable[[], object]

bare = partial(legacy, *ARGUMENTS)
experiment = partial(laboratory.Experiment.decorator(legacy)(legacy), *ARGUMENTS)


class Order(BaseModel):
    id: int
    customer: dict[str, str]
    lines: list[dict[str, Any]]


class _Empty:
    """What the way into `decide` costs. The lines of `wrap` and of the peers leave theirs out."""

    def decide(self, baseline: str, *, facts: object = None) -> None: ...

    async def adecide(self, baseline: str, *, facts: object = None) -> None: ...


def run() -> Iterator[Line]:
    with new_store() as url:
        yield from _off(url)
        yield from _shadow(url)
        yield from _async(url)
        yield from _larger_facts(url)
        yield from _total_cpu(url)
    yield _bucket()


def _off(url: str) -> Iterator[Line]:
    book = GrowthBook(attributes={"id": "7"}, features={"new": {"defaultValue": False}})
    with running(url, mode="OFF") as scenario:
        wrapped = partial(scenario.wrap(legacy), *ARGUMENTS)
        calls = (bare, wrapped, partial(book.is_on, "new"), _migration(Stage.OFF))
        floor, ours, flag, migrator = _micros(per_call(*calls, calls=CALLS, rounds=30))
    yield Line("OFF, added per call", ours - floor, "µs", "GrowthBook flag check", flag, 10)
    yield Line("OFF, added per call", ours - floor, "µs", "LaunchDarkly migrator", migrator, 2)


def _shadow(url: str) -> Iterator[Line]:
    with running(url) as scenario:
        wrapped = partial(scenario.wrap(legacy), *ARGUMENTS)
        decide = partial(scenario.decide, "tech", facts=FACTS)
        calls = (bare, wrapped, decide, lambda: decide().applied(), experiment)
        empty = partial(_Empty().decide, "tech", facts=FACTS)
        floor, ours, decided, applied, peer, called = in_bursts(scenario, *calls, empty)
    [migrator] = _micros(per_call(_migration(Stage.SHADOW), calls=CALLS))
    name = "SHADOW, caller's thread, 8 facts"
    yield Line(f"{name}, `wrap`", ours - floor, "µs", "laboratory", peer - floor, 8)
    yield Line(f"{name}, `wrap`", ours - floor, "µs", "LaunchDarkly shadow stage", migrator, 2)
    yield Line(f"{name}, `decide`", decided, "µs", "laboratory", peer - floor, 5)
    yield Line(f"{name}, `decide`, {_NET}", decided - called, "µs", "laboratory", peer - floor)
    yield Line(f"{name}, `decide` and `applied`", applied, "µs", "laboratory", peer - floor, 2)


def _async(url: str) -> Iterator[Line]:
    async def alegacy(
        plan: str,
        amount: int,
        age: int,
        region: str,
        urgent: bool,
        score: float,
        channel: str,
        seats: int,
    ) -> str:
        return "billing" if amount > 1000 else "tech"

    async def by_keyword(**facts: object) -> str:
        return "tech"

    def awaited(function: Callable[..., Any], *args: object, **keywords: object) -> Call:
        async def repeat() -> None:
            for _ in range(CALLS):
                await function(*args, **keywords)

        # In SHADOW nothing suspends, so no event loop is needed, and none is timed.
        return lambda: finish(repeat())

    with running(url) as scenario:
        floor, wrapped, keyword_floor, keyword_wrapped, decided, called, peer = in_bursts(
            scenario,
            awaited(alegacy, *ARGUMENTS),
            awaited(scenario.wrap(alegacy), *ARGUMENTS),
            awaited(by_keyword, **FACTS),
            awaited(scenario.wrap(by_keyword), **FACTS),
            awaited(scenario.adecide, "tech", facts=FACTS),
            awaited(_Empty().adecide, "tech", facts=FACTS),
            lambda: [experiment() and None for _ in range(CALLS)],
            calls=1,
        )
    styles = {
        "async `wrap`": wrapped - floor,
        "async `wrap` of `**facts`": keyword_wrapped - keyword_floor,
        "`adecide`": decided,
        f"`adecide`, {_NET}": decided - called,
    }
    for style, ours in styles.items():
        name = f"SHADOW, caller's thread, 8 facts, {style}"
        yield Line(
            name, ours / CALLS, "µs", "laboratory", peer / CALLS, None if _NET in style else 5
        )


def _larger_facts(url: str) -> Iterator[Line]:
    for size in (5, 500):
        lines = [{"sku": f"A-{n}", "units": n, "tags": ["gift"]} for n in range(size)]
        order = Order(id=1, customer={"plan": "pro", "region": "eu"}, lines=lines)
        for kind, value in (("nested", order.model_dump()), ("pydantic", order)):
            with running(url) as scenario:
                decide = partial(scenario.decide, "tech", facts={"order": value})
                ours, copied = in_bursts(scenario, decide, partial(copy.deepcopy, value), calls=20)
            name = f"SHADOW, caller's thread, {kind} facts, {size} order lines"
            yield Line(name, ours, "µs", "`copy.deepcopy`", copied, 3)


def _total_cpu(url: str) -> Iterator[Line]:
    async def arule(request: Request) -> str:
        return "tech"

    rules = {"rule table": None, "function": lambda request: "tech", "async function": arule}
    peers = (_migration(Stage.SHADOW), experiment)
    for kind, rule in rules.items():
        with running(url, rule=rule) as scenario:
            wrapped = partial(scenario.wrap(legacy), *ARGUMENTS)
            ours, migrator, inline = _cpu_micros(scenario, wrapped, *peers)
            check_all_recorded(scenario)
        name = f"SHADOW, total CPU with a SQLite record, {kind}"
        if rule is None:
            yield Line(name, ours, "µs", "laboratory", inline)
        target = 1.2 if rule is arule else 3
        yield Line(name, ours, "µs", "LaunchDarkly shadow stage", migrator, target)


def _bucket() -> Line:
    rollout = {"force": True, "coverage": 0.1, "hashAttribute": "id"}
    book = GrowthBook(features={"new": {"defaultValue": False, "rules": [rollout]}})
    book.set_attributes({"id": "customer-12345"})
    bucket, units = bucketer("TICKET_ROUTING"), map("customer-{}".format, count())
    calls = (lambda: bucket(next(units)) < 1000, partial(book.is_on, "new"))
    ours, theirs = _micros(per_call(*calls, calls=CALLS, rounds=30))
    return Line("Rollout bucket", ours, "µs", "GrowthBook", theirs, 4)


def _migration(stage: Stage) -> Call:
    """A read through LaunchDarkly's migrator, with its flag in memory and events off."""
    data = TestData.data_source()
    data.update(data.flag("new").variations(stage.value).variation_for_all(0))
    client = LDClient(
        Config("offline", update_processor_class=data, send_events=False, diagnostic_opt_out=True)
    )

    def answer(_: object) -> Answer:
        return Answer.success(bare())

    builder = MigratorBuilder(client).read_execution_order(ExecutionOrder.SERIAL)
    migrator: Any = builder.read(answer, answer, lambda a, b: a == b).write(answer, answer).build()
    return partial(migrator.read, "new", Context.create("7"), Stage.OFF)


def in_bursts(scenario: Scenario[str], *functions: Call, calls: int = CALLS) -> list[float]:
    """Microseconds per call, at best. The queue is emptied between bursts, so none is dropped."""
    timings: list[list[float]] = [[] for _ in functions]
    for _ in range(21):
        for function, taken in zip(functions, timings, strict=True):
            taken += per_call(function, calls=calls, rounds=1)
            scenario.layer.flush()
    check_all_recorded(scenario)
    return _micros([min(taken) for taken in timings])


def _cpu_micros(scenario: Scenario[str], ours: Call, *peers: Call) -> list[float]:
    """Means of bursts that take turns: enough to hold their share of full garbage collections."""
    used = dict.fromkeys((ours, *peers), 0.0)
    for _ in range(_CPU_BURSTS):
        for function in used:
            started = time.process_time()
            for _ in range(CALLS):
                function()
            if function is ours:
                scenario.layer.flush()
            used[function] += time.process_time() - started
    return _micros([seconds / (_CPU_BURSTS * CALLS) for seconds in used.values()])


def _micros(timings: list[float]) -> list[float]:
    return [timing * 1e6 for timing in timings]


if __name__ == "__main__":
    show(run())
