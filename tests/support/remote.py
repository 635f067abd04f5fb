"""A layer whose provider is remote, as a user would configure it."""

from decision import Choice

TEAMS = Choice("Which team takes this ticket?", {"billing": "charges, refunds", "tech": "faults"})


def config(base_url, kind="llm", *, layer=None, **written):
    """Keywords are the provider's settings; `None` leaves one out."""
    settings = {
        "type": kind,
        "base_url": base_url,
        "model": "some-model" if kind == "llm" else None,
        "send": ["evidence", "plan"],
        "price": {"input": 1, "cached-input": 0.5, "output": 4},
        "budget": {"usd": 5},
    } | written
    provider = {k.replace("_", "-"): value for k, value in settings.items() if value is not None}
    return {"mode": "ACTIVE", "provider": "triage", "providers": {"triage": provider}} | (
        layer or {}
    )


def serve(make_layer, base_url, kind="llm", *, question=TEAMS, layer=None, **written):
    """A layer that is ready, and its one scenario."""
    made = make_layer(config(base_url, kind, layer=layer, **written))
    scenario = made.scenario("ROUTING", question)
    made.ready(timeout=30)
    return made, scenario


def records(layer):
    assert layer.flush(timeout=60)
    return list(layer.records("ROUTING"))


def money(layer):
    """What has been spent, and the notes of the open reservations."""
    ledger = layer.services.ledger
    spent = sum(balance.spent_micros for balance in ledger.balances(past=True))
    return spent, [reservation.note for reservation in ledger.pending()]
