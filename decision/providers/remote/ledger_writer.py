"""Does the ledger's blocking work for an event loop, on one daemon thread.

Whatever queues up during a transaction shares the next, so a slow commit costs no throughput.
"""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from decision.core import threads
from decision.core.errors import StoreError
from decision.store.db.statements import IN_LIMIT
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Budget, Claim, Denial, Entry, Reservation

RETRY_S = 1.0

_Job = tuple[Claim | Entry | None, Future[Any]]

_log = logging.getLogger("decision")


class LedgerWriter:
    def __init__(self, ledger: Ledger, budget: Budget) -> None:
        self._ledger = ledger
        self._budget = budget
        self._jobs: threads.Queue[_Job] = threads.Queue()
        self._unwritten: list[Entry] = []
        self._thread = None
        # Python 3.12 starts none for the flush at exit. The loop, our own, then does the work.
        with suppress(RuntimeError):
            self._thread = threads.Thread("ledger", self._work)

    async def reserve(self, claim: Claim) -> Reservation | Denial:
        granted: Future[Reservation | Denial] = self._submit(claim)
        try:
            return await asyncio.wrap_future(granted)
        except asyncio.CancelledError:
            granted.add_done_callback(self._release)
            raise

    def record(self, entry: Entry) -> Future[None]:
        """The future is done after the first try. A failed write is tried again."""
        return self._submit(entry)

    async def close(self) -> None:
        await asyncio.wrap_future(self._submit(None))

    def _release(self, granted: Future[Reservation | Denial]) -> None:
        if not granted.cancelled() and isinstance(unused := granted.result(), Reservation):
            self.record(Entry(unused.id, 0))

    def _submit(self, job: Claim | Entry | None) -> Future[Any]:
        future: Future[Any] = Future()
        if self._thread is None:
            _finish(self._do([(job, future)]))
        else:
            self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        closers: list[Future[None]] = []
        while self._jobs or not closers:
            closers += self._do(self._jobs.take(IN_LIMIT, RETRY_S if self._unwritten else None))
        _finish(closers)

    def _do(self, jobs: list[_Job]) -> list[Future[None]]:
        """Gives the futures of those that ask to close."""
        self._unwritten += [job for job, _ in jobs if isinstance(job, Entry)]
        # Entries first, since they free money.
        self._write_entries()
        wanted = [(job, future) for job, future in jobs if future.set_running_or_notify_cancel()]
        _finish([future for job, future in wanted if isinstance(job, Entry)])
        if claims := [(job, future) for job, future in wanted if isinstance(job, Claim)]:
            self._grant(claims)
        return [future for job, future in wanted if job is None]

    def _write_entries(self) -> None:
        # Until one is written its reservation stays held, which errs on the safe side.
        with suppress(StoreError):
            while self._unwritten:
                self._ledger.record(self._unwritten[:IN_LIMIT])
                del self._unwritten[:IN_LIMIT]

    def _grant(self, claims: list[tuple[Claim, Future[Any]]]) -> None:
        try:
            results = self._ledger.reserve_many(self._budget, [claim for claim, _ in claims])
        except Exception as error:
            _log.error("the ledger failed with %s", type(error).__name__)
            results = [Denial.LEDGER_UNAVAILABLE] * len(claims)
        for (_, future), result in zip(claims, results, strict=True):
            future.set_result(result)


def _finish(futures: list[Future[None]]) -> None:
    for future in futures:
        future.set_result(None)
