"""OpenTelemetry, where the host uses it. The layer never imports it first.

A call carries its request's trace in its context, so a host without traces pays nothing.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import Context, ContextVar
from functools import cache, partial
from typing import Any

from decision.core.call import TRACE, Call
from decision.core.pipeline import Evaluation
from decision.core.record import Declaration
from decision.core.vocabulary import FAULTS, SKIPS, Reason

_ERRORS = FAULTS | SKIPS
_UNSET = object()

_evaluating: ContextVar[Any] = ContextVar("evaluating")


def _api() -> Any:
    """`opentelemetry.trace`, once the host has set a provider. Many libraries merely import it."""
    api: Any = sys.modules.get("opentelemetry.trace")
    try:
        idle = (api.ProxyTracerProvider, api.NoOpTracerProvider)
        return None if isinstance(api.get_tracer_provider(), idle) else api
    except Exception:  # Not imported, or still being imported.
        return None


def in_use() -> bool:
    return _api() is not None


def carrier(variables: Sequence[ContextVar[Any]]) -> Callable[[], Context | None] | None:
    """What gives a call its context: the chosen variables, and the trace. `None` for neither."""
    if (api := _api()) is None:
        return partial(_chosen, variables) if variables else None
    current = api.get_current_span

    def carried() -> Context | None:
        request = current().get_span_context()
        if not request.trace_flags.sampled:  # Nobody could follow a link to it.
            return _chosen(variables) if variables else None
        context = _chosen(variables) if variables else Context()
        context.run(TRACE.set, (request.trace_id, request.span_id))
        return context

    return carried


def in_background(call: Call, declared: Declaration) -> Call:
    """Starts a span that is linked to the request, for `ended`. The provider's go under it."""
    trace = call.context and call.context.get(TRACE)
    if not trace or (api := _api()) is None:
        return call
    try:
        request = api.SpanContext(*trace, False, api.TraceFlags(api.TraceFlags.SAMPLED))
        span = _tracer(api, api.get_tracer_provider()).start_span(
            f"evaluate {declared.scenario}",
            sys.modules["opentelemetry.context"].Context(),
            attributes=_identity(call, declared),
            links=[api.Link(request)],
        )
        return _under(api, span, call)
    except Exception:  # The host's samplers and processors run in here.
        return call


def ended(call: Call, made: Evaluation) -> None:
    if span := call.context and call.context.get(_evaluating):
        with suppress(Exception):
            span.set_attributes(_result(made.reason, made))
            if made.reason in _ERRORS:
                span.set_status(_api().StatusCode.ERROR)
            span.end()


def in_request(call: Call) -> Call:
    """On the caller's thread. The provider's spans go under the caller's."""
    if call.context is None or TRACE not in call.context or (api := _api()) is None:
        return call
    return _under(api, api.get_current_span(), call)


def served(call: Call, declared: Declaration, reason: Reason, made: Evaluation | None) -> None:
    """Adds the feature-flag conventions' event to the caller's span. It holds no answer."""
    if span := call.context and call.context.get(_evaluating):
        attributes = _identity(call, declared) | _result(reason, made)
        span.add_event("feature_flag.evaluation", attributes)


def _chosen(variables: Sequence[ContextVar[Any]]) -> Context:
    context = Context()
    for variable in variables:
        if (value := variable.get(_UNSET)) is not _UNSET:
            context.run(variable.set, value)
    return context


@cache
def _tracer(api: Any, provider: object) -> Any:
    return api.get_tracer("decision", tracer_provider=provider)


def _under(api: Any, span: Any, call: Call) -> Call:
    """A copy of the context, since a call's candidates share the one that it came with."""
    context, otel = (call.context or Context()).copy(), sys.modules["opentelemetry.context"]
    context.run(otel.attach, api.set_span_in_context(span, otel.Context()))
    context.run(_evaluating.set, span)
    return call._replace(context=context)


def _identity(call: Call, declared: Declaration) -> dict[str, Any]:
    return {
        "feature_flag.key": declared.scenario,
        "feature_flag.provider.name": "decision",
        "feature_flag.version": declared.candidate,
        "decision.id": call.id,
    }


def _result(reason: Reason, made: Evaluation | None) -> dict[str, Any]:
    """`made` is the evaluation whose value counts, if one does."""
    variant, said = "baseline", "error" if reason in _ERRORS else "default"
    if made is not None and (made.override_reason or made.reason is Reason.GUARD):
        variant, said = "candidate", "targeting_match"
    elif reason is Reason.PROPOSED:
        variant, said = "candidate", "split"
    return {
        "feature_flag.result.variant": variant,
        "feature_flag.result.reason": said,
        "decision.reason": reason.value,
    } | ({"error.type": reason.value.lower()} if reason in _ERRORS else {})
