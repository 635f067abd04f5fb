"""The demo's backend: a shop with two judgments, and generated traffic whose truth is known."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Any

from decision.core.questions import Boolean, Choice
from decision.core.request import Proposal, Provider, Request

if TYPE_CHECKING:
    from decision.runtime.api.layer import DecisionLayer

REFUNDS = "REFUND_APPROVAL"
TEAMS = {
    "billing": "charges, invoices, refunds",
    "tech": "faults in the app",
    "shipping": "parcels and delivery",
    "account": "signing in, personal details",
}

_TICKETS = {
    "billing": (
        "I was charged twice",
        "please refund my order",
        "the invoice is wrong",
        "my card was billed again",
        "the delivery fee on my invoice is too high",
    ),
    "tech": (
        "the app shows an error",
        "checkout will crash every time",
        "the page is blank",
        "search is broken",
        "the refund button shows an error",
        "the invoice page is blank",
    ),
    "shipping": (
        "my parcel is late",
        "the delivery never came",
        "the courier left no note",
        "the box arrived broken",
        "where is my parcel",
    ),
    "account": (
        "I forgot my password",
        "I cannot log in",
        "please change my email",
        "close my account",
        "my password gives an error",
    ),
}
_OPENINGS = ("", "Hello, ", "Urgent: ", "Hi again, ")

_WEIGHTS = {
    "billing": {"charged": 3, "billed": 3, "invoice": 1, "refund": 1, "fee": 2},
    "tech": {"error": 2, "crash": 3, "blank": 3, "broken": 1},
    "shipping": {"parcel": 3, "delivery": 1, "courier": 3},
    "account": {"password": 3, "log": 3, "email": 3, "account": 3},
}

_LIMITS = {"free": 200, "pro": 205}

Call = tuple[dict[str, Any], Any]
"""A function's arguments, and the answer that is right."""


def weighted_words(request: Request) -> Proposal | None:
    """A good candidate, though not a perfect one."""
    words = request.evidence.lower().split()
    scores = {team: sum(known.get(w, 0) for w in words) for team, known in _WEIGHTS.items()}
    team = max(scores, key=scores.__getitem__)
    return (
        Proposal(team, 0.7 + 0.28 * scores[team] / sum(scores.values())) if scores[team] else None
    )


def by_amount_alone(request: Request) -> bool:
    """A rewrite that knows the pro plan's higher limit, and forgot those who ask too often."""
    return bool(request.facts["amount"] <= _LIMITS[request.facts["plan"]])


def by_amount_and_history(request: Request) -> bool:
    """The rewrite, once it is fixed."""
    return by_amount_alone(request) and request.facts["recent_refunds"] <= 2


def routing_on(layer: "DecisionLayer") -> Any:
    question = Choice("Which team takes this ticket?", TEAMS)
    scenario = layer.scenario("TICKET_ROUTING", question, rule=weighted_words)
    return scenario.wrap(evidence="text", subject="id")(route)


def refunds_on(layer: "DecisionLayer", rule: Provider) -> Any:
    scenario = layer.scenario(REFUNDS, Boolean("Approve this refund?"), rule=rule)
    return scenario.wrap(subject="id")(approve)


def route(id: str, text: str, plan: str) -> str:
    """The legacy router."""
    if any(word in text for word in ("refund", "charged", "invoice")):
        return "billing"
    if any(word in text for word in ("parcel", "delivery", "box")):
        return "shipping"
    return "account" if "password" in text or "account" in text else "tech"


def approve(id: str, amount: int, recent_refunds: int, plan: str) -> bool:
    """The legacy approval rule."""
    return amount <= 200 and recent_refunds < 3


def tickets(random: Random) -> Iterator[Call]:
    for number in count(1):
        team = random.choice(list(_TICKETS))
        text = random.choice(_OPENINGS) + random.choice(_TICKETS[team])
        yield {"id": f"ticket-{number}", "text": text, "plan": _plan(random)}, team


def refund_requests(random: Random) -> Iterator[Call]:
    for number in count(1):
        amount = random.randint(5, 220)
        recent = 4 if random.random() < 0.027 else random.randint(0, 2)
        plan = _plan(random)
        deserved = amount <= _LIMITS[plan] and (recent < 3 or random.random() < 0.05)
        facts = {"amount": amount, "recent_refunds": recent, "plan": plan}
        yield {"id": f"refund-{number}", **facts}, deserved


def _plan(random: Random) -> str:
    return random.choice(("free", "free", "pro"))
