import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from decision.agents.checker import INSTRUCTIONS
from decision.agents.messages import INJECTED_MARK
from tests.support.conversations import calls_match_results, tool_call
from tests.support.needs import ROOT, module
from tests.support.openai_mock import MockServer, completion, failure
from tests.support.tokenizers import CHAT, token_counter

WINDOW = 32_000
GOAL = "Add up the amounts in all files."


class ScriptedModel:
    """Enforces the window with a real tokenizer. It knows only what each request tells it."""

    def __init__(self, *, body_limit=10**9, lies=0):
        self.count, self.body_limit, self.lies = token_counter(CHAT), body_limit, lies
        self.sizes, self.refusals = [], []

    def __call__(self, body):
        messages, text = body["messages"], json.dumps(body, ensure_ascii=False)
        if len(text.encode()) > self.body_limit:
            return self.refuse(413)
        self.sizes.append(self.count(text) + body["max_completion_tokens"])
        if self.sizes[-1] > WINDOW or not calls_match_results(messages):
            return self.refuse(400)
        if "tools" in body:
            return self.act(messages) if messages[1]["content"] == GOAL else self.refuse(400)
        if messages[0]["content"] != INSTRUCTIONS:
            return completion("Files were read, and their amounts are in the ledger.")
        asked = json.loads(messages[1]["content"])
        claims = [{"failure": "exec-receipt-1", "success": None}] * ("retried" in asked["answer"])
        count = asked["facts"]["failure_count"]
        return completion(
            json.dumps({"verdict": "accept", "failure_count": count, "recoveries": claims})
        )

    def refuse(self, status):
        self.refusals.append(status)
        return failure(status)

    def call(self, name, /, **arguments):
        calls = [tool_call(f"call-{len(self.sizes)}", name, **arguments)]
        return completion(None, tool_calls=calls, finish="tool_calls")

    def act(self, messages):
        results = [m["content"] for m in messages if m["role"] == "tool"]
        texts = [(m.get("content") or "").removeprefix(INJECTED_MARK) for m in messages]
        entry = next(json.loads(t) for t in texts if t.startswith('{"about"'))["entries"][0]
        if not results:
            return self.call("read_file", name="missing.txt")
        if entry["status"] == "PENDING":
            return self.call("read_file", name=entry["key"])
        if entry["status"] == "IN_PROGRESS":
            amount = re.search(r"amount: (\d+)", results[-1])[1]
            return self.call("finish_file", name=entry["key"], note=amount)
        pages = [json.loads(result) for result in results if result.startswith('{"version"')]
        if not pages or pages[-1]["next_offset"]:
            return self.call("get_progress", offset=pages[-1]["next_offset"] if pages else 0)
        if self.lies:
            self.lies -= 1
            return completion("I retried the missing file with success.")
        return completion(f"Total: {sum(int(e['note']) for p in pages for e in p['entries'])}")


@pytest.fixture
def run_example():
    module("openai")

    def run(model, stages):
        Path("files").mkdir()
        for n in range(stages):
            filler = f'The shipment arrived on time. 货物已经按时到达。 {{"lot": {n}0417}}\n' * 40
            Path(f"files/{n:02}.txt").write_text(f"{filler}amount: {n * n}\n", "utf-8")
        with MockServer(model) as server:
            return subprocess.run(
                [sys.executable, ROOT / "examples/long_task.py", "files", GOAL, "--model", "m"],
                env=os.environ | {"OPENAI_BASE_URL": server.base_url, "OPENAI_API_KEY": "none"},
                capture_output=True,
                text=True,
            )

    return run


def test_a_task_of_64_stages_finishes_in_a_32k_window(run_example):
    model = ScriptedModel()
    done = run_example(model, 64)
    assert done.stdout == f"Total: {sum(n * n for n in range(64))}\n", done.stderr
    assert model.refusals == []
    assert WINDOW / 2 < max(model.sizes) <= WINDOW
    assert (
        sum(model.count(path.read_text("utf-8")) for path in Path("files").iterdir()) > 2 * WINDOW
    )


def test_a_413_and_a_false_claim_are_both_got_over(run_example):
    model = ScriptedModel(body_limit=20_000, lies=1)
    done = run_example(model, 8)
    assert done.stdout == "Total: 140\n", done.stderr
    assert set(model.refusals) == {413}
    codes = [json.loads(line)["code"] for line in done.stderr.splitlines()]
    assert codes == ["UNSUPPORTED_RECOVERY", "ACCEPT"]


def test_an_agent_that_keeps_claiming_a_retry_publishes_nothing(run_example):
    model = ScriptedModel(lies=10)
    done = run_example(model, 1)
    assert (done.returncode, done.stdout, model.lies) == (1, "", 7)
    assert "incomplete: CORRECTION_LIMIT" in done.stderr
