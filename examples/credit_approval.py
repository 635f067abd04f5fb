"""A credit approval rule, with a candidate beside it and a guard that no candidate can pass.

    decision replay examples.credit_approval:approve examples/applications.csv

The parameters are columns of the Statlog German Credit data set. This shows the layer, and is no
lending policy.
"""

from decision import Boolean, DecisionLayer, Request

LARGEST_LOAN = 15_000

ACCOUNT_POINTS = {"below_0": -2, "0_to_200": -1, "200_or_more": 1, "no_account": 2}
HISTORY_POINTS = {"critical_or_other_credits": 1, "existing_paid": 0, "past_delay": 0}


def over_the_limit(request: Request) -> bool | None:
    return False if request.facts["credit_amount"] > LARGEST_LOAN else None


def scorecard(request: Request) -> bool:
    """The candidate: weighs the applicant's standing, where the legacy rule sees only the loan."""
    facts = request.facts
    points: int = (
        ACCOUNT_POINTS.get(facts["checking_status"], 0)
        + HISTORY_POINTS.get(facts["credit_history"], -2)
        + (facts["savings"] != "below_100")
        - (facts["duration_months"] > 15)
        - (facts["duration_months"] > 30)
    )
    return points > -3


layer = DecisionLayer()
approval = layer.scenario(
    "CREDIT_APPROVAL", Boolean("Is this a good credit risk?"), rule=scorecard, guard=over_the_limit
)


@approval.wrap
def approve(
    checking_status: str,
    credit_history: str,
    savings: str,
    duration_months: int,
    credit_amount: int,
) -> bool:
    """The legacy rule: small, short loans only."""
    return credit_amount <= 5000 and duration_months <= 30
