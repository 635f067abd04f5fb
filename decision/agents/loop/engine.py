"""The loop itself: verify, observe, pick, check, execute."""

import asyncio
import inspect
import math
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import islice
from typing import Any

from decision import Choice, Decision, DecisionLayer, Scenario
from decision.agents.hosts import AsyncFunctionError, Host, awaiting, blocking, finish
from decision.agents.loop import picks
from decision.agents.loop.context import Context, as_json_data, check_context, check_request
from decision.agents.loop.journal import FilePath, Journal, writable
from decision.agents.loop.repeats import action_state
from decision.agents.loop.result import Action, Call, Executed, Result, Status, Stop
from decision.agents.loop.task import NEEDS_REVIEW, Candidate, Limits, NotExecutedError, Task, Tool


class DecisionLoop:
    """Declares the scenario that holds the loop's picks. Build one, and run many tasks on it."""

    def __init__(
        self, layer: DecisionLayer, name: str = "DECISION_LOOP", *, limits: Limits | None = None
    ) -> None:
        self.limits = limits or Limits()
        self.scenario: Scenario[str] = layer.scenario(
            name, picks.DECLARED, default_threshold=self.limits.probability
        )

    def run(
        self,
        task: Task,
        *,
        journal: FilePath | None = None,
        subject: str | int | None = None,
        workspace: str | None = None,
    ) -> Result:
        """Works until the task's verifier is satisfied or something stops it.

        Raises only for a wrong task, a journal that cannot be created, or Ctrl-C.
        """
        decide = partial(self.scenario.decide, subject=subject, workspace=workspace)
        return finish(_Run(self, task, _Ports(blocking, blocking, decide), journal).result())

    async def arun(
        self,
        task: Task,
        *,
        journal: FilePath | None = None,
        subject: str | int | None = None,
        workspace: str | None = None,
    ) -> Result:
        decide = partial(self.scenario.adecide, subject=subject, workspace=workspace)
        ports = _Ports(awaiting, asyncio.to_thread, decide)
        return await _Run(self, task, ports, journal).result()


@dataclass(frozen=True, slots=True)
class _Ports:
    """All that differs between a sync and an async host."""

    host: Host
    disk: Host
    decide: Callable[..., Any]


@contextmanager
def _failing_as(reason: str) -> Iterator[None]:
    """An error in the host's code ends the run. Its message may be private, so it is dropped."""
    try:
        yield
    except AsyncFunctionError:
        raise
    except Exception as error:
        raise Stop(Status.FAILED, reason, error=type(error).__name__) from None


