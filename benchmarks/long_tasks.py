"""What the long-task tools cost an agent's step, at 10,000 entries beside 100."""

import json
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from benchmarks.harness import Line, per_call, show
from decision.agents.body_limit import reduce_body
from decision.agents.final_check import FinalCheck
from decision.agents.progress import ProgressLedger
from decision.agents.progress_tool import get_progress
from decision.agents.receipts import Receipts
from decision.agents.replies import Reply
from decision.agents.run import Run
from decision.agents.window import Window

SMALL, LARGE = 100, 10_000
FLAT, LINEAR = 0.5, SMALL / LARGE / 2  # The least ratios: twice the time is within the noise.

RESULT = "The shipment arrived on time. 货物已经按时到达。" * 10
Step = Callable[[], object]


def ledger_of(size: int) -> ProgressLedger:
    ledger = ProgressLedger()
    ledger.pin("Delete nothing.")
    for number in range(size):
        ledger.set(f"stage-{number}", "PENDING", label="Check one shipment", note=RESULT)
    return ledger


def receipts_of(size: int) -> Receipts:
    receipts = Receipts()
    for number in range(size):
        receipts.record("read", f'{{"stage":{number // 2}}}', ok=number % 2 == 1, result=RESULT)
    return receipts


def turn(number: int) -> list[dict[str, Any]]:
    function = {"name": "read", "arguments": f'{{"stage":{number}}}'}
    call = {"id": f"call-{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": RESULT},
    ]


def conversation_of(size: int) -> list[dict[str, Any]]:
    goal = {"role": "user", "content": "Check every shipment."}
    return [goal, *(message for number in range(size) for message in turn(number))]


def ledger_step(size: int) -> Step:
    ledger, numbers = ledger_of(size), count()

    def step() -> object:
        ledger.set(f"stage-{next(numbers) % size}", "DONE")
        return ledger.projection()

    return step


def paging_step(size: int) -> Step:
    ledger, arguments = ledger_of(size), json.dumps({"offset": size // 2})
    return lambda: get_progress(ledger, arguments)


def receipts_step(size: int) -> Step:
    receipts, run = receipts_of(size), Run()

    def step() -> object:
        receipts.record("read", '{"stage":0}', ok=True, result=RESULT)
        return receipts.facts(run)

    return step


def check_step(size: int) -> Step:
    receipts, goal = receipts_of(size), conversation_of(0)
    verdict = Reply(json.dumps({"verdict": "accept", "failure_count": receipts.failure_count}))
    return lambda: FinalCheck(lambda _: verdict, [*goal], receipts, input_tokens=30_000).review(
        Reply("All arrived.")
    )


def window_step(size: int) -> Step:
    conversation, numbers = conversation_of(size), count(size)
    window = Window(conversation, context_tokens=16_000, output_tokens=2000)

    def step() -> object:
        conversation.extend(turn(next(numbers)))
        return window.view()

    return step


def reduction_step(size: int) -> Step:
    conversation = conversation_of(size)
    return lambda: reduce_body(conversation, 20_000)


def run() -> Iterator[Line]:
    for name, build, calls, target in (
        ("Ledger: an update and a projection", ledger_step, 50, FLAT),
        ("get_progress: a page", paging_step, 50, FLAT),
        ("Receipts: a record and the facts", receipts_step, 50, FLAT),
        ("Final check, without the model", check_step, 20, FLAT),
        ("Window: a turn and a view", window_step, 10, FLAT),
        ("413: a reduction", reduction_step, 1, LINEAR),
    ):
        large, small = per_call(build(LARGE), build(SMALL), calls=calls)
        yield Line(f"{name}, at {LARGE:,}", large * 1e6, "µs", f"at {SMALL}", small * 1e6, target)


if __name__ == "__main__":
    show(run())
