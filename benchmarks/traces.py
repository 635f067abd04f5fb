"""What a call costs its caller with and without OpenTelemetry."""

from collections.abc import Iterator
from tempfile import TemporaryDirectory

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

from benchmarks.harness import Line, per_call, show
from decision import Boolean, DecisionLayer


def _microseconds(mode: str, calls: int) -> float:
    """Inside a span, which is a real one once a provider is set."""
    with TemporaryDirectory() as folder:
        settings = {"database-url": f"sqlite:///{folder}/traces.db", "mode": mode}
        with DecisionLayer(settings) as layer:
            scenario = layer.scenario("S", Boolean("Large?"), rule=lambda request: True)
            layer.ready()
            best = float("inf")
            for _ in range(15):
                with trace.get_tracer("host").start_as_current_span("request"):
                    best = min(
                        best, *per_call(lambda: scenario.decide(True), calls=calls, rounds=1)
                    )
                layer.flush()
    return best * 1e6


def run() -> Iterator[Line]:
    calls = {"OFF": 10_000, "SHADOW": 300}
    untraced = {mode: _microseconds(mode, n) for mode, n in calls.items()}
    trace.set_tracer_provider(TracerProvider())
    for mode, n in calls.items():
        ours = _microseconds(mode, n)
        yield Line(f"{mode}, in a kept trace", ours, "µs", "no tracer provider", untraced[mode])
    tracer = trace.get_tracer("host")
    [span] = per_call(lambda: tracer.start_span("query").end(), calls=1000)
    yield Line("One empty span of the host's own", span * 1e6, "µs")


if __name__ == "__main__":
    show(run())
