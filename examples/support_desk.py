"""The judgment that the FastAPI, Django and Celery examples share."""

from decision import Choice, Request

TEAM = Choice("Which team takes this ticket?", {"billing": "charges, refunds", "tech": "faults"})


def legacy_team(text: str) -> str:
    return "billing" if "charge" in text.lower() else "tech"


def candidate(request: Request) -> str:
    """It also knows that refunds and invoices are about money."""
    text = request.evidence.lower()
    return "billing" if any(word in text for word in ("charge", "refund", "invoice")) else "tech"
