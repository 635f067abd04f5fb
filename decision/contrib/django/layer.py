"""Builds the layer, and keeps a test run away from its store."""

import sys
from functools import partial
from pathlib import PurePath
from typing import Unpack

from django.db.backends.signals import connection_created

from decision.contrib.django.settings import project_settings, store_alias
from decision.contrib.django.transactions import transaction_of
from decision.contrib.options import LayerOptions
from decision.runtime.api.layer import DecisionLayer
from decision.runtime.setup import forced

_MANAGERS = ("manage.py", "django-admin", "django/__main__.py")


def layer_from_settings(**options: Unpack[LayerOptions]) -> DecisionLayer:
    """A layer from the `DECISION` and `DECISION_DATABASE` settings. Raises `ConfigError`.

    Its `decision.applied()` holds only if the `atomic()` block around it commits. Under a test
    runner it has a store in memory.
    """
    if _command() == "decision":  # Else `doctor` would deploy the code that it is to check.
        forced.become_child()
    _isolate_tests()
    # A project's own runner shows itself only after the models, and so this layer, are loaded.
    connection_created.connect(_isolate_tests)
    layer = DecisionLayer(project_settings(), **options)
    hooks = layer._setup.hooks
    hooks.session = partial(transaction_of, store_alias())
    hooks.starting = _isolate_tests  # For a run that makes no database.
    # A deploy runs `migrate` with the new code, while the old code still serves.
    hooks.may_be_idle = bool(_command()) and not _command().startswith(("runserver", "test"))
    return layer


def _isolate_tests(**_: object) -> None:
    # Not `mail.outbox`, which a staging server's mail backend may make too.
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    if hasattr(state, "saved_data") or "pytest_django" in sys.modules or _command() == "test":
        forced.isolate()


def _command() -> str:
    """The management command that this process runs, if any."""
    is_managed = sys.argv[1:] and any(map(PurePath(sys.argv[0]).match, _MANAGERS))
    return sys.argv[1] if is_managed else ""
