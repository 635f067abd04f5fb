"""Why a call to a model was not made, or did not finish."""

from enum import StrEnum

from decision import DecisionError


class Code(StrEnum):
    NO_ELIGIBLE_ROUTE = "NO_ELIGIBLE_ROUTE"
    REASONING_HISTORY_INCOMPATIBLE = "REASONING_HISTORY_INCOMPATIBLE"
    BUDGET_DENIED = "BUDGET_DENIED"
    BUDGET_OVERRUN = "BUDGET_OVERRUN"
    LEDGER_UNAVAILABLE = "LEDGER_UNAVAILABLE"
    STEP_LIMIT = "STEP_LIMIT"
    ATTEMPT_LIMIT = "ATTEMPT_LIMIT"
    CANCELLED = "CANCELLED"
    STALE_CONTEXT = "STALE_CONTEXT"
    TASK_CONFIG_CHANGED = "TASK_CONFIG_CHANGED"
    TIMEOUT = "TIMEOUT"
    UPSTREAM_ERROR = "UPSTREAM_ERROR"
    STREAM_TRUNCATED = "STREAM_TRUNCATED"
    INVALID_USAGE = "INVALID_USAGE"


_ADVICE = {
    Code.NO_ELIGIBLE_ROUTE: "no route has the context window, capabilities and quality needed",
    Code.REASONING_HISTORY_INCOMPATIBLE: "the history holds another model's reasoning; "
    "send a checkpoint in its place",
    Code.BUDGET_DENIED: "the task's budget cannot cover the call's worst case",
    Code.BUDGET_OVERRUN: "a call cost more than was reserved; see decision budget unblock",
    Code.LEDGER_UNAVAILABLE: "the budget ledger cannot be used, so nothing may be spent",
    Code.STEP_LIMIT: "the task has used all of its steps",
    Code.ATTEMPT_LIMIT: "the step has used all of its attempts",
    Code.CANCELLED: "the task was cancelled, or the router closed",
    Code.STALE_CONTEXT: "the request or the task changed after routing; route it again",
    Code.TASK_CONFIG_CHANGED: "the task began under another configuration; "
    "router.adopt(task) accepts this one",
    Code.TIMEOUT: "the model did not answer within the route's timeout-ms",
    Code.UPSTREAM_ERROR: "the model's server failed or refused the call",
    Code.STREAM_TRUNCATED: "the stream ended before its final usage",
    Code.INVALID_USAGE: "the reply's usage is missing or contradicts itself",
}


class RouterError(DecisionError):
    """`code` says what happened. An error of the SDK's, if there was one, is the `__cause__`.

    `retry_after_s` is how long the server asked its caller to wait, if it did.
    """

    retry_after_s: float | None = None

    def __init__(self, code: Code, detail: str = "") -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail

    def __str__(self) -> str:
        return f"{self.code}: {_ADVICE[self.code]}" + (f" ({self.detail})" if self.detail else "")
