"""Which routes can take a call, and what each could cost. No I/O."""

import math
from typing import NamedTuple

from decision.agents.router.call import Measured
from decision.agents.router.errors import Code, RouterError
from decision.agents.router.settings import Route, RouterSettings, Tier, TokenBound
from decision.agents.router.task import Task
from decision.toolkit import Balance, to_micro_usd

# When no route is left, the first of these that held one back: the host can act on the early ones.
_REPORTED_FIRST = (
    Code.BUDGET_OVERRUN,
    Code.REASONING_HISTORY_INCOMPATIBLE,
    Code.BUDGET_DENIED,
    Code.NO_ELIGIBLE_ROUTE,
)

# No token is shorter than a byte. The rest is for the server's template and its prompt for tools.
_USUAL_BOUND = TokenBound(per_byte=1, fixed=2000)


class Offer(NamedTuple):
    """One route's terms for one call. `refusal` is `None` if it can take the call."""

    name: str
    worst_case_micros: int
    keep_micros: int
    refusal: Code | None
    why: str = ""


class Situation(NamedTuple):
    """All that routing looks at. `model` is the route that the host would use by itself."""

    settings: RouterSettings
    task: Task
    call: Measured
    balance: Balance
    model: str

    def hosts_offer(self) -> Offer:
        """The host's own choice answers to hard limits only."""
        return self._offer(self.model, keep_micros=0)

    def offers(self) -> list[Offer]:
        """Every route, the preferred first: the task's, the host's, then the likely cheapest."""
        routes, task = self.settings.routes, self.task
        limits = self.settings.limits_of(task.kind)
        may_escalate = task.escalations < limits.escalations
        keep_micros = to_micro_usd(limits.hold_back_usd) if may_escalate else 0
        offers = []
        for name in sorted(routes, key=self._preference):
            route = routes[name]
            if route.quality < limits.min_quality:
                offer = Offer(name, 0, 0, Code.NO_ELIGIBLE_ROUTE, "under min-quality")
            elif task.route is not None and route.rank < routes[task.route].rank:
                offer = Offer(name, 0, 0, Code.NO_ELIGIBLE_ROUTE, "below the task's route")
            else:
                offer = self._offer(name, keep_micros if route.tier is Tier.ECONOMY else 0)
            offers.append(offer)
        return offers

    def _preference(self, name: str) -> tuple[bool, bool, int]:
        route = self.settings.routes[name]
        likely = route.price.worst_case(self.call.estimated_tokens, output_limit(route, self.call))
        return name != self.task.route, name != self.model, likely

    def _offer(self, name: str, keep_micros: int) -> Offer:
        routes, call = self.settings.routes, self.call
        route = routes[name]
        output, bound = output_limit(route, call), _input_bound(route, call)
        worst = route.price.worst_case(bound, output)
        # Reasoning from before the router's first call came from the host's own model.
        author = self.task.reasoning_family or routes[self.model].family
        refusal, why = Code.NO_ELIGIBLE_ROUTE, ""
        if output > route.max_output_tokens:
            why = "over max-output-tokens"
        elif min(call.estimated_tokens, bound) + output > route.context_window:
            why = "over context-window"
        elif missing := call.capabilities.difference(route.capabilities):
            why = f"lacks {min(missing)}"
        elif denial := self.balance.denial(worst + keep_micros):
            refusal, why = Code(denial), f"needs {worst + keep_micros} micro-dollars"
        elif call.has_reasoning and route.family != author:
            refusal, why = Code.REASONING_HISTORY_INCOMPATIBLE, "of another reasoning-family"
        return Offer(name, worst, keep_micros, refusal if why else None, why)


def none_left(offers: list[Offer]) -> RouterError:
    refusals = {offer.refusal for offer in offers}
    code = next(code for code in _REPORTED_FIRST if code in refusals)
    return RouterError(code, "; ".join(f"{offer.name}: {offer.why}" for offer in offers))


def output_limit(route: Route, call: Measured) -> int:
    return call.max_output_tokens or route.max_output_tokens


def _input_bound(route: Route, call: Measured) -> int:
    """The most input tokens that can be billed. An estimate is no bound."""
    # A short link to an image can be worth thousands of tokens.
    if call.has_media:
        return route.context_window
    bound = route.token_bound or _USUAL_BOUND
    return min(route.context_window, math.ceil(call.size_bytes * bound.per_byte) + bound.fixed)
