"""Holds a final answer back until it has been checked against the receipts."""

from collections.abc import Callable
from typing import Any

from decision import InputError, Usage
from decision.agents.checker import INSTRUCTIONS, judge
from decision.agents.current_goal import current_goal
from decision.agents.hosts import AsyncFunctionError, Host, awaiting, blocking, finish
from decision.agents.json_text import compact
from decision.agents.messages import Message, injected
from decision.agents.receipts import LISTED, RECEIPT_ID, Receipts
from decision.agents.replies import Model, Reply, read_reply
from decision.agents.run import Incomplete, Run
from decision.agents.tokens import TokenCount, estimate_tokens, request_tokens

MAX_CORRECTIONS = 2
MAX_CONTINUATIONS = 8

# How many receipts of each kind and earlier results are listed, until the request fits.
_LISTINGS = ((LISTED, LISTED), (5, LISTED), (5, 5), (1, 1), (1, 0))
_ENDS_THE_RUN = {
    "MALFORMED_VERDICT": "the checker's reply is not a verdict",
    "WRONG_FAILURE_COUNT": "the checker's failure count is not that of the receipts",
    "UNKNOWN_RECEIPT": "a receipt is cited that does not exist",
    "CHECKER_UNAVAILABLE": "the checker could not be called",
    "EVIDENCE_TOO_LARGE": "the goal, answer and newest result do not fit the checker's window",
    "ANSWER_FILTERED": "the vendor's content filter cut the answer",
}
_CUT = "Your answer was cut short. Write only the rest, from exactly where it ends:\n"
_REVISE = "Write the whole answer again, true to what happened."
_CONTINUE = "Do what is left, unless you have since, and then write the whole answer again."


