"""A Celery task that decides, then meets a fault and is retried. It needs Redis.

celery -A examples.celery_app worker
celery -A examples.celery_app call route_ticket --args '[1, "Please refund me"]'
decision report TICKET_ROUTING
"""

from celery import Celery, Task

from decision.contrib.celery import layer_from_app
from examples.support_desk import TEAM, candidate, legacy_team

app = Celery(broker="redis://localhost")  # CELERY_BROKER_URL beats it.
app.conf.task_default_queue = "decision-example"
app.conf.decision = {"mode": "SHADOW", "database-url": "sqlite:///decision.db"}

layer = layer_from_app(app)
routing = layer.scenario("TICKET_ROUTING", TEAM, rule=candidate)


@routing.wrap(evidence="text", subject="ticket_id")
def route(ticket_id: int, text: str) -> str:
    return legacy_team(text)


@app.task(name="route_ticket", bind=True)  # type: ignore[untyped-decorator]
def route_ticket(self: Task, ticket_id: int, text: str) -> str:
    decision = route.decide(ticket_id, text)
    if self.request.retries == 0:  # Stands for a help desk that is down at the first try.
        decision.not_applied(value="DESK_DOWN")
        raise self.retry(countdown=0)
    decision.applied()
    return decision.value
