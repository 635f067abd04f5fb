"""The `local` provider: a model that `decision train` made, run in this process."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from decision.core.errors import missing_extra
from decision.core.request import Provider
from decision.core.settings import Section, validated
from decision.providers.services import Services


class LocalSettings(Section):
    """`model` is the folder that `decision train` wrote."""

    model: Path


def create(settings: Mapping[str, Any], services: Services) -> Provider:
    folder = validated(LocalSettings, settings).model
    if not find_spec("numpy"):
        raise missing_extra("the local provider", "local")
    from decision.providers.local.folder import load
    from decision.providers.local.provider import LocalProvider

    return LocalProvider(*load(folder.expanduser()), name=services.name)
