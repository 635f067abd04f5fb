"""Small things that tests of a running layer share."""

import json
import time
from collections import Counter

from decision import Choice
from decision.core.clock import Clock
from decision.store.read.counts import read_counts

TEAM = Choice("Which team?", ["billing", "tech", "sales"])


class MovableClock:
    """The real time, plus whatever a test has skipped."""

    def __init__(self):
        self.skipped = 0.0
        self.clock = Clock(lambda: time.time() + self.skipped)

    def skip(self, *, days=0, seconds=0):
        self.skipped += days * 86_400 + seconds


def stored_reasons(layer, name="S"):
    """How many calls the rollup holds for each reason, once all work is done."""
    assert layer.flush()
    counts = read_counts(layer.database, name, workspace=None, by=["reason"])
    return Counter({count.reason: count.n for count in counts if count.tally == "calls"})


def stored_records(layer, name="S", **options):
    assert layer.flush()
    return list(layer.records(name, **options))


def metric(registry, name, **labels):
    """The sum of the series that have these labels."""
    return sum(
        sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def rounded(text):
    """JSON, less the digits that depend on the order of a sum."""
    return json.loads(text, parse_float=lambda number: round(float(number), 6))


def raiser(error):
    def fail(*_, **__):
        raise error

    return fail
