"""A call leaves the same record wherever it is evaluated."""

import asyncio
from dataclasses import fields, replace
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.layers import stored_reasons, stored_records
from tests.support.workers import imported, notes, write_shop

SHOP = """
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from decision import Boolean, Proposal

class Tier(Enum):
    FREE = "free"
    PRO = "pro"

@dataclass
class Order:
    total: Decimal
    tier: Tier

    def is_large(self):
        return self.total > 100

def rule(request):
    Path(f"ran-in-{os.getpid()}").touch()
    if request.facts.get("breaks"):
        raise KeyError("a secret")
    if tenant.get() == "acme":
        return "old"
    return Proposal("new", 0.9, why="large") if request.facts["order"].is_large() else None

def vip(request):
    return "old" if request.subject == "vip" else None

async def later(request):
    await asyncio.sleep(0.001)
    return Tier.PRO

def new_price(order, *, tax=0):
    return {"total": order.total + tax + (order.tier is Tier.PRO), "tier": order.tier}

async def new_quote(order):
    await asyncio.sleep(0.001)
    return order.total

policies = {"OWN": {"provider": "own"}, "RULE": {"segments": ["plan"]}}
layer = new_layer(capture={"rest": 1}, scenario_policies=policies)
ruled = layer.scenario("RULE", WAY, rule=rule, guard=vip, challengers={"v2": lambda r: "new"})
owned = layer.scenario("OWN", WAY)
tiers = layer.scenario("TIER", Choice("Which tier?", Tier), rule=later)

@layer.compare(new_price, subject=lambda order, tax=0: order.tier.value)
def price(order, *, tax=0):
    if order.total < 0:
        raise ValueError("a secret")
    return {"total": order.total + tax, "tier": order.tier}

@layer.compare(new_quote, question=Boolean("Large?"), answer=lambda total: total > 100)
async def quote(order):
    return order.total * 2

layer.ready()
owned.decide("old", subject="at import")
"""
NAMES = ["RULE", "OWN", "TIER", "PRICE", "QUOTE"]


def traffic(shop):
    large, small = shop.Order(Decimal(500), shop.Tier.PRO), shop.Order(Decimal(60), shop.Tier.FREE)
    shop.ruled.label("new", subject="early")
    shop.ruled.decide("old", facts={"order": large, "plan": "pro"}, subject="early")
    made = shop.ruled.decide("old", facts={"order": large}, workspace="w", refs={"run": 7})
    shop.ruled.label("old", id=made.id, workspace="w")
    made.applied()
    for _ in range(2):  # The second is a retry.
        shop.ruled.decide("old", facts={"order": large}, subject="twice")
        assert shop.layer.flush(120)
    shop.ruled.decide("old", facts={"order": small})
    shop.ruled.decide("new", facts={"order": small}, subject="vip")
    shop.ruled.decide("old", facts={"breaks": True})
    token = shop.tenant.set("acme")
    shop.ruled.decide("new", facts={"order": large})
    shop.tenant.reset(token)
    shop.owned.decide("a", question=shop.Choice("Which?", ["a", "new"]))
    shop.tiers.decide(shop.Tier.FREE)
    shop.tiers.decide(shop.Tier.FREE, question=shop.Choice("Which now?", shop.Tier))
    shop.price(large, tax=2), shop.price(small)
    with pytest.raises(ValueError):
        shop.price(shop.Order(Decimal(-1), shop.Tier.FREE))
    asyncio.run(shop.quote(small)), asyncio.run(shop.quote(large))
    assert shop.layer.flush(120)


def vars_of(case):
    return {field.name: getattr(case, field.name) for field in fields(case)}


def evidence(layer):
    blank = dict.fromkeys(["id", "created_at", "duration_ms"])
    found = {"notes": {kind for kind, _ in notes(layer, "RULE")}}
    for name in NAMES:
        records = stored_records(layer, name, workspace=None)
        found[name] = sorted(str(replace(one, **blank)) for one in records)
        cases = layer.cases(name, workspace=None)
        found[name, "cases"] = sorted(str(dict(vars_of(one), id=0, created_at=0)) for one in cases)
        found[name, "counts"] = stored_reasons(layer, name), layer.report(name).retried
    return found


@pytest.fixture
def in_threads(tmp_path):
    write_shop(SHOP, f"sqlite:///{tmp_path / 'threads.db'}")
    with imported() as shop:
        traffic(shop)
        found = evidence(shop.layer)
    assert (
        all(found[name] and found[name, "cases"] for name in NAMES) and found["RULE", "counts"][1]
    )
    [own] = Path().glob("ran-in-*")
    own.unlink()
    return found, own


def test_children_leave_the_evidence_that_threads_do(in_threads, in_children):
    shop, (expected, own) = in_children(SHOP), in_threads
    traffic(shop)
    assert evidence(shop.layer) == expected
    assert not own.exists()


def test_celery_leaves_the_evidence_that_threads_do(in_threads, in_celery, broker):
    shop, (expected, own) = in_celery(SHOP), in_threads
    path = Path("shop.py")
    path.write_text(path.read_text().replace('owned.decide("old", subject="at import")', ""))
    broker.start_worker()
    traffic(shop)
    assert evidence(shop.layer) == expected
    assert not own.exists()
