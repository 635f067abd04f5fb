"""What a child process runs: it imports the host's scenario, and works off what it is sent."""

import mmap
import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from decision.core import threads
from decision.core.call import Call
from decision.core.errors import DecisionError
from decision.core.notes import NoteKind
from decision.core.pipeline import Evaluation
from decision.core.places import place_of
from decision.core.typed_json import NotLoadedError, TypedJsonError, dumps
from decision.runtime.evaluation.cases import differing_result, keeps_results
from decision.runtime.evaluation.parts import parts_of
from decision.runtime.setup import forced
from decision.runtime.setup.origins import Origin, load
from decision.runtime.threads.event_loop import EventLoop
from decision.runtime.workers.batches import find, read_call
from decision.runtime.workers.channel import MARKS, Channel, Hello, Progress
from decision.runtime.workers.worker import Worker

_LOOK_FOR_HOST_S = 1


def main(descriptor: int, host: int) -> None:
    channel, marks = Channel.at(descriptor), mmap.mmap(MARKS, 0)
    notes: deque[tuple[str, NoteKind, str]] = deque()
    results: deque[tuple[str, str]] = deque()
    try:
        try:
            worker = _worker(channel.receive(None), lambda *note: notes.append(note), results)
        except BaseException as error:
            channel.send(str(error) if isinstance(error, DecisionError) else place_of(error))
            return
        # Not before the import, in which gevent can patch only while there is one thread.
        threads.Thread("host", partial(_end_without, host))
        channel.send(None)
        while True:
            lines, grace_s = channel.receive(None)
            for some in worker.work(lines, marks, grace_s):
                told = [notes.popleft() for _ in range(len(notes))]
                kept = dict(results.popleft() for _ in range(len(results)))
                channel.send(Progress(some, told, kept, bool(worker.stuck)))
    except (EOFError, OSError):
        return


def _worker(
    hello: Hello, tell: Callable[[str, NoteKind, str], None], results: deque[tuple[str, str]]
) -> Worker:
    sys.argv[:] = hello.argv
    forced.become_child()
    for origin in hello.origins:
        load(origin)
    for layer in list(forced.open_layers):
        setup = layer.setup
        if found := find(setup, hello.scenario, hello.code):
            plan, candidate = found
            setup.warm_up(candidate)
            if getattr(candidate.provider, "paid", False):  # Else its first call loads the ledger.
                setup.load()
            read = partial(_read, partial(read_call, plan, setup.context), hello.script)
            evaluator, records = parts_of(plan, candidate, EventLoop(), {}, setup.clock, tell)
            if keeps_results(plan.main.policy.capture, plan.asked):
                records.offer = partial(_keep_result, results)
            return Worker(evaluator, records, read, tell)
    raise DecisionError("importing the scenario again gave other code; restart the host")


def _keep_result(results: deque[tuple[str, str]], call: Call, _: object, made: Evaluation) -> None:
    if (new := differing_result(call, made)) is not None:
        with suppress(TypedJsonError):
            results.append((call.id, dumps([new.answer, new.error, new.differences])))


def _read(read: Callable[[str], Call], script: Origin, line: str) -> Call:
    """The host's own word is reason enough to import the class of an argument."""
    tried = set()
    while True:
        try:
            return read(line)
        except NotLoadedError as error:
            if error.module in tried or (error.module == script.name and not script.file):
                raise
            tried.add(error.module)
            with suppress(Exception):
                load(script if error.module == script.name else Origin(error.module))


def _end_without(host: int) -> None:
    """Where the kernel does not see to that. The host's forks keep its end of the socket open."""
    while os.getppid() == host:
        threads.sleep(_LOOK_FOR_HOST_S)
    os._exit(0)
