"""The backend's own tables. The layer knows none of them."""

from datetime import datetime

from sqlalchemy import JSON, ForeignKey, String, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    type_annotation_map = {str: String(200)}  # noqa: RUF012

    id: Mapped[int] = mapped_column(primary_key=True)


class AgentRow(Base):
    __tablename__ = "agent"

    name: Mapped[str]
    description: Mapped[str]
    tags: Mapped[list[str]] = mapped_column(JSON, default=list)
    workspace: Mapped[str] = mapped_column(default="default")
    enabled: Mapped[bool] = mapped_column(default=True)


class GoalRow(Base):
    __tablename__ = "goal"

    status: Mapped[str] = mapped_column(default="active")
    revision: Mapped[int] = mapped_column(default=1)
    criteria: Mapped[str] = mapped_column(Text, default="[]")
    turns_used: Mapped[int] = mapped_column(default=0)
    turn_budget: Mapped[int] = mapped_column(default=10)
    agent_calls: Mapped[int] = mapped_column(default=0)
    eval_calls: Mapped[int] = mapped_column(default=0)
    call_budget: Mapped[int] = mapped_column(default=100)
    last_followup_at: Mapped[datetime | None]


class FollowupRow(Base):
    __tablename__ = "followup"

    goal_id: Mapped[int] = mapped_column(ForeignKey("goal.id"))
    turn: Mapped[int]


class PlanRow(Base):
    __tablename__ = "plan"

    workspace: Mapped[str] = mapped_column(default="default")
    goal: Mapped[str] = mapped_column(Text)


class TaskRow(Base):
    """A step of a plan. With no owner, the agent that made the plan carries it out."""

    __tablename__ = "task"

    plan_id: Mapped[int] = mapped_column(ForeignKey("plan.id"))
    text: Mapped[str] = mapped_column(Text)
    owner_id: Mapped[int | None]
    dispatch_count: Mapped[int] = mapped_column(default=1)
    conversation: Mapped[str]
    needs_approval: Mapped[bool] = mapped_column(default=False)
    status: Mapped[str] = mapped_column(default="RUNNING")
    result: Mapped[str | None] = mapped_column(Text)


class ModelCallRow(Base):
    __tablename__ = "model_call"

    task_id: Mapped[int] = mapped_column(ForeignKey("task.id"))
    route: Mapped[str]
    cost_micros: Mapped[int]
