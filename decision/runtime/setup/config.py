"""Reads the configuration from a file, a mapping or typed settings, and from the environment."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from decision.core.errors import ConfigError
from decision.core.settings import Settings, suggestion, validated
from decision.core.vocabulary import Mode
from decision.runtime.setup.forced import in_force

Config = str | os.PathLike[str] | Mapping[str, Any] | Settings | None

_MAX_FILE_BYTES = 4 << 20
_NOT_FROM_ENVIRONMENT = {"scenarios", "scenario_policies", "providers", "segments", "guardrails"}


def config_file(config: Config) -> Path | None:
    """The file that this configuration is read from, if any."""
    chosen = os.environ.get("DECISION_CONFIG") or None if config is None else config
    return Path(chosen) if isinstance(chosen, str | os.PathLike) else None


def load_settings(config: Config = None, *, section: str | None = None) -> Settings:
    """Variables such as `DECISION_DATABASE_URL` beat what is written."""
    if (replacement := in_force().settings) is not None:
        return replacement  # The host's own may name a file or a key that only production has.
    file = config_file(config)
    place = " ".join(filter(None, [str(file or "configuration"), section and f"({section})"]))
    if isinstance(config, Settings):
        written: Any = config.model_dump(exclude_unset=True)
    else:
        written = read_yaml(file) if file else config
        if written is not None and section:
            written = _descend(written, section, str(file or "configuration"))
    if not isinstance(written, Mapping | None):
        raise ConfigError(f"{place}: should be a mapping of keys to values, such as mode: SHADOW")
    variables = _variables()
    kept = {k: v for k, v in (written or {}).items() if str(k).replace("-", "_") not in variables}
    settings = validated(Settings, kept | variables, place)
    if "mode" in variables and settings.mode is Mode.OFF:
        return settings.model_copy(
            update={"scenarios": dict.fromkeys(settings.scenarios, Mode.OFF)}
        )
    return settings


def _variables() -> dict[str, str]:
    found = {}
    for name in Settings.model_fields.keys() - _NOT_FROM_ENVIRONMENT:
        variable = f"DECISION_{name.upper()}"
        if text := os.environ.get(variable):
            if name != "shared_database":  # It is only right or wrong beside `database-url`.
                validated(Settings, {name: text}, variable)
            found[name] = text
    return found


def read_yaml(file: Path) -> object:
    """Raises `ConfigError`, naming the file and the line."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{file}: cannot be read: {error.strerror}") from None
    if len(content) > _MAX_FILE_BYTES:
        raise ConfigError(f"{file}: is over {_MAX_FILE_BYTES >> 20} MiB, too large to be read")
    try:
        # YAML 1.2, where an unquoted OFF is a word and a repeated key is an error.
        return YAML(typ="safe", pure=True).load(content)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}, line {mark.line + 1}" if mark else file
        # What follows "with value" is the file's own text, which may hold a password.
        problem = str(getattr(error, "problem", None) or "is not YAML text; save it as UTF-8")
        problem = problem.split(" with value")[0].splitlines()[0]
        if "\N{NO-BREAK SPACE}".encode() in content:
            problem += "; the file has no-break spaces, as from a web page, so type those again"
        raise ConfigError(f"{place}: {problem}") from None


def _descend(written: object, section: str, place: str) -> object:
    for key in section.split("."):
        keys = [str(k) for k in written] if isinstance(written, Mapping) else []
        if not isinstance(written, Mapping) or key not in written:
            raise ConfigError(f"{place}: has no section {section!r}; {suggestion(key, keys)}")
        written = written[key]
    return written
