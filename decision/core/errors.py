"""Errors of set-up and operation. A failure at request time gives a reason instead."""


class DecisionError(Exception):
    """Base of all errors. The message is one line that names the cause and the fix."""


class ConfigError(DecisionError, ValueError):
    """The configuration, or a declaration in code, is wrong."""


class InputError(DecisionError, ValueError):
    """A file or an argument is wrong."""


class StoreError(DecisionError):
    """The database cannot be used."""


def missing_extra(feature: str, extra: str) -> ConfigError:
    """The error for a feature whose libraries are not installed."""
    return ConfigError(
        f'{feature} needs the "{extra}" extra: install decision again with [{extra}], '
        f'as in pip install ".[{extra}]" in a clone'
    )
