"""Runs jobs now and then, on one thread."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import monotonic

from decision.core import threads
from decision.runtime.logs import Warnings, cause

_RETRY_S = 1


@dataclass(slots=True)
class Job:
    """`work` is a generator, and the other jobs get a turn between its steps."""

    name: str
    work: Callable[[], Iterator[object]]
    every_s: float
    due: float
    steps: Iterator[object] | None = None
    asked: bool = False


class Periodic:
    def __init__(self, jobs: Sequence[Job], warnings: Warnings) -> None:
        self._jobs, self._warnings = jobs, warnings
        self._bell = threads.Event()
        self._stopped = False

    def hurry(self, job: Job) -> None:
        """Has the job start anew at once."""
        job.asked = True
        self._bell.set()

    def stop(self) -> None:
        self._stopped = True
        self._bell.set()

    def run(self) -> None:
        while not self._stopped:
            self._bell.clear()
            for job in self._jobs:
                if job.asked:
                    job.asked, job.due, job.steps = False, 0, None
                if job.due <= monotonic() and not self._stopped:
                    self._step(job)
            self._bell.wait(min(job.due for job in self._jobs) - monotonic())

    def _step(self, job: Job) -> None:
        started = monotonic()
        try:
            job.steps = job.steps or job.work()
            next(job.steps)
            # As long a pause as the step took leaves the database to live traffic half the time.
            job.due = 2 * monotonic() - started
        except StopIteration:
            job.steps, job.due = None, monotonic() + job.every_s
        except Exception as error:
            job.steps, job.due = None, monotonic() + max(_RETRY_S, job.every_s / 60)
            self._warnings.warn("periodic", "cannot %s: %s", job.name, cause(error))
