"""Does the ledger's blocking work for an event loop, on one daemon thread.

Whatever queues up during a transaction shares the next, so a slow commit costs no throughput.
"""

import asyncio
import logging
import threading
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from decision.core.errors import StoreError
from decision.store.db.statements import IN_LIMIT
from decision.store.ledger import Ledger
from decision.store.ledger.entries import Budget, Claim, Denial, Entry, Reservation

RETRY_S = 1.0

_log = logging.getLogger("decision")


class LedgerWriter:
    def __init__(self, ledger: Ledger, budget: Budget) -> None:
        self._ledger = ledger
        self._budget = budget
        self._jobs: SimpleQueue[tuple[Claim | Entry | None, Future[Any]]] = SimpleQueue()
        self._unwritten: list[Entry] = []
        threading.Thread(target=self._work, name="decision-ledger", daemon=True).start()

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
        self._jobs.put((job, future))
        return future

    def _work(self) -> None:
        closers: list[Future[None]] = []
        while not (closers and self._jobs.empty()):
            jobs = self._take()
            self._unwritten += [job for job, _ in jobs if isinstance(job, Entry)]
            # Entries first, since they free money.
            self._write_entries()
            claims = []
            for job, future in jobs:
                if not future.set_running_or_notify_cancel():
                    continue
                if isinstance(job, Claim):
                    claims.append((job, future))
                elif job is None:
                    closers.append(future)
                else:
                    future.set_result(None)
            if claims:
                self._grant(claims)
        for future in closers:
            future.set_result(None)

    def _take(self) -> list[tuple[Claim | Entry | None, Future[Any]]]:
        jobs = []
        with suppress(Empty):
            jobs.append(self._jobs.get(timeout=RETRY_S if self._unwritten else None))
            while len(jobs) < IN_LIMIT:
                jobs.append(self._jobs.get_nowait())
        return jobs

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