class FinalCheck:
    """Checks one run's answer. `checker` is a model call with no tools.

    `input_tokens` is what the checker's window holds beside its reply. `on_event` is a plain
    function that receives each `finalization_check` event. `goal` replaces the one that is read
    from the conversation.
    """

    def __init__(
        self,
        checker: Model,
        conversation: list[Any],
        receipts: Receipts,
        *,
        input_tokens: int,
        goal: str | None = None,
        run: Run | None = None,
        on_event: Callable[[dict[str, Any]], object] = lambda event: None,
        count: TokenCount = estimate_tokens,
    ) -> None:
        self._checker = checker
        self._conversation = conversation
        self._receipts = receipts
        self._input_tokens = input_tokens
        self._goal = goal
        self._run = run or Run()
        self._run.calls_to_finish = 2
        self._on_event = on_event
        self._count = count
        self._correction: list[Message] = []
        self._cut_parts: list[str] = []
        self._receipts_at_cut = 0
        self._closed = False

    @property
    def pending(self) -> list[Message]:
        """What to add to the end of the agent's next request. It is never stored."""
        start = self._start_of_answer()
        return self._correction + ([injected(_CUT + start)] if start else [])

    def review(self, response: object) -> str | None:
        """Takes a response that calls no tool. If the answer passes, appends it to the
        conversation and returns it. `None` means: ask the agent again, with `pending`.

        Raises `Incomplete` if no answer can be published.
        """
        return finish(self._review(blocking, response))

    async def areview(self, response: object) -> str | None:
        return await self._review(awaiting, response)

    async def _review(self, host: Host, response: object) -> str | None:
        if self._closed:
            raise InputError("this run's answer is already published, or is being checked")
        reply = read_reply(response)
        if reply.finish_reason == "tool_calls":
            raise InputError("a response that calls tools is not a final answer: run its tools")
        if reply.cut_short:
            self._hold_cut_part(reply.text)
            return None
        answer = self._start_of_answer() + reply.text
        self._closed = True
        try:
            code, feedback = await self._check(host, Reply(answer, reply.finish_reason))
        finally:
            self._closed = False
        self._run.ensure_live()
        self._cut_parts, self._correction = [], []
        if code != "ACCEPT":
            self._send_back(answer, code, feedback)
            return None
        self._closed = True
        self._conversation.append({"role": "assistant", "content": answer})
        return answer

    def _start_of_answer(self) -> str:
        # An agent that went back to its tools has given up the answer that it had begun.
        return "".join(self._cut_parts) if len(self._receipts) == self._receipts_at_cut else ""

    def _hold_cut_part(self, text: str) -> None:
        self._run.ensure_another_iteration()
        if len(self._receipts) != self._receipts_at_cut:
            self._cut_parts, self._receipts_at_cut = [], len(self._receipts)
        if len(self._cut_parts) == MAX_CONTINUATIONS:
            self._run.end("OUTPUT_LIMIT", f"still cut after {MAX_CONTINUATIONS} continuations")
        self._cut_parts.append(text)

    def _send_back(self, answer: str, code: str, feedback: str) -> None:
        if code in _ENDS_THE_RUN:
            self._run.end(code, _ENDS_THE_RUN[code])
        self._run.ensure_another_iteration()
        if self._run.corrections == MAX_CORRECTIONS:
            self._run.end("CORRECTION_LIMIT", f"still {code} after {MAX_CORRECTIONS} corrections")
        self._run.corrections += 1
        task = _CONTINUE if code == "CONTINUE" else _REVISE
        self._correction = [
            injected(f"This answer of yours was held back:\n{answer}\n\nWhy: {feedback}\n{task}")
        ]

    async def _check(self, host: Host, answer: Reply) -> tuple[str, str]:
        """A code and what to tell the agent. However it ends, there is one event."""
        code, feedback, usage = "CANCELLED", "", Usage()
        try:
            self._run.ensure_live()
            if fault := self._plain_fault(answer):
                code, feedback = fault, "It is empty."
            elif (request := self._request(answer.text)) is None:
                code = "EVIDENCE_TOO_LARGE"
            else:
                reply = read_reply(await self._run.call_through(host, self._checker, request))
                usage = reply.usage or usage
                code, feedback = judge(reply, self._receipts)
        except Incomplete as end:
            code = end.code
            raise
        except AsyncFunctionError:
            code = "CHECKER_UNAVAILABLE"
            raise
        except Exception:
            code = "CHECKER_UNAVAILABLE"
        finally:
            self._emit(code, usage)
        return code, feedback

    def _plain_fault(self, answer: Reply) -> str | None:
        """What is wrong that needs no model to see."""
        if not answer.finished:
            return "ANSWER_FILTERED"
        if not all(self._receipts.get(id_.lower()) for id_ in RECEIPT_ID.findall(answer.text)):
            return "UNKNOWN_RECEIPT"
        return None if answer.text.strip() else "EMPTY_ANSWER"

    def _request(self, answer: str) -> list[Message] | None:
        """Lists less to make room. The counts and the newest result are never cut."""
        newest = self._receipts.newest_result
        whole = {
            **({"goal": [self._goal]} if self._goal else current_goal(self._conversation)),
            "answer": answer,
            "newest_result": newest and {"receipt": newest[0].id, "text": newest[1]},
        }
        for listed, results in _LISTINGS:
            earlier = self._receipts.earlier_results(results)
            facts = self._receipts.facts(self._run, listed=listed)
            request: list[Message] = [
                {"role": "system", "content": INSTRUCTIONS},
                {"role": "user", "content": compact(whole | earlier | {"facts": facts})},
            ]
            if request_tokens(request, count=self._count) <= self._input_tokens:
                return request
        return None

    def _emit(self, code: str, usage: Usage) -> None:
        self._on_event(
            {
                "event": "finalization_check",
                "code": code,
                "corrections": self._run.corrections,
                "tool_calls": len(self._receipts),
                "failure_count": self._receipts.failure_count,
                "input_tokens": usage.input_tokens,
                "cached_input_tokens": usage.cached_input_tokens,
                "output_tokens": usage.output_tokens,
            }
        )
