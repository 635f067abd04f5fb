"""The four places where the backend asks the layer.

Each decides with no transaction open, since a provider can be slow, and then commits under a lock.
"""

from collections.abc import Callable, Sequence
from datetime import datetime

from sqlalchemy import Engine, select
from sqlalchemy.orm import Session, sessionmaker

from decision import DecisionLayer
from decision.agents.goal import CONTINUE, Evaluation, Goal, GoalContinuation, record_followup
from decision.agents.router import Call, ModelRouter, RouterSettings, Verification
from decision.agents.routing import Agent, AgentRouting, Step
from decision.agents.worker import Attempt, WorkerResult, WorkerResults
from examples.agent_backend import legacy
from examples.agent_backend.tables import (
    AgentRow,
    FollowupRow,
    GoalRow,
    ModelCallRow,
    PlanRow,
    TaskRow,
)

COOLDOWN_SECONDS = 60
REPAIRS = 2


class Backend:
    def __init__(self, engine: Engine, layer: DecisionLayer, routes: RouterSettings) -> None:
        self.sessions = sessionmaker(engine, expire_on_commit=False)
        self.goals = GoalContinuation(layer)
        self.workers = WorkerResults(layer)
        self.routing = AgentRouting(layer)
        self.router = ModelRouter(layer, routes)

    def follow_up(self, goal_id: int, evaluation: Evaluation | None, now: datetime) -> str:
        """After an agent's turn: sends the next follow-up, completes the goal, or waits."""
        with self.sessions() as session:
            seen = session.get_one(GoalRow, goal_id)
        baseline = legacy.continue_goal(seen, evaluation)
        decision = self.goals.decide(
            baseline,
            _goal(seen),
            evaluation,
            now=now,
            subject=goal_id,
            refs={"turn": seen.turns_used},
        )
        with self.sessions.begin() as session:
            goal = session.get_one(GoalRow, goal_id, with_for_update=True)
            unchanged = _goal(goal) == _goal(seen)
            submitted = unchanged and decision.value == CONTINUE
            if submitted:
                goal.turns_used += 1
                goal.last_followup_at = now
                session.add(FollowupRow(goal_id=goal_id, turn=goal.turns_used))
            elif unchanged and decision.value == "COMPLETE":
                goal.status = "completed"
            record_followup(decision, session, submitted=submitted)
        return decision.value

    def assign(self, plan_id: int, steps: Sequence[str]) -> list[int]:
        """Turns a plan's steps into tasks, each with an owner, and gives their ids."""
        with self.sessions() as session:
            plan = session.get_one(PlanRow, plan_id)
            agents = _agents(session, plan.workspace)
        assignments = [
            self.routing.decide(
                legacy.pick_agent(text, agents),
                Step(text, plan_id=plan_id, id=number, goal=plan.goal, workspace=plan.workspace),
                agents,
            )
            for number, text in enumerate(steps, 1)
        ]
        with self.sessions.begin() as session:
            agents = _agents(session, plan.workspace, lock=True)
            tasks = [
                TaskRow(
                    plan_id=plan_id,
                    text=assignment.step.text,
                    owner_id=assignment.commit(agents, session),
                    conversation=f"{plan_id}-{assignment.step.id}",
                )
                for assignment in assignments
            ]
            session.add_all(tasks)
        return [task.id for task in tasks]

    def work(self, task_id: int, verify: Callable[[str], bool], *, simple: bool) -> str:
        """Has a model carry out a task, and repair what does not pass `verify`."""
        with self.sessions() as session:
            row = session.get_one(TaskRow, task_id)
        facts = {"simple": simple, "local": True, "enough_information": True}
        task = self.router.start(task_id, row.text, language="en", facts=facts)
        messages = [{"role": "user", "content": row.text}]
        for step in range(1 + REPAIRS):
            routed = self.router.route(task, Call(messages, step=step), model=legacy.MODEL)
            reply = self.router.complete(routed).choices[0].message.content or ""
            with self.sessions.begin() as session:
                cost = routed.cost_micros
                session.add(ModelCallRow(task_id=task_id, route=routed.name, cost_micros=cost))
            passed = verify(reply)
            self.router.verified(task, Verification(f"check-{step}", f"repair-{step}", passed))
            if passed:
                break
            messages.append({"role": "assistant", "content": reply})
            messages.append({"role": "user", "content": "That did not pass. Try again."})
        return reply

    def hand_in(self, task_id: int, attempt: Attempt, reply: str) -> None:
        """Ends a task with a worker's reply, unless it has been given to someone else."""
        with self.sessions() as session:
            text = session.get_one(TaskRow, task_id).text
        result = WorkerResult(text, reply, asks_clarification=reply.rstrip().endswith("?"))
        review = self.workers.decide(
            legacy.accept_result(reply),
            result,
            attempt,
            subject=task_id,
            refs={"attempt": attempt.dispatch_count},
        )
        with self.sessions.begin() as session:
            task = session.get_one(TaskRow, task_id, with_for_update=True)
            current = attempt_of(task) if task.status == "RUNNING" else None
            if end := review.commit(current, session, needs_approval=task.needs_approval):
                task.status, task.result = end.value, reply


def attempt_of(task: TaskRow) -> Attempt:
    return Attempt(task.owner_id, task.dispatch_count, task.conversation)


def _goal(row: GoalRow) -> Goal:
    return Goal(
        status=row.status,
        persistent=False,
        auto_followup=True,
        turns_used=row.turns_used,
        turn_budget=row.turn_budget,
        agent_calls=row.agent_calls,
        eval_calls=row.eval_calls,
        call_budget=row.call_budget,
        criteria=row.criteria,
        cooldown_seconds=COOLDOWN_SECONDS,
        last_followup_at=row.last_followup_at,
        revision=row.revision,
    )


def _agents(session: Session, workspace: str, *, lock: bool = False) -> list[Agent]:
    query = select(AgentRow).where(AgentRow.workspace == workspace).order_by(AgentRow.id)
    # A shared lock: plans commit side by side, and disabling an agent waits for them.
    rows = session.scalars(query.with_for_update(read=True) if lock else query)
    return [
        Agent(r.id, r.name, r.description, tags=r.tags, workspace=r.workspace, enabled=r.enabled)
        for r in rows
    ]
