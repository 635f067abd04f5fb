"""What the integrations share."""

from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypedDict

from prometheus_client import CollectorRegistry

from decision.core.clock import Clock
from decision.core.errors import ConfigError
from decision.core.request import Provider
from decision.core.settings import Settings
from decision.runtime.setup.config import Config, config_file, load_settings, read_yaml


class LayerOptions(TypedDict, total=False):
    """As for `DecisionLayer`."""

    providers: Mapping[str, Provider] | None
    registry: CollectorRegistry | None
    context: Iterable[ContextVar[Any]]
    clock: Clock


def settings_from(config: Config, place: str, **changes: object) -> Settings:
    """A framework's setting, named `place` in errors. `changes` replace what it says."""
    file = config_file(config)
    written: Any = read_yaml(file) if file else config
    if isinstance(written, Settings):
        written = written.model_dump(exclude_unset=True)
    place = str(file or place)
    if not isinstance(written, Mapping | None):
        raise ConfigError(f"{place}: should be a mapping of keys to values, such as mode: SHADOW")
    kept = {k: v for k, v in (written or {}).items() if str(k).replace("-", "_") not in changes}
    try:
        return load_settings(kept | changes)
    except ConfigError as error:
        raise ConfigError(str(error).replace("configuration:", f"{place}:", 1)) from None
