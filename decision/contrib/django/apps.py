"""Listing `decision.contrib.django` in `INSTALLED_APPS` adds `manage.py decision`."""

from django.apps import AppConfig


class DecisionConfig(AppConfig):  # type: ignore[misc]
    name = "decision.contrib.django"
    label = "shadow_decision"  # The project may well have an app of its own called `decision`.
