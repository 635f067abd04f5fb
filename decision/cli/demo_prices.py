"""The demo's refactor: a price function, and a rewrite of it with a planted bug."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

_PRICES = {"book": 1250, "lamp": 3990, "pen": 180}
_TAX_PERCENT = {"book": 7, "lamp": 19, "pen": 19}

Cart = dict[str, int]


@dataclass
class Quote:
    net: int
    lines: list[dict[str, Any]]


def price(order_id: int, cart: Cart) -> Quote:
    net, lines = 0, []
    for item in cart:
        cents = _PRICES[item] * cart[item]
        if cart[item] >= 10:
            cents = cents * 95 // 100
        net += cents
        lines.append({"item": item, "cents": cents, "tax": cents * _TAX_PERCENT[item] // 100})
    return Quote(net, lines)


def new_price(order_id: int, cart: Cart) -> Quote:
    lines = [_line(item, count) for item, count in cart.items()]
    return Quote(sum(line["cents"] for line in lines), lines)


def _line(item: str, count: int) -> dict[str, Any]:
    full = _PRICES[item] * count
    cents = full * 95 // 100 if count >= 10 else full
    # The bug: the tax leaves out the discount.
    return {"item": item, "cents": cents, "tax": full * _TAX_PERCENT[item] // 100}


def carts(random: Random) -> Iterator[Cart]:
    while True:
        items = random.sample(list(_PRICES), random.randint(1, 3))
        yield {item: 12 if random.random() < 0.01 else random.randint(1, 3) for item in items}
