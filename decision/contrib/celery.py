"""Celery: a layer from the app's configuration, and retries that count as one observation.

Flushing when a worker's child ends needs nothing from here: every layer does it.
"""

from typing import Unpack

from celery import Celery, current_task

from decision.contrib.options import LayerOptions, settings_from
from decision.core.fingerprint import digest
from decision.core.snapshot import MAX_ID_CHARS
from decision.runtime.api.layer import DecisionLayer

__all__ = ["layer_from_app", "task_refs", "with_task_refs"]


def layer_from_app(app: Celery, **options: Unpack[LayerOptions]) -> DecisionLayer:
    """A layer `with_task_refs`, from `app.conf.decision`: a mapping, `Settings` or a YAML path."""
    settings = settings_from(app.conf.get("decision"), "app.conf.decision")
    return with_task_refs(DecisionLayer(settings, **options))


def with_task_refs(layer: DecisionLayer) -> DecisionLayer:
    """Gives `task_refs` to each call of this layer that has no `refs` of its own."""
    layer._setup.hooks.refs = task_refs
    return layer


def task_refs() -> dict[str, str | int]:
    """The running task's id as `task`, and its retry count as `attempt`. Empty outside a task."""
    task = current_task and current_task.app.current_worker_task
    if not task:
        return {}
    id_ = str(task.request.id)  # The sender may have chosen one of any length.
    return {
        "task": id_ if len(id_) <= MAX_ID_CHARS else digest(id_),
        "attempt": task.request.retries,
    }
