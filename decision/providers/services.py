"""What the layer lends to the providers that it builds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from decision.core.clock import Clock
from decision.core.errors import ConfigError
from decision.core.request import Provider

if TYPE_CHECKING:
    from decision.store.ledger import Ledger


def _no_other(name: str) -> Provider:
    raise ConfigError(f"the provider {name!r} can be found only by a layer")


@dataclass(frozen=True, slots=True)
class Services:
    """`name` is the provider's key in the configuration. The ledger's methods block.

    `provider` finds another provider by its name, or raises `ConfigError`.
    """

    name: str
    _ledger: "Ledger | Callable[[], Ledger]"
    clock: Clock
    provider: Callable[[str], Provider] = _no_other
    call_clock: Clock | None = None
    """When the call in hand was made, where that is not now: in a back-test."""
    may_be_unused: bool = False
    """Some candidates run in other processes, so what is large should wait for `warm_up()`."""

    @property
    def ledger(self) -> "Ledger":
        """Asking for it loads the store, which a child process with a free provider never does."""
        return self._ledger() if callable(self._ledger) else self._ledger


Factory = Callable[[Mapping[str, Any], Services], Provider]
"""An entry point of `decision.providers`. It is given its settings as written, less `type`."""