class _Run:
    def __init__(
        self, loop: DecisionLoop, task: Task, ports: _Ports, journal: FilePath | None
    ) -> None:
        self.id = uuid.uuid4().hex
        self.scenario, self.limits, self.task = loop.scenario, loop.limits, task
        self.host, self.disk, self.decide = ports.host, ports.disk, ports.decide
        self.deadline = time.monotonic() + loop.limits.seconds
        self.tools = {tool.name: tool for tool in task.tools}
        self.tool_question = picks.tool_question(task.tools)
        self.context = Context(task)
        self.actions: list[Action] = []
        self.executed: list[Executed] = []
        self.calls: list[Call] = []
        self.seen: set[Hashable] = set()
        self.pending: Action | None = None
        self.open_decisions: list[Decision[str]] = []
        self.journal = None if journal is None else Journal(journal)

    @property
    def step(self) -> int:
        return len(self.actions) + 1

    async def result(self) -> Result:
        try:
            await self.note("started", run_id=self.id, **self.context.given)
            while True:
                await self.take_step()
        except Stop as stop:
            return await self.conclude(stop)
        finally:
            if self.journal:
                self.journal.close()

    async def conclude(self, stop: Stop) -> Result:
        for decision in self.open_decisions:
            decision.not_applied(value=stop.status.name)
        # The run's outcome is known, and a full disk must not hide it.
        with suppress(Stop):
            await self.note("ended", status=stop.status, reason=stop.reason, details=stop.details)
        return Result(
            run_id=self.id,
            status=stop.status,
            reason=stop.reason,
            details=stop.details,
            actions=tuple(self.actions),
            pending=self.pending,
            calls=tuple(self.calls),
        )

    async def take_step(self) -> None:
        with _failing_as("verify_error"):
            verified = await self.consult(self.task.verify)
        if verified is True:
            raise Stop(Status.DONE, "verified")
        if self.step > self.limits.steps:
            raise Stop(Status.MAX_STEPS, "step_limit", limit=self.limits.steps)
        observation = await self.observe()
        steps_left = self.limits.steps - len(self.actions)
        context = self.context.project(observation, steps_left, self.seconds_left())
        tool = self.tools[await self.pick(self.tool_question, context, picks.TOOL_SELECTION)]
        bound: dict[str, Candidate] = {}
        for name in tool.parameters:
            bound[name] = await self.bind(tool, name, bound, context)
        action = self.pending = Action(self.step, tool.name, _refs(bound))

        state = action_state(observation, tool.name, bound)
        if state in self.seen:
            raise Stop(Status.BLOCKED, "repeated_action_state")
        self.seen.add(state)
        await self.clear(tool, action, observation)
        await self.execute(tool, action, _values(bound), observation)

    async def consult(self, function: Callable[..., Any], *arguments: object) -> Any:
        if _needs_results(function, len(arguments)):
            return await self.host(function, *arguments, results=tuple(self.executed))
        return await self.host(function, *arguments)

    async def observe(self) -> Any:
        with _failing_as("observe_error"):
            return as_json_data(await self.consult(self.task.observe))

    async def bind(
        self, tool: Tool, name: str, bound: dict[str, Candidate], context: dict[str, Any]
    ) -> Candidate:
        parameter, most = tool.parameters[name], self.limits.candidates
        with _failing_as("candidates_error"):
            offered = await self.consult(parameter.candidates, _values(bound))
            candidates: list[Candidate] = list(islice(offered, most + 1))
        if not 0 < len(candidates) <= most:
            reason = "too_many_candidates" if candidates else "no_candidates"
            raise Stop(Status.NEEDS_CONTEXT, reason, tool=tool.name, parameter=name)
        with _failing_as("invalid_candidates"):
            question = picks.parameter_question(parameter.prompt, candidates)
        selection = {
            "tool": tool.name,
            "parameter": name,
            "bound": {n: {"ref": c.ref, "description": c.description} for n, c in bound.items()},
        }
        ref = await self.pick(question, context | selection, picks.PARAMETER_SELECTION)
        return next(candidate for candidate in candidates if candidate.ref == ref)

    async def pick(self, question: Choice[str], context: dict[str, Any], stage: str) -> str:
        context = context | {"decision_stage": stage}
        call = picks.measure(self.step, question, context)
        self.calls.append(call)
        check_context(context, stage)
        check_request(call.characters, stage)
        self.ensure_may_act()
        # One rollout key, so that a run is wholly in a partial rollout or wholly out of it.
        decision = await self.host(
            self.decide,
            NEEDS_REVIEW,
            question=question,
            facts=context,
            unit=self.id,
            refs={"run": self.id, "step": str(self.step), "phase": stage},
        )
        self.calls[-1] = picks.answered(call, decision)
        self.open_decisions.append(decision)
        return picks.accepted(decision, self.limits)

    async def clear(self, tool: Tool, action: Action, observation: object) -> None:
        """The last checks. Picks and a confirmation take time, in which anything may change."""
        if tool.irreversible:
            with _failing_as("confirm_error"):
                confirmed = await self.host(self.task.confirm, action)
            if confirmed is not True:
                raise Stop(Status.NEEDS_CONFIRMATION, "irreversible_tool")
        if await self.observe() != observation:
            raise Stop(Status.STALE, "observation_changed")
        self.ensure_may_act()

    async def execute(
        self, tool: Tool, action: Action, arguments: dict[str, Any], observation: object
    ) -> None:
        await self.note("executing", **asdict(action), observation=observation)
        try:
            result = await self.host(tool.execute, **arguments)
        except AsyncFunctionError:
            raise
        except NotExecutedError as error:
            raise Stop(Status.FAILED, "tool_failed", error=type(error).__name__) from None
        except Exception as error:
            name = type(error).__name__
            raise Stop(Status.EXECUTION_UNCERTAIN, "tool_error", error=name) from None
        self.actions.append(action)
        self.executed.append(Executed(action.step, action.tool, action.arguments, result))
        self.pending = None
        while self.open_decisions:
            self.open_decisions.pop().applied()
        kept = {"result": writable(result)} if self.journal and tool.journal_result else {}
        await self.note("executed", step=action.step, **kept)
        with _failing_as("result_context_error"):
            summary = as_json_data(await self.host(tool.result_context, result))
        self.context.remember(action, summary)

    def seconds_left(self) -> int:
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise Stop(Status.BUDGET_EXCEEDED, "time_limit")
        return math.ceil(left)

    def ensure_may_act(self) -> None:
        self.seconds_left()
        picks.require_active(self.scenario.mode)

    async def note(self, event: str, **fields: object) -> None:
        if self.journal:
            with _failing_as("journal_error"):
                await self.disk(self.journal.write, {"event": event, "at": time.time(), **fields})


def _needs_results(function: Callable[..., Any], given: int) -> bool:
    """A parameter of that name that has a default is the host's own."""
    try:
        parameters = list(inspect.signature(function).parameters.values())[given:]
    except ValueError:  # A built-in that does not tell.
        return False
    return any(one.name == "results" and one.default is one.empty for one in parameters)


def _refs(bound: dict[str, Candidate]) -> dict[str, str]:
    return {name: candidate.ref for name, candidate in bound.items()}


def _values(bound: dict[str, Candidate]) -> dict[str, Any]:
    return {name: candidate.value for name, candidate in bound.items()}
