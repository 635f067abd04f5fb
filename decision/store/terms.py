"""A policy as it is stored.

A margin in cost has a key of its own. So it is never taken for one in accuracy: not by release
0.1.0, and not once the costs are taken away.
"""

import json
from collections.abc import Mapping
from typing import Any

from decision.core.settings import Policy, known_part
from decision.store.rows import compact

_COST_MARGIN = "cost_margin"


def policy_columns(policy: Policy) -> dict[str, str]:
    """Release 0.1.0 rewrites `policy` without the keys that it lacks, so `terms` keeps them."""
    terms = policy.model_dump(mode="json")
    if policy.in_cost:
        terms |= {"margin": 0, _COST_MARGIN: policy.margin}
    short = {key: value for key, value in terms.items() if key != "costs"}  # They may be long.
    return {"policy": compact(short), "terms": compact(terms)}


def terms_in(policy: str, terms: str | None) -> dict[str, Any]:
    return {**json.loads(terms or "{}"), **json.loads(policy)}


def policy_from(terms: Mapping[str, Any]) -> Policy:
    policy = known_part(Policy, terms)
    if not policy.in_cost:
        return policy
    return known_part(Policy, {**terms, "margin": terms.get(_COST_MARGIN, 0)})


def restated(terms: Mapping[str, Any], own: Policy, keys: set[str]) -> Policy:
    """The stored terms, with those of these keys that `own` has written."""
    after = dict(terms)
    for key, value in own.model_dump(mode="json", exclude_unset=True, include=keys).items():
        if key == "guardrails":
            value = terms.get(key, {}) | value
        after[_COST_MARGIN if key == "margin" and own.in_cost else key] = value
    return policy_from(after | own.model_dump(include={"provider", "confidence_threshold"}))
