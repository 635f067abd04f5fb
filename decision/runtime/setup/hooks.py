"""What a framework knows about a call, so that the caller need not say it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(slots=True)
class Hooks:
    """One for each layer, filled in by `decision.contrib`. Each runs on the caller's thread."""

    refs: Callable[[], Mapping[str, object] | None] | None = None
    """The refs of a call that gives none."""

    session: Callable[[object], object] | None = None
    """From what `applied` was given, perhaps `None`, to the transaction to follow."""

    starting: Callable[[], None] = lambda: None
    """Called before the layer's threads are looked for, and started."""
