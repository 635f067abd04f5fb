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
    folder = validated(LocalSettings, settings).model.expanduser()
    if not find_spec("numpy"):
        raise missing_extra("the local provider", "local")
    from decision.providers.local.folder import Unloaded, load
    from decision.providers.local.provider import LocalProvider

    if services.may_be_unused:
        return LocalProvider(later := Unloaded(folder), later.version, services.name)
    return LocalProvider(*load(folder), name=services.name)
