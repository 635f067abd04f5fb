"""One paid call: reserve its worst case, check it again, send it once, and settle.

It runs on the router's event loop for every kind of host. Stopping it interrupts only the HTTP
exchange, so the ledger is always told what became of the money.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from openai import AsyncOpenAI, AsyncStream
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from decision import StoreError
from decision.agents.router.call import Routed, holds_reasoning
from decision.agents.router.eligibility import output_limit
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.settings import RouterSettings
from decision.agents.router.task import budget_of, check_may_call
from decision.toolkit import (
    BudgetDeniedError,
    Entry,
    InvalidUsageError,
    Ledger,
    chat_tokens,
    status_of,
    unbilled,
)
from decision.toolkit.chat import EXCHANGE, Exchange

END = object()

_PATH = "/chat/completions"


class PaidCall:
    """`emit` is given the reply, or each chunk of a stream, and then always `END`.

    After that, `error` is what the host's call must raise. `settings` gives those now in force.
    """

    def __init__(
        self,
        routed: Routed,
        ledger: Ledger,
        settings: Callable[[], RouterSettings],
        stream: bool,
        emit: Callable[[Any], object],
    ) -> None:
        self.routed, self._ledger, self._settings = routed, ledger, settings
        self._stream, self._emit = stream, emit
        self.error: Exception | None = None
        self._exchange = Exchange()
        self._stopped = self._answered = self._cost_is_final = False
        self._interruptible: tuple[asyncio.AbstractEventLoop, asyncio.Timeout] | None = None

    def stop(self) -> None:
        """From any thread. It does nothing to a call that has ended."""
        self._stopped = True
        if interruptible := self._interruptible:
            with suppress(RuntimeError):  # The loop has closed.
                interruptible[0].call_soon_threadsafe(self._interrupt)

    def entry(self, unsettled: Code | None) -> Entry | None:
        """What to tell the ledger: a final cost, or with `unsettled`, what is known so far."""
        routed = self.routed
        if routed.reservation_id is None:
            return None
        request_id = self._exchange.request_id
        return Entry(routed.reservation_id, routed.cost_micros, unsettled, request_id)

    async def run(self, client: AsyncOpenAI) -> None:
        EXCHANGE.set(self._exchange)
        unsettled = None
        try:
            await asyncio.to_thread(self._reserve)
            await self._send(client)
            unsettled = None if self._cost_is_final else Code.INVALID_USAGE
        except (Exception, asyncio.CancelledError) as error:
            self.error = failure = self._explained(error)
            if self._exchange.sent and not unbilled(error) and not self._cost_is_final:
                unsettled = failure.code
            if not self._exchange.sent:
                self.routed.decision.not_applied(value=failure.code.value)
            elif not self._answered:
                self._took_effect()
        try:
            await self._settle(unsettled)
        finally:
            self._release_host()

    def abandon(self) -> None:
        """For a call that will not end by itself, since its loop is stopping."""
        self.error = RouterError(Code.CANCELLED)
        self._release_host()

    def _release_host(self) -> None:
        with suppress(RuntimeError):  # The host's loop has closed.
            self._emit(END)

    def _reserve(self) -> None:
        routed = self.routed
        try:
            reservation = self._ledger.reserve(
                budget_of(routed.task, routed.settings),
                routed.worst_case_micros,
                keep_micros=routed.keep_micros,
                model=routed.route.model,
                price=routed.route.price,
            )
        except BudgetDeniedError as denied:
            raise RouterError(Code(denied.code)) from None
        routed.reservation_id = self._exchange.reservation_id = reservation.id

    async def _send(self, client: AsyncOpenAI) -> None:
        routed, route = self.routed, self.routed.route
        limit = output_limit(route, routed.measured)
        body = routed.measured.body | {"model": route.model, route.limit_field: limit}
        async with asyncio.timeout(route.timeout_ms / 1000) as deadline:
            # Before the last check, so that no `stop` falls between the two.
            self._interruptible = asyncio.get_running_loop(), deadline
            try:
                self._check_again()
                attempts, step = routed.task.attempts, routed.measured.step
                attempts[step] = attempts.get(step, 0) + 1
                await (self._read_stream if self._stream else self._read_reply)(client, body)
            finally:
                self._interruptible = None

    def _check_again(self) -> None:
        routed, task, settings = self.routed, self.routed.task, self._settings()
        if self._stopped:
            raise RouterError(Code.CANCELLED)
        check_may_call(task, routed.measured.step, settings)
        if routed.settings.sha256 != settings.sha256:
            raise RouterError(Code.TASK_CONFIG_CHANGED)
        if routed.task_version != task.version or not routed.measured.matches(routed.call):
            raise RouterError(Code.STALE_CONTEXT)

    async def _read_reply(self, client: AsyncOpenAI, body: dict[str, Any]) -> None:
        # The typed method spends longer on copying a long history than on sending it.
        reply = await client.post(_PATH, body=body, cast_to=ChatCompletion)
        self._took_effect()
        self._count(getattr(reply, "usage", None), final=True)
        if not getattr(reply, "choices", None):
            raise RouterError(Code.UPSTREAM_ERROR, "the reply is not a chat completion")
        self._note_reasoning(reply.choices[0].message)
        self._emit(reply)

    async def _read_stream(self, client: AsyncOpenAI, body: dict[str, Any]) -> None:
        chunks = await client.post(
            _PATH,
            body=body | {"stream": True, "stream_options": {"include_usage": True}},
            cast_to=ChatCompletion,
            stream=True,
            stream_cls=AsyncStream[ChatCompletionChunk],
        )
        self._took_effect()
        finished = whole = False
        try:
            async for chunk in chunks:
                for choice in chunk.choices or ():
                    finished = finished or bool(choice.finish_reason)
                    self._note_reasoning(choice.delta)
                if chunk.usage is not None:
                    # Some servers count as they go. Only a count from the finish on is the bill.
                    self._count(chunk.usage, final=finished)
                    whole = finished
                self._emit(chunk)
        except Exception:
            if not whole:
                raise
        finally:
            await chunks.close()
        if not whole:
            raise RouterError(Code.STREAM_TRUNCATED)

    def _count(self, usage: object, *, final: bool) -> None:
        self._cost_is_final = False
        with suppress(InvalidUsageError):
            if tokens := chat_tokens(usage):
                self.routed.cost_micros = self.routed.route.price.cost(tokens)
                self._cost_is_final = final

    def _note_reasoning(self, message: object) -> None:
        if holds_reasoning(getattr(message, "model_extra", None)):
            self.routed.task.reasoning_family = self.routed.route.family

    def _took_effect(self) -> None:
        """The call was sent: the decision is applied, and the task keeps its route."""
        self._answered = True
        routed, task = self.routed, self.routed.task
        routed.decision.applied(value=routed.route.tier.value)
        task.reasoning_family = task.reasoning_family or routed.route.family
        if routed.pinned:
            return
        current = routed.settings.routes.get(task.route or "")
        if current is None or routed.route.rank >= current.rank:
            task.route = routed.name
        if routed.task_version == task.version:
            task.undecided = False

    def _interrupt(self) -> None:
        if self._interruptible and not self._interruptible[1].expired():
            self._interruptible[1].reschedule(0)

    def _explained(self, error: BaseException) -> RouterError:
        if isinstance(error, RouterError):
            return error
        if self._stopped:
            code = Code.CANCELLED
        elif self._stream and self._answered:
            code = Code.STREAM_TRUNCATED
        else:
            code = Code.TIMEOUT if isinstance(error, TimeoutError) else Code.UPSTREAM_ERROR
        # A server's own message can quote the prompt, so it stays in the cause.
        status = status_of(error)
        detail = f"HTTP {status}" if status else type(error).__name__
        explained = RouterError(code, "" if code in (Code.CANCELLED, Code.TIMEOUT) else detail)
        explained.__cause__, explained.retry_after_s = error, self._exchange.retry_after_s
        return explained

    async def _settle(self, unsettled: Code | None) -> None:
        routed = self.routed
        if (entry := self.entry(unsettled)) is None:
            return
        try:
            await asyncio.to_thread(self._ledger.record, [entry])
        except StoreError:
            # The reply is paid for, so the host gets it. Its money stays reserved.
            unsettled = Code.LEDGER_UNAVAILABLE
        if unsettled:
            routed.unsettled = unsettled
            routed.held_micros = max(0, routed.worst_case_micros - routed.cost_micros)
