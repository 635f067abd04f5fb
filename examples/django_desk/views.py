from django import forms
from django.db import IntegrityError, transaction
from django.http import HttpRequest, JsonResponse
from django.urls import path

from decision.contrib.django import layer_from_settings
from examples.django_desk.models import Ticket
from examples.support_desk import TEAM, candidate, legacy_team

layer = layer_from_settings()
routing = layer.scenario("TICKET_ROUTING", TEAM, rule=candidate)


class TicketForm(forms.Form):  # type: ignore[misc]
    id = forms.IntegerField(min_value=1, max_value=10**18)
    text = forms.CharField()


def open_ticket(request: HttpRequest) -> JsonResponse:
    form = TicketForm(request.POST)
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    ticket_id, text = form.cleaned_data["id"], form.cleaned_data["text"]
    decision = routing.decide(legacy_team(text), evidence=text, subject=ticket_id)
    try:
        with transaction.atomic():
            decision.applied()  # It holds only if this block commits.
            Ticket.objects.create(id=ticket_id, team=decision.value)
    except IntegrityError:
        decision.not_applied(value="DUPLICATE")
        return JsonResponse({"id": ["This ticket exists."]}, status=409)
    return JsonResponse({"team": decision.value})


urlpatterns = [path("tickets", open_ticket)]
