from pathlib import Path

import pytest

from decision import ConfigError, Proposal, Usage
from decision.agents.loop import (
    Limits,
    context_size,
)
from tests.support.loops import SECRET, Counter, ending


def test_private_values_reach_no_provider_record_result_or_journal(rig):
    counter = Counter()
    task = counter.task({"journal_result": False}, observe=lambda: f"evidence {len(counter.added)}")
    result = rig.run(task, journal="journal")
    assert counter.added == [f"{SECRET}-1"] * 2
    seen = [(tuple(request), request.question.describe()) for request in rig.asked]
    assert "evidence 1" in repr(seen)
    assert SECRET not in repr((seen, result, rig.records())) + Path("journal").read_text()
    assert "evidence" not in repr((result, rig.records()))


def test_only_admitted_user_and_assistant_text_is_seen(rig):
    rig.run(Counter().task(messages=[{"role": "user", "content": "Please.", "id": SECRET}]))
    assert [dict(m) for m in rig.asked[0].facts["messages"]] == [
        {"role": "user", "content": "Please."}
    ]
    with pytest.raises(ConfigError, match="message 0"):
        Counter().task(messages=[{"role": "system", "content": SECRET}])


PHASES = ["context_projection", "tool_selection", "parameter_selection"]


@pytest.mark.parametrize("filler", ["字", "😀", '"\\\n\x01'])
@pytest.mark.parametrize("phase", PHASES)
def test_15000_characters_pass_a_phase_and_15001_stop_it_before_inference(rig, phase, filler):
    def run(padding):
        rig.asked.clear()
        # The limit is long, so that the seconds left keep their number of digits.
        task = Counter(1).task(facts={"padding": padding})
        return rig.run(task, limits=Limits(seconds=999))

    run("")
    at_tool, at_parameter = (dict(request.facts) for request in rig.asked)
    projected = {name: part for name, part in at_tool.items() if name != "decision_stage"}
    missing = 15_000 - context_size([projected, at_tool, at_parameter][PHASES.index(phase)])
    times, rest = divmod(missing, context_size(filler) - 2)
    padding = filler * times + "x" * rest

    passed = run(padding)
    later = PHASES[PHASES.index(phase) + 1 :]
    assert passed.details.get("phase") == (later[0] if later else None)
    assert later or passed.status == "done"

    stopped = run(padding + "字")
    assert ending(stopped) == "needs_review/context_budget_exceeded"
    assert stopped.details == {
        "scope": "loop_shared_context",
        "phase": phase,
        "unit": "json_characters",
        "limit": 15_000,
        "observed": 15_001,
    }
    assert len(rig.asked) == (phase == "parameter_selection")


def test_the_whole_request_has_its_own_limit(rig):
    size = rig.run(Counter().task({"description": ""})).calls[0].characters
    limit = rig.run(Counter(1).task({"description": "字" * (16_000 - size)}))
    assert (limit.status, limit.calls[0].utf8_bytes) == ("done", 16_000 + 2 * (16_000 - size))
    over = rig.run(Counter(1).task({"description": "字" * (16_001 - size)}))
    assert (over.reason, over.details["observed"]) == ("request_budget_exceeded", 16_001)
    [call] = over.calls
    assert (call.dispatched, call.requests, call.transport_attempts) == (False, 0, 0)


def test_telemetry_has_the_usage_that_is_known_and_null_for_the_rest(rig):
    usage = Usage(input_tokens=90, attempts=1)
    answers = iter([Proposal("add", 1, usage=usage), Proposal("one", 1)])
    known, unknown = rig.run(Counter(1).task(), lambda request: next(answers)).calls
    assert (known.dispatched, known.requests, known.transport_attempts) == (True, 1, 1)
    assert (known.usage, unknown.usage, unknown.transport_attempts) == (usage, None, None)
