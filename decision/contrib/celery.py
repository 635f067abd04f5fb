"""Celery: a layer from the app's configuration, retries that count once, and SHADOW in workers.

Flushing when a worker's child ends needs nothing from here: every layer does it.
"""

from functools import partial
from typing import Any, Unpack
from weakref import WeakSet

from celery import Celery, current_task
from celery.exceptions import Reject

from decision.contrib.celery_broker import TASK, CeleryBroker
from decision.contrib.options import LayerOptions, settings_from
from decision.core import threads
from decision.core.errors import StoreError
from decision.core.fingerprint import digest
from decision.core.snapshot import MAX_ID_CHARS
from decision.runtime.api.layer import DecisionLayer
from decision.runtime.logs import log
from decision.runtime.setup.resolved import Parcel

__all__ = ["layer_from_app", "task_refs", "use_celery", "with_task_refs"]

_RETRY_S = 0.5
_layers: WeakSet[DecisionLayer] = WeakSet()


def layer_from_app(app: Celery, **options: Unpack[LayerOptions]) -> DecisionLayer:
    """A layer from `app.conf.decision`: a mapping, `Settings` or a YAML path.

    It is `with_task_refs`, and set to `use_celery`.
    """
    settings = settings_from(app.conf.get("decision"), "app.conf.decision")
    return use_celery(with_task_refs(DecisionLayer(settings, **options)), app)


def use_celery(layer: DecisionLayer, app: Celery) -> DecisionLayer:
    """Lets scenarios have `evaluate-in: celery`. Call it in the senders and in the workers."""
    layer._setup.hooks.broker = partial(CeleryBroker, app)
    _layers.add(layer)
    app.task(
        _evaluate,
        name=TASK,
        shared=False,
        acks_late=True,
        reject_on_worker_lost=True,
        ignore_result=True,
    )
    return layer


def _evaluate(_: str, parcel: dict[str, Any]) -> None:
    from decision.runtime.workers.batches import find

    batch = Parcel(*(parcel[name] for name in Parcel._fields))
    layers = [layer for layer in _layers if not layer._supervisor.closed]
    # A layer that lacks the code gives the batch up, so the one that has it comes first.
    layers.sort(key=lambda layer: find(layer._setup, batch.scenario, batch.code) is None)
    for layer in layers:
        try:
            if layer._supervisor.running().receiver().receive(batch):
                continue
        except StoreError as error:
            log.warning("%s: a batch goes back to the broker: %s", batch.scenario, error)
        threads.sleep(_RETRY_S)
        raise Reject(requeue=True)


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
