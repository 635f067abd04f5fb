"""A FastAPI backend with a wrapped judgment, labels and /metrics.

uvicorn examples.fastapi_app:app
curl localhost:8000/tickets --json '{"id": 1, "text": "Please refund me"}'
curl -X PUT localhost:8000/tickets/1/team/billing
decision report TICKET_ROUTING
"""

import os
from typing import Literal

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from pydantic import BaseModel

from decision import DecisionLayer
from examples.support_desk import TEAM, candidate, legacy_team

app = FastAPI()
layer = DecisionLayer()
routing = layer.scenario("TICKET_ROUTING", TEAM, rule=candidate)


class Ticket(BaseModel):
    id: int
    text: str


@routing.wrap(evidence="text", subject="ticket_id")
async def route(ticket_id: int, text: str) -> str:
    return legacy_team(text)


@app.post("/tickets")
async def open_ticket(ticket: Ticket) -> dict[str, str]:
    decision = await route.decide(ticket.id, ticket.text)
    decision.applied()  # With a database, pass the session that stores the ticket.
    return {"team": decision.value}


@app.put("/tickets/{ticket_id}/team/{team}", status_code=204)
async def solved_by(ticket_id: int, team: Literal["billing", "tech"]) -> None:
    routing.label(team, subject=ticket_id)


@app.get("/metrics")
def metrics() -> Response:
    registry = REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # Several workers: give the sum of all.
        registry = CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)
