"""A keyword ticket router, with a candidate beside it.

    decision replay examples.ticket_router:route examples/tickets.csv

The teams are the ten domains of the CLINC150 data set, and `oos` for a ticket that is out of scope.
"""

import re

from decision import Choice, DecisionLayer, Proposal, Request

TEAMS = {
    "banking": "accounts, transfers, bills",
    "credit_cards": "cards, limits, rewards, credit scores",
    "travel": "flights, hotels, visas, languages",
    "auto_and_commute": "cars, fuel, traffic, directions",
    "kitchen_and_dining": "recipes, nutrition, restaurants",
    "home": "music, lists, reminders, calendars, orders",
    "work": "pay, taxes, insurance, time off, meetings",
    "utility": "time, weather, alarms, calls, spelling, sums",
    "small_talk": "greetings, jokes, questions about the assistant",
    "meta": "the assistant's settings; yes, no and cancel",
    "oos": "none of these",
}

KEYWORDS = {
    "banking": ("bank", "account", "bill", "transfer", "balance"),
    "credit_cards": ("card", "credit", "apr"),
    "travel": ("flight", "hotel", "travel", "visa", "luggage"),
    "auto_and_commute": ("car", "gas", "tire", "traffic", "oil"),
    "kitchen_and_dining": ("recipe", "cook", "restaurant", "reservation", "calories"),
    "home": ("list", "song", "remind", "calendar", "order"),
    "work": ("pto", "tax", "meeting", "insurance", "paid"),
    "utility": ("time", "alarm", "weather", "call", "spell"),
    "small_talk": ("joke", "hello", "thank", "your name"),
    "meta": ("cancel", "repeat", "volume", "language", "settings"),
}

# What the candidate knows beyond the legacy keywords.
MORE_WORDS = {
    "banking": "checking savings routing pin transaction fraud fraudulent spend spent checkbook",
    "credit_cards": "reward point limit score declined mastercard amex expire expiration",
    "travel": "airline plug socket timezone vaccine vaccination shot exchange translate carry trip",
    "auto_and_commute": "mpg mileage fuel tank uber direction battery jump maintenance location",
    "kitchen_and_dining": "meal ingredient substitute nutrition nutritional table review dinner",
    "home": "playlist music shopping reminder todo package thermostat",
    "work": "taxe vacation paycheck payday salary income 401k w2 deposit holiday benefit",
    "utility": "timer coin dice roll text definition define date phone convert spelled",
    "small_talk": "hobby hobbie pet bot robot goodbye bye hi fact funny life",
    "meta": "accent whisper voice speak slower faster sync reset factory yes maybe",
}
WORDS = {team: {*KEYWORDS[team], *MORE_WORDS[team].split()} for team in KEYWORDS}


def by_whole_words(request: Request) -> Proposal | None:
    """The candidate: the team with the most whole words in the text, where one team leads."""
    found = re.findall(r"\w+", request.evidence.lower())
    words = {*found, *(word.removesuffix("s") for word in found)}
    votes = sorted((len(words & known), team) for team, known in WORDS.items())
    (second, _), (most, team) = votes[-2:]
    if most == second:
        return None
    return Proposal(team, 0.95 if most - second > 1 else 0.8)


layer = DecisionLayer()
routing = layer.scenario(
    "TICKET_ROUTING", Choice("Which team takes this ticket?", TEAMS), rule=by_whole_words
)


@routing.wrap(evidence="text", subject="ticket_id")
def route(text: str, ticket_id: str | None = None) -> str:
    """The legacy router: the first team with a keyword anywhere in the text."""
    lowered = text.lower()
    for team, keywords in KEYWORDS.items():
        if any(keyword in lowered for keyword in keywords):
            return team
    return "oos"
