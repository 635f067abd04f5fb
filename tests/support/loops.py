"""A task and a layer for the tests of the decision loop."""

import asyncio
from dataclasses import replace

from decision.agents.loop import (
    Candidate,
    DecisionLoop,
    Parameter,
    Task,
    Tool,
)

SECRET = "s3cr3t"


def first_option(request):
    return next(iter(request.question.options))


def raising(error):
    def fail(*args, **keywords):
        raise error

    return fail


class Counter:
    """A task that is done after `target` additions, whose values and results are private."""

    def __init__(self, target=2):
        self.added = []
        offer = [Candidate("one", "the first", f"{SECRET}-1"), Candidate("two", "other", SECRET)]
        self.tool = Tool(
            "add",
            "Add an item",
            lambda item: self.added.append(item) or {"raw": SECRET, "count": len(self.added)},
            {"item": Parameter("Which item?", lambda bound: offer)},
            result_context=lambda result: result["count"],
        )
        self.base = Task(
            goal="Add items.",
            tools=[self.tool],
            observe=lambda: {"count": len(self.added)},
            verify=lambda: len(self.added) >= target,
        )

    def task(self, tool=None, **changes):
        return replace(self.base, tools=[replace(self.tool, **(tool or {}))], **changes)


def offering(candidates):
    return {"parameters": {"item": Parameter("Which item?", lambda bound: candidates)}}


class Rig:
    """A loop on a real layer. `asked` holds what its provider was given."""

    def __init__(self, make_layer, is_async):
        self.make_layer, self.is_async, self.asked = make_layer, is_async, []

    def run(self, task, provider=first_option, *, limits=None, journal=None, **settings):
        def recording(request):
            self.asked.append(request)
            return provider(request)

        defaults = {"mode": "ACTIVE", "provider": "picker"}
        self.layer = self.make_layer(defaults | settings, providers={"picker": recording})
        loop = DecisionLoop(self.layer, limits=limits)
        self.layer.ready(timeout=20)
        if self.is_async:
            return asyncio.run(loop.arun(task, journal=journal))
        return loop.run(task, journal=journal)

    def records(self):
        assert self.layer.flush(timeout=20)
        return list(self.layer.records("DECISION_LOOP"))


def ending(result):
    return f"{result.status}/{result.reason}"
