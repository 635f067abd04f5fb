"""Django: a layer from the project's settings, whose outcomes follow `atomic()`."""

from decision.contrib.django.layer import layer_from_settings

__all__ = ["layer_from_settings"]
