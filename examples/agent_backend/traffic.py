"""Generated traffic. The same seed gives the same calls, so runs can be compared."""

import random
from datetime import datetime, timedelta

from sqlalchemy import select

from decision.agents.goal import CONTINUE, RETRY, Evaluation
from decision.agents.routing import code_of
from examples.agent_backend.backend import Backend, attempt_of
from examples.agent_backend.tables import AgentRow, GoalRow, PlanRow, TaskRow

_START = datetime(2030, 1, 1)
_AGENTS = {
    "Billing": ("invoices and refunds", ["invoices"]),
    "Stock": ("what is in the warehouse", ["pallets"]),
}
# What a step adds up, and who should take it. The legacy router knows only the tags.
_TOPICS = {"invoices": "Billing", "refunds": "Billing", "pallets": "Stock", "visitors": None}
_POOR_REPLIES = ("", "TODO", "Which month do you mean?", "Sorry, I could not open the file.")


def run_traffic(backend: Backend, plans: int, seed: int = 0) -> None:
    """For each plan: a goal's turns, three routed steps, their model calls and their results."""
    chance = random.Random(seed)
    agent_ids = _hire(backend)
    for _ in range(plans):
        goal, plan = GoalRow(turn_budget=chance.randint(2, 6)), PlanRow(goal="Close the month")
        with backend.sessions.begin() as session:
            session.add_all([goal, plan])
        _pursue(backend, goal.id, chance)
        topics = chance.choices(list(_TOPICS), k=3)
        sums = [chance.sample(range(1, 100), chance.choice([2, 2, 2, 3, 5])) for _ in topics]
        steps = [
            f"Add up the {t} of {' + '.join(map(str, s))}"
            for t, s in zip(topics, sums, strict=True)
        ]
        for index, task_id in enumerate(backend.assign(plan.id, steps)):
            right_agent = code_of(agent_ids.get(_TOPICS[topics[index]] or ""))
            backend.routing.scenario.label(right_agent, subject=f"{plan.id}/{index + 1}")
            _carry_out(backend, task_id, sums[index], chance)


def _hire(backend: Backend) -> dict[str, int]:
    with backend.sessions.begin() as session:
        if not session.scalar(select(AgentRow.id)):
            for name, (description, tags) in _AGENTS.items():
                session.add(AgentRow(name=name, description=description, tags=tags))
        return {agent.name: agent.id for agent in session.scalars(select(AgentRow))}


def _pursue(backend: Backend, goal_id: int, chance: random.Random) -> None:
    for turn in range(4):
        done, stale = turn == 3, chance.random() < 0.2
        evaluation = Evaluation(
            "completed" if done else "continue",
            completed=done,
            model="simulated-judge",
            calls=1,
            score=turn / 3,
            revision=0 if stale else 1,
        )
        answer = backend.follow_up(goal_id, evaluation, _START + timedelta(minutes=5 * turn))
        if answer in ("COMPLETE", "STOP"):
            return
        backend.goals.scenario.label(RETRY if stale else CONTINUE, subject=goal_id)


def _carry_out(backend: Backend, task_id: int, numbers: list[int], chance: random.Random) -> None:
    with backend.sessions() as session:
        attempt = attempt_of(session.get_one(TaskRow, task_id))
    right = f"The total is {sum(numbers)}."
    reply = backend.work(task_id, right.__eq__, simple=len(numbers) <= 3)
    backend.router.scenario.label("economy" if len(numbers) == 2 else "strong", subject=task_id)
    if chance.random() < 0.25:
        reply = chance.choice(_POOR_REPLIES)
    if chance.random() < 0.1:
        with backend.sessions.begin() as session:
            session.get_one(TaskRow, task_id).dispatch_count += 1
    backend.hand_in(task_id, attempt, reply)
    backend.workers.scenario.label(reply == right, subject=task_id)
