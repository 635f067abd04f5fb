"""Lets a replay or a test take over layers that the host's own code builds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol
from weakref import WeakSet

from decision.core.clock import Clock
from decision.core.request import Provider
from decision.core.results import Result
from decision.core.settings import Settings
from decision.core.vocabulary import Mode
from decision.store.rows import Recorded

if TYPE_CHECKING:
    from decision.store.ledger.entries import Budget


@dataclass(frozen=True, slots=True)
class Forced:
    """Inside its `with` block every layer, whether built before or in it, has these settings.

    - `database_url` replaces the store; `sqlite://` gives each layer its own, in memory.
    - `mode` holds for every scenario, whatever the control state says.
    - `inline` makes a SHADOW call return only once its record is stored.
    - `lossless` samples nothing out, and makes callers wait for room in the queue.
    - `providers` maps a scenario's name to the provider that it uses.
    - `observer` is shown each record as it is made, on any thread.
    - `settings` replaces the layer's own, before the changes above.
    - `cap` is the one budget that all paid calls are charged to, since a fresh ledger knows
      nothing of what the fleet has spent.
    - `refused` is told the scenario and the cause of each `INVALID_REQUEST`.
    - `differed` is shown each record of a compared function that differs, with both results.
    - `call_clock` tells rule tables when the call in hand was made.
    """

    database_url: str | None = None
    mode: Mode | None = None
    inline: bool = False
    lossless: bool = False
    providers: Mapping[str, Provider] = field(default_factory=dict)
    observer: Callable[[Recorded], None] | None = None
    settings: Settings | None = None
    cap: "Budget | None" = None
    refused: Callable[[str, str], None] | None = None
    differed: Callable[[Recorded, Result, Result], None] | None = None
    call_clock: Clock | None = None
    is_child: bool = False

    def __enter__(self) -> None:
        _stack.append(self)
        try:
            _rebuild_all()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        _stack.pop()
        _rebuild_all()

    def apply(self, own: Settings) -> Settings:
        settings = self.settings or own
        changes: dict[str, object] = {}
        if self.database_url is not None:
            changes |= {"database_url": self.database_url, "shared_database": False}
            changes |= {"kill_file": None, "notify": ()}
        if self.mode is not None:
            changes |= {
                "mode": self.mode,
                "scenarios": dict.fromkeys(settings.scenarios, self.mode),
            }
        return settings.model_copy(update=changes)


class Supervised(Protocol):
    layer: Any
    setup: Any

    def rebuild(self) -> None: ...


open_layers: WeakSet[Supervised] = WeakSet()
_stack = [Forced()]


def in_force() -> Forced:
    return _stack[-1]


def isolate() -> None:
    """For good: outside such a block too, every layer has a store in memory, and no money."""
    from decision.store.ledger.entries import Budget

    if _stack[0].database_url is None:
        _stack[0] = Forced("sqlite://", inline=True, lossless=True, cap=Budget("sandbox", 0))
        if len(_stack) == 1:
            _rebuild_all()


def become_child() -> None:
    """For good: this process imports a host's code but is no host, so its own calls are OFF."""
    _stack[0] = Forced(is_child=True)


def _rebuild_all() -> None:
    for one in list(open_layers):
        one.rebuild()
