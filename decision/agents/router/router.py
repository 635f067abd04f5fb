"""The router as a host uses it: start a task, route a call, send it, report what was verified."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import ValidationError

from decision import InputError, Mode, StoreError
from decision.agents.ready import Inputs, inputs_for
from decision.agents.router import question
from decision.agents.router.call import Call, Routed, measure
from decision.agents.router.eligibility import Offer, Situation, none_left
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.settings import RouterSettings, RouterSource, Tier
from decision.agents.router.task import (
    Fact,
    Task,
    Verification,
    budget_of,
    check_may_call,
    take_verification,
)
from decision.toolkit import Queue, missing_extra, suggestion, versioned

try:
    from decision.agents.router.paid_call import END
    from decision.agents.router.sender import Sender
except ModuleNotFoundError as error:
    raise missing_extra("the model router", "llm") from error

if TYPE_CHECKING:
    from collections.abc import Callable

    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    from decision import Decision, DecisionLayer, Request
    from decision.toolkit import Balance, Ledger


class ModelRouter:
    """Declares `MODEL_ROUTING` on a layer. A context manager: close it before the layer.

    The layer's mode governs only which route is chosen. Budgets and limits hold in every mode.
    `settings` is a YAML path, a mapping or `RouterSettings`. `ledger` replaces the layer's.
    """

    def __init__(
        self,
        layer: "DecisionLayer",
        settings: RouterSource,
        *,
        rule: "Callable[[Request], Any]" = question.model_rule,
        ledger: "Ledger | None" = None,
    ) -> None:
        # Asked for each time, since a test can point the layer at another store.
        self._ledger: Callable[[], Ledger] = lambda: ledger or layer.services.ledger
        self._ledger()  # A layer in OFF loads it now, and not in the first paid call.
        self._sender = Sender(RouterSettings.load(settings), self._ledger)
        self.scenario = layer.scenario(
            question.SCENARIO,
            question.QUESTION,
            rule=rule,
            guard=question.GUARDS,
            override=versioned(question.doubt_means_strong, "7e2ffd05520e"),
        )

    @property
    def settings(self) -> RouterSettings:
        return self._sender.settings

    def configure(self, settings: RouterSource) -> None:
        """Replaces the configuration. Running tasks make no further call until adopted."""
        self._sender.configure(RouterSettings.load(settings))

    def start(
        self,
        task_id: str | int,
        goal: str,
        *,
        language: str,
        kind: str | None = None,
        phase: str | None = None,
        facts: Mapping[str, Fact] | None = None,
        workspace: str | int = "default",
    ) -> Task:
        """A new task's state. Its budget belongs to the id: starting it again frees no money.

        The budget is forgotten once it has not been used for 90 days.
        """
        self.settings.limits_of(kind)
        given = {"id": task_id, "workspace": workspace, "kind": kind, "goal": goal, "phase": phase}
        given |= {"language": language, "config_sha256": self.settings.sha256}
        try:
            return Task.model_validate(given | {"facts": facts or {}})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"a task's {problem['loc'][0]}: {problem['msg']}") from None

    def adopt(self, task: Task) -> None:
        """Moves a task to the present configuration. If its route is gone, it goes to strong."""
        routes = self.settings.routes
        if task.route is not None and task.route not in routes:
            strong = [name for name in routes if routes[name].tier is Tier.STRONG]
            task.route = min(strong or routes, key=lambda name: routes[name].rank)
        task.config_sha256 = self.settings.sha256

    def verified(self, task: Task, event: Verification) -> bool:
        """Counts a check of the task's work, and says whether the task escalated."""
        return take_verification(task, event, self.settings)

    def cancel(self, task: Task) -> None:
        """Ends the task's calls in this process, and refuses further ones."""
        task.cancelled = True
        self._sender.stop(task)

    def spending(self, task: Task) -> "Balance":
        """What the task has spent and holds, over all processes. It reads the ledger."""
        return self._ledger().balance(budget_of(task, self.settings))

    def route(self, task: Task, call: Call, *, model: str, pinned: bool = False) -> Routed:
        """Chooses a route, or raises `RouterError`. `model` names the host's own choice."""
        choosing = self._consider(task, call, model, pinned, self._balance(task))
        return choosing.routed(self.scenario.decide(choosing.baseline, **choosing.inputs))

    async def aroute(self, task: Task, call: Call, *, model: str, pinned: bool = False) -> Routed:
        balance = await asyncio.to_thread(self._balance, task)
        choosing = self._consider(task, call, model, pinned, balance)
        return choosing.routed(await self.scenario.adecide(choosing.baseline, **choosing.inputs))

    def complete(self, routed: Routed) -> "ChatCompletion":
        """Reserves, sends once and settles. To retry after a `RouterError`, route again."""
        replies: list[ChatCompletion] = list(self._results(routed, stream=False))
        return replies[0]

    async def acomplete(self, routed: Routed) -> "ChatCompletion":
        replies: list[ChatCompletion] = [r async for r in self._aresults(routed, stream=False)]
        return replies[0]

    def stream(self, routed: Routed) -> "Generator[ChatCompletionChunk]":
        """Like `complete`, from the first chunk asked for. Closing it early cancels the call."""
        return self._results(routed, stream=True)

    def astream(self, routed: Routed) -> "AsyncGenerator[ChatCompletionChunk]":
        return self._aresults(routed, stream=True)

    def close(self, timeout: float = 5) -> None:
        """Marks the calls in flight in the ledger, then cancels them. It blocks."""
        self._sender.close(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _results(self, routed: Routed, stream: bool) -> Generator[Any, None, None]:
        results: Queue[Any] = Queue()
        with self._sender.sending(routed, stream, results.put):
            while (result := results.take()[0]) is not END:
                yield result

    async def _aresults(self, routed: Routed, stream: bool) -> AsyncGenerator[Any, None]:
        results: asyncio.Queue[Any] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def emit(result: object) -> None:
            loop.call_soon_threadsafe(results.put_nowait, result)

        with self._sender.sending(routed, stream, emit):
            while (result := await results.get()) is not END:
                yield result

    def _balance(self, task: Task) -> "Balance":
        try:
            return self.spending(task)
        except StoreError as error:
            raise RouterError(Code.LEDGER_UNAVAILABLE) from error

    def _consider(
        self, task: Task, call: Call, model: str, pinned: bool, balance: "Balance"
    ) -> "_Choosing":
        settings = self.settings
        if model not in settings.routes:
            raise InputError(f"unknown route {model!r}; {suggestion(model, [*settings.routes])}")
        measured = measure(call)
        check_may_call(task, measured.step, settings)
        situation = Situation(settings, task, measured, balance, model)
        offers = situation.offers()
        best = {settings.routes[o.name].tier: o for o in reversed(offers) if o.refusal is None}
        inputs = inputs_for(self.scenario, question.inputs, task, settings, best, pinned)
        refs = {"step": measured.step, "attempt": task.attempts.get(measured.step, 0) + 1}
        # So that a label given by the task's id reaches the call that chose its route.
        subject = task.id if task.undecided and not pinned else f"{task.id}/{measured.step}"
        inputs |= {"subject": subject, "unit": task.id, "workspace": task.workspace, "refs": refs}
        return _Choosing(situation, call, pinned, task.version, offers, best, inputs)


class _Choosing(NamedTuple):
    """A call that waits for the layer's decision. `best` is each tier's preferred open route."""

    situation: Situation
    call: Call
    pinned: bool
    task_version: tuple[int, int]
    offers: list[Offer]
    best: dict[Tier, Offer]
    inputs: Inputs

    @property
    def baseline(self) -> str:
        return self.situation.settings.routes[self.situation.model].tier.value

    def routed(self, decision: "Decision[str]") -> Routed:
        situation, best = self.situation, self.best
        if self.pinned or decision.mode is not Mode.ACTIVE:
            offers = [situation.hosts_offer()]
        elif best:
            offers = [best.get(Tier(decision.value)) or next(iter(best.values()))]
        else:
            offers = self.offers
        if (offer := offers[0]).refusal:
            error = none_left(offers)
            decision.not_applied(value=error.code.value)
            raise error
        return Routed(
            name=offer.name,
            decision=decision,
            worst_case_micros=offer.worst_case_micros,
            keep_micros=offer.keep_micros,
            pinned=self.pinned,
            task=situation.task,
            task_version=self.task_version,
            settings=situation.settings,
            call=self.call,
            measured=situation.call,
        )
