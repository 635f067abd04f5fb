"""What a scenario and its wrapped functions share: the way to their intake in this process."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from decision.core.vocabulary import Mode
from decision.runtime.logs import cause, log
from decision.runtime.process.shutdown import hold_if_terminated
from decision.runtime.setup.plan import Plan

if TYPE_CHECKING:
    from decision.runtime.process.process import Process
    from decision.runtime.serving.intake import Intake


class Handle:
    """`off` is all that a call reads while the scenario is OFF by configuration, or closed."""

    __slots__ = ("_inside", "_running", "_wrapped", "intake", "off", "plan", "scenario")

    def __init__(
        self, plan: Plan, running: Callable[[], "Process"], wrapped: Callable[[str], None]
    ) -> None:
        self._wrapped = wrapped
        self.scenario: object = None
        self._running, self._inside = running, plan.definition.inside
        self.use(plan)

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self.scenario, "_handle")

    def use(self, plan: Plan) -> None:
        self.plan, self.off = plan, plan.main.mode is Mode.OFF or plan.forced.is_child
        self.intake: Intake | None = None

    def wraps(self, function: object) -> None:
        """Makes a legacy function part of what the evidence is about."""
        if (not self.off or self.plan.forced.is_child) and self.plan.definition.legacy.add(
            function
        ):
            self._wrapped(self.plan.main.scenario)

    def current(self) -> "Intake | None":
        """`None` if this call is OFF. The first call in each process starts the layer's threads."""
        intake = self.intake
        if intake is None or not intake.here[0]:
            if hold_if_terminated():
                return None
            name = self.plan.main.scenario
            try:
                intake = self.intake = self._running().intake(name)
            except Exception as error:
                self.off = True
                log.error("%s is OFF, since the layer could not start: %s", name, cause(error))
                return None
        return None if intake.off or self._inside.get() else intake
