"""Each page of the dashboard over HTTP, on a large store.

python -m benchmarks.dashboard [RECORDS [DATABASE_URL]]

With no URL it fills a SQLite file, and then a new database on the server in TEST_POSTGRES_URL.
A store that an earlier run has filled is used as it is.
"""

import statistics
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.harness import Line, seconds, show
from benchmarks.large_store import SCENARIO, fill
from benchmarks.workload import new_store
from decision.dashboard.server import Server
from decision.evidence.bounds import forget_bounds
from decision.store import catalog
from decision.store.db.database import Database
from decision.store.schema import open_store

LIMIT_MS = 300

_ONE = f"/scenarios/{SCENARIO}"
_PAGES = {
    "Overview": "/",
    "Scenario": _ONE,
    "Scenario, one workspace": f"{_ONE}?workspace=tenant-1",
    "Scenario, last 90 minutes": f"{_ONE}?since=90m",
    "Records": f"{_ONE}/records",
    "Records, days back": f"{_ONE}/records?until=5d",
    "Records, a rare cell": f"{_ONE}/records?baseline=legal&effective=other",
    "Records, losses": f"{_ONE}/records?result=loss",
    "Records, neither right": f"{_ONE}/records?result=neither",
    "Records, one subject": f"{_ONE}/records?subject=4321",
    "Review, draw": f"POST {_ONE}/review",
    "Review": f"{_ONE}/review",
    "Review, one workspace": f"{_ONE}/review?workspace=tenant-1",
    "Rollout form": f"{_ONE}/rollout",
    "Report as JSON": f"/api{_ONE}?workspace=",
}


def run(records: int = 5_000_000, url: str | None = None) -> Iterator[Line]:
    if url:
        yield from _large(url, records)
        return
    for kind in ("sqlite", "postgresql"):
        with new_store(kind) as large:
            yield from _large(large, records)


def _large(url: str, records: int) -> Iterator[Line]:
    with closing(open_store(url, create=True)) as db:
        if SCENARIO not in catalog.scenarios(db):
            fill(db, records, workspaces=3)
        yield from time_pages(db, _PAGES, f"{records:,} records")


def time_pages(
    db: Database, pages: dict[str, str], size: str, limit_ms: int = LIMIT_MS
) -> Iterator[Line]:
    """The median of 7 requests. No bound is remembered, as when traffic changes every count."""
    server = Server(db, "127.0.0.1", 0)
    thread = threading.Thread(target=server.run)
    thread.start()
    client = HTTPConnection(server.url.removeprefix("http://"))

    def fetch(request: str) -> float:
        method, _, path = request.rpartition(" ")
        forget_bounds()

        def exchange() -> None:
            client.request(method or "GET", path)
            response = client.getresponse()
            response.read()
            if response.status >= 400:
                raise RuntimeError(f"{request} gave {response.status}")

        return 1000 * seconds(exchange)

    try:
        for name, request in pages.items():
            median_ms = statistics.median(fetch(request) for _ in range(7))
            yield Line(f"{name}; {size}, {db.dialect}", median_ms, "ms", "the limit", limit_ms, 1)
    finally:
        client.close()
        server.stop()
        thread.join()


if __name__ == "__main__":
    show(run(int(sys.argv[1]), *sys.argv[2:]) if sys.argv[1:] else run())
